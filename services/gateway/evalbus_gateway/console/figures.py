"""Which figures mark samples, and where a history's points are drawn."""

from dataclasses import dataclass

from evalbus_shared.domain.comparing import HistoryPoint
from evalbus_shared.domain.figures import is_descriptive
from evalbus_shared.domain.report import Report
from evalbus_shared.views.plots import round_ticks, scale

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 744, 12, 188


def sample_figures(report: Report) -> list[str]:
    """Those by which one sample can be better or worse."""
    return list(
        dict.fromkeys(
            name
            for task in report.tasks
            for name, info in task.figures.items()
            if info.kind != "count" and not is_descriptive(name, info)
        )
    )


@dataclass(frozen=True)
class Mark:
    """A point's place in its chart. `joins` is the run before's, unless the line breaks there."""

    point: HistoryPoint
    x: float
    y: float
    y_low: float
    y_high: float
    joins: "Mark | None"


@dataclass(frozen=True)
class Line:
    """One task, model and figure. `ticks` are values with their heights."""

    marks: list[Mark]
    ticks: list[tuple[float, float]]

    @property
    def latest(self) -> HistoryPoint:
        return self.marks[-1].point


def lines_of(points: list[HistoryPoint]) -> list[Line]:
    by_line: dict[tuple[str, str, str], list[HistoryPoint]] = {}
    for point in points:
        by_line.setdefault((point.task, point.model, point.figure), []).append(point)
    return [_line(by_line[key]) for key in sorted(by_line)]


def _line(points: list[HistoryPoint]) -> Line:
    ends = [end for p in points for end in (p.low, p.value, p.high) if end is not None]
    ticks = round_ticks(ends)
    across, up = scale([-0.5, len(points) - 0.5], _LEFT, _RIGHT), scale(ticks, _BOTTOM, _TOP)
    marks: dict[str | None, Mark] = {}
    for number, point in enumerate(points):
        value = point.value or 0
        heights = (up(value if end is None else end) for end in (value, point.low, point.high))
        y, y_low, y_high = (round(height, 1) for height in heights)
        joins = None if point.starts_anew else marks.get(point.previous)
        marks[point.run] = Mark(point, round(across(number), 1), y, y_low, y_high, joins)
    return Line(list(marks.values()), [(tick, round(up(tick), 1)) for tick in ticks])

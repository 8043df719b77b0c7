"""Which answers count as wrong, and on which samples the models disagree."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import FigureKey, ends_of, is_descriptive
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Report, TaskReport
from evalbus_shared.domain.sample_lines import SampleFilter, SampleResult, StoredSample
from evalbus_shared.domain.specs.base import suggest

# Shares of the figure's scale: one point in five is a disagreement.
_WRONG_BELOW = 0.5
_DISAGREEING_FROM = 0.25

Ends = tuple[float, float]  # the worst score and the best


def mark_samples(
    samples: Iterable[StoredSample],
    figure: FigureKey,
    info: FigureInfo,
    is_lead: bool = True,
) -> None:
    """By the task's lead figure, the models also disagree wherever the judge prefers one."""
    ends = ends_of(info)
    for sample in samples:
        for answer in sample.answers:
            score = answer.scores.get(figure.group, {}).get(figure.name)
            answer.wrong = score is not None and is_wrong(score, ends)
        if len(sample.answers) > 1:
            has_winner = is_lead and any(match.winner in ("a", "b") for match in sample.matches)
            sample.disagreeing = has_winner or is_spread(spread(sample, figure), ends)


def standing(score: Any, ends: Ends) -> Any:
    """From 0 at the worst end to 1 at the best. This and the next two also take arrays."""
    worst, best = ends
    return (score - worst) / (best - worst)


def is_wrong(score: Any, ends: Ends) -> Any:
    return standing(score, ends) < _WRONG_BELOW


def is_spread(gap: Any, ends: Ends) -> Any:
    worst, best = ends
    return gap >= _DISAGREEING_FROM * abs(best - worst)


@dataclass(frozen=True)
class Marker:
    """Marks stored samples again, by a figure that a reader chose."""

    figure: str
    tasks: dict[str, TaskReport]

    @classmethod
    def of(cls, report: Report, wanted: SampleFilter) -> Self:
        """Only the tasks that have the figure are kept."""
        assert wanted.figure
        tasks = {task.name: task for task in report.tasks if wanted.figure in task.figures}
        if not tasks:
            problem = say("report.no_figure", hint=suggest(wanted.figure, report.figure_names()))
            raise InvalidInputError(problem, "figure")
        for info in (task.figures[wanted.figure] for task in tasks.values()):
            if wanted.only == "wrong" and not has_a_better_end(wanted.figure, info):
                raise InvalidInputError(say("report.figure_marks_nothing"), "figure")
        return cls(wanted.figure, tasks)

    def mark(self, sample: StoredSample) -> None:
        if task := self.tasks.get(sample.task):
            info = task.figures[self.figure]
            key = FigureKey(self.figure.removesuffix(f".{info.name}"), info.name)
            mark_samples([sample], key, info, is_lead=self.figure == task.figure)


def sample_figures(report: Report) -> list[str]:
    """Those by which one sample can be better or worse."""
    figures = (each for task in report.tasks for each in task.figures.items())
    return list(dict.fromkeys(name for name, info in figures if has_a_better_end(name, info)))


def has_a_better_end(figure: str, info: FigureInfo) -> bool:
    return info.kind != "count" and not is_descriptive(figure, info)


def spread(sample: SampleResult | StoredSample, figure: FigureKey) -> float:
    """Between the models' means over their scored repeats."""
    scores: dict[str, list[float]] = defaultdict(list)
    for answer in sample.answers:
        if (score := answer.scores.get(figure.group, {}).get(figure.name)) is not None:
            scores[answer.model].append(score)
    means = [sum(repeats) / len(repeats) for repeats in scores.values()]
    return max(means) - min(means) if means else 0

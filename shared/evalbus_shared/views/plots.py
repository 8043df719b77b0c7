"""Plots as SVG that suits any page: no style, no script, and no words but the users' names."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from itertools import accumulate
from math import ceil, dist, floor, log10

from evalbus_shared.domain.comparing import HistoryPoint
from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.monitors import Window
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Figure, Match, Plot, Price, Report, TaskReport, Tradeoff
from evalbus_shared.views.blocks import exact_moment
from evalbus_shared.views.labels import labels_of, letters_in
from evalbus_shared.views.numbers import limit, number

_WIDTH, _ROW, _AXIS, _GAP = 760, 30, 24, 14
_LETTER = 7.6  # About how wide a Latin letter is. A Chinese character takes two.
_VALUE_WIDTH = 70
_LEFT, _RIGHT = _VALUE_WIDTH, _WIDTH - 2 * _GAP  # of a plot with an upright axis
# Mid tones, which show on white and on black, and differ for readers who confuse red and green.
_BLUE, _GREEN, _GREY, _ORANGE = "#4c82d6", "#2f9e77", "#9aa3ad", "#d9822b"
_PRICES: tuple[Price, ...] = ("cost", "latency")
_SWEEP_HEIGHT, _HISTORY_HEIGHT = 260, 188
_CHANGES = {"worse": "var(--bad)", "better": "var(--good)", None: "var(--accent)"}  # the console's
_RATING_MARGIN = 5  # Equal ratings still get an axis of whole numbers.
_FAINT = 'opacity=".7"'
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

Scale = Callable[[float], float]


def task_plots(report: Report, task: TaskReport) -> list[Plot]:
    plots = []
    for name, info in task.figures.items():
        scores = {result.model: result.figure(name) for result in report.results_of(task.name)}
        if info.kind != "count" and any(score.value is not None for score in scores.values()):
            svg = _score_plot(scores, info)
            plots.append(Plot(task=task.name, kind="intervals", figure=name, svg=svg))
    if matches := [match for match in report.matches if match.task == task.name]:
        plots.append(Plot(task=task.name, kind="matches", svg=_match_plot(matches)))
    if task.judge and task.judge.ratings:
        ratings: dict[str, Figure] = {rating.model: rating for rating in task.judge.ratings}
        values = [rating.value or 0 for rating in ratings.values()]
        ticks = _ticks(ratings.values(), min(values) - _RATING_MARGIN, max(values) + _RATING_MARGIN)
        svg = _interval_plot(ratings, ticks, "{:.0f}".format, "{:.0f}".format)
        plots.append(Plot(task=task.name, kind="ratings", svg=svg))
    for price in _PRICES:
        if task.figure and (svg := _sweep_plot(task.sweep, price, task.figures[task.figure])):
            plots.append(
                Plot(task=task.name, kind="intervals", figure=task.figure, against=price, svg=svg)
            )
    return plots


def _score_plot(scores: dict[str, Figure], info: FigureInfo) -> str:
    def merit(model: str) -> float:
        value = scores[model].value
        return float("-inf") if value is None else direction_of(info) * value

    best_first = {model: scores[model] for model in sorted(scores, key=merit, reverse=True)}
    ticks = _ticks(scores.values(), *(end for end in (info.worst, info.best) if end is not None))
    kind = info.shown_as
    return _interval_plot(best_first, ticks, partial(limit, kind=kind), partial(number, kind=kind))


def _sweep_plot(rows: list[Tradeoff], price: str, info: FigureInfo) -> str:
    """Quality against its price. A point has its row's number, and is filled if unbeaten."""
    points = [
        (number, row, amount)
        for number, row in enumerate(rows, start=1)
        if row.quality.value is not None and (amount := getattr(row, price)) is not None
    ]
    if not points:
        return ""
    across = _round_ticks([0, *(amount for *_, amount in points)])
    x = _scale(across, _LEFT, _RIGHT)
    qualities = [row.quality for _, row, _ in points]
    y, parts = _upright_axis(qualities, partial(limit, kind=info.shown_as), _SWEEP_HEIGHT)
    for tick in across:
        parts.append(_text(x(tick), _SWEEP_HEIGHT + _AXIS, f"{tick:g}", "middle", _FAINT))
    numbers: dict[tuple[int, int], list[int]] = {}
    for row_number, row, amount in points:
        parts.append(_sweep_point(row, x(amount), y))
        place = round(x(amount)), round(y(row.quality.value or 0))
        near = (other for other in numbers if dist(other, place) < _GAP)
        numbers.setdefault(next(near, place), []).append(row_number)
    for (left, height), together in numbers.items():  # Points that touch share one label.
        label = ", ".join(map(str, together))
        has_room = left + _GAP + _LETTER * len(label) < _WIDTH
        beside, anchor = (left + 9, "start") if has_room else (left - 9, "end")
        parts.append(_text(beside, height, label, anchor))
    return _svg(parts, _SWEEP_HEIGHT + _AXIS + _GAP)


def _sweep_point(row: Tradeoff, x: float, y: Scale) -> str:
    colour = _GREEN if row.unbeaten else _GREY
    paint = f'stroke="{colour}" stroke-width="2" fill="{colour if row.unbeaten else "none"}"'
    return _titled(row.model, _point(row.quality, x, y, colour, f'r="5" {paint}'))


def history_plot(points: Sequence[HistoryPoint]) -> str:
    """One line, oldest first. It breaks where a value cannot be held against the one before."""
    written, dates = partial(number, kind=points[-1].info.shown_as), _HISTORY_HEIGHT + _AXIS
    x = _scale([-0.5, len(points) - 0.5], _LEFT, _RIGHT)
    floors = [Figure(value=point.with_errors) for point in points]
    y, parts = _upright_axis([*points, *floors], written, _HISTORY_HEIGHT)
    parts.append(_text(_LEFT, dates, str(points[0].created_at.date()), "start", _FAINT))
    parts.append(_text(_RIGHT, dates, str(points[-1].created_at.date()), "end", _FAINT))
    places: dict[str | None, str] = {}
    for at, point in enumerate(points):
        title = f"{point.name} ({point.run}): {written(point.value)}"
        if point.value is None:
            parts.append(_titled(title, _cross(x(at), _HISTORY_HEIGHT, "var(--bad)")))
            continue
        line = ""
        places[point.run] = f"{x(at):.1f} {y(point.value):.1f}"
        if point.previous in places and not point.starts_anew:
            path = f"M{places[point.previous]}L{places[point.run]}"
            line = f'<path d="{path}" stroke="{_CHANGES[point.change]}" stroke-width="1.5"/>'
        elif len(places) > 1 and not point.run_failed:
            path = f"M{x(at - 0.5):.1f} {_GAP}V{_HISTORY_HEIGHT}"
            line = f'<path d="{path}" stroke="var(--warn)" stroke-dasharray="4 3"/>'
        parts.append(_titled(title, line + _history_point(point, x(at), y)))
    return _svg(parts, dates + _GAP)


def _history_point(point: HistoryPoint, x: float, y: Scale) -> str:
    """With errors it is a ring, tied to a cross at what they would make of it at worst."""
    colour = _CHANGES[point.change]
    if not point.is_incomplete:
        return _point(point, x, y, colour, f'r="{6 if point.change else 3.5}" fill="{colour}"')
    colour, worst = colour if point.change == "worse" else "var(--warn)", ""
    if point.with_errors is not None:
        path = f"M{x:.1f} {y(point.value or 0):.1f}V{y(point.with_errors):.1f}"
        worst = f'<path d="{path}" stroke="{colour}" stroke-dasharray="1 3"/>'
        worst += _cross(x, y(point.with_errors), colour)
    ring = f'r="5" fill="var(--raised)" stroke="{colour}" stroke-width="2"'
    return worst + _point(point, x, y, colour, ring)


def _cross(x: float, y: float, colour: str) -> str:
    path = f"M{x - 5:.1f} {y - 5:.1f}l10 10m0 -10l-10 10"
    return f'<path class="cross" d="{path}" stroke="{colour}" stroke-width="2"/>'


def monitor_plot(windows: Sequence[Window], figure: str) -> str:
    """Oldest first, with the usual level. The line breaks at a window that lacks the figure."""
    readings = {at: r for at, window in enumerate(windows) if (r := window.reading_of(figure))}
    kind, dates = readings[max(readings)].info.shown_as, _HISTORY_HEIGHT + _AXIS
    levels = [Figure(value=reading.level) for reading in readings.values()]
    x = _scale([-0.5, len(windows) - 0.5], _LEFT, _RIGHT)
    y, parts = _upright_axis(
        [*readings.values(), *levels], partial(number, kind=kind), _HISTORY_HEIGHT
    )
    parts.append(_text(_LEFT, dates, exact_moment(windows[0].since).text, "start", _FAINT))
    parts.append(_text(_RIGHT, dates, exact_moment(windows[-1].until).text, "end", _FAINT))
    for at, window in enumerate(windows):
        for change, alerts in (("worse", window.alerted), ("better", window.recovered)):
            if any(alert.figure in (None, figure) for alert in alerts):
                place = x(at + (0.1 if change == "worse" else -0.1))
                path = f"M{place:.1f} {_GAP}V{_HISTORY_HEIGHT}"
                parts.append(f'<path d="{path}" stroke="{_CHANGES[change]}"/>')
    for at, reading in readings.items():
        colour, lines = _CHANGES["worse" if reading.has_fallen else None], ""
        if reading.level is not None:
            path = f"M{x(at - 0.5):.1f} {y(reading.level):.1f}H{x(at + 0.5):.1f}"
            lines = f'<path d="{path}" stroke="currentColor" stroke-dasharray="4 3" {_FAINT}/>'
            if before := readings.get(at - 1):
                start = f"M{x(at - 1):.1f} {y(before.value or 0):.1f}"
                path = f"{start}L{x(at):.1f} {y(reading.value or 0):.1f}"
                lines += f'<path d="{path}" stroke="{colour}" stroke-width="1.5"/>'
        dot = _point(reading, x(at), y, colour, f'r="3" fill="{colour}"')
        title = f"{exact_moment(windows[at].since).text}: {number(reading.value, kind)}"
        parts.append(_titled(title, lines + dot))
    return _svg(parts, dates + _GAP)


def _upright_axis(
    figures: Iterable[Figure], label: Callable[[float], str], bottom: int
) -> tuple[Scale, list[str]]:
    """Its scale, and its rules with their labels."""
    ticks = _ticks(figures)
    y, parts = _scale(ticks, bottom, _GAP), []
    for tick in ticks:
        parts.append(_rule(f"M{_LEFT} {y(tick):.1f}H{_RIGHT}"))
        parts.append(_text(_LEFT - _GAP, y(tick), label(tick), "end", _FAINT))
    return y, parts


def _point(figure: Figure, x: float, y: Scale, colour: str, style: str) -> str:
    """A dot on its upright interval."""
    dot = f'<circle cx="{x:.1f}" cy="{y(figure.value or 0):.1f}" {style}/>'
    if figure.low is None or figure.high is None:
        return dot
    path = f"M{x:.1f} {y(figure.low):.1f}V{y(figure.high):.1f}"
    return f'<path d="{path}" stroke="{colour}" stroke-width="2" opacity=".55"/>{dot}'


def _titled(tooltip: str, shapes: str) -> str:
    return f"<g><title>{escape(printable(tooltip))}</title>{shapes}</g>"


def _rule(path: str) -> str:
    return f'<path d="{path}" stroke="currentColor" opacity=".14"/>'


def _ticks(figures: Iterable[Figure], *also: float) -> list[float]:
    ends = [end for f in figures for end in (f.low, f.value, f.high) if end is not None]
    return _round_ticks([*ends, *also])


def _interval_plot(
    figures: dict[str, Figure],
    ticks: list[float],
    tick_label: Callable[[float], str],
    value_label: Callable[[float], str],
) -> str:
    labels = labels_of(list(figures))
    left, right = _width_of(labels.values()) + 2 * _GAP, _WIDTH - _VALUE_WIDTH
    bottom = _ROW * len(figures)

    x, parts = _scale(ticks, left, right), []
    for tick in ticks:
        parts.append(_rule(f"M{x(tick):.1f} 0V{bottom}"))
        parts.append(_text(x(tick), bottom + _AXIS / 2, tick_label(tick), "middle", _FAINT))
    for row, (model, figure) in enumerate(figures.items()):
        y = _ROW * (row + 0.5)
        parts.append(_name(0, y, model, labels))
        if figure.low is not None and figure.high is not None:
            parts.append(
                f'<path d="M{x(figure.low):.1f} {y:g}H{x(figure.high):.1f}" stroke="{_BLUE}" '
                'stroke-width="4" stroke-linecap="round" opacity=".55"/>'
            )
        if figure.value is not None:
            parts.append(f'<circle cx="{x(figure.value):.1f}" cy="{y:g}" r="5" fill="{_BLUE}"/>')
            parts.append(_text(_WIDTH, y, value_label(figure.value), "end", 'font-weight="600"'))
    return _svg(parts, bottom + _AXIS)


def _match_plot(matches: list[Match]) -> str:
    labels = labels_of(list(dict.fromkeys(name for m in matches for name in (m.a, m.b))))
    left = _width_of(labels[match.a] for match in matches) + _GAP
    right = _WIDTH - _width_of(labels[match.b] for match in matches) - 2 * _GAP
    parts = []
    for row, match in enumerate(matches):
        y = _ROW * (row + 0.5)
        parts += [_name(0, y, match.a, labels), _name(right + _GAP, y, match.b, labels)]
        counts = [match.wins, match.ties, match.losses]
        widths = [(right - left) * count / max(sum(counts), 1) for count in counts]
        starts = accumulate(widths[:-1], initial=left)
        for segment in zip(counts, starts, widths, (_GREEN, _GREY, _ORANGE), strict=True):
            parts += _segment(y, *segment)
    return _svg(parts, _ROW * len(matches))


def _segment(y: float, count: int, start: float, width: float, colour: str) -> list[str]:
    label = f"{count:,}"
    parts = [
        f'<rect x="{start:.1f}" y="{y - 10:g}" width="{width:.1f}" height="20" fill="{colour}">'
        f"<title>{label}</title></rect>"
    ]
    if width > _LETTER * (len(label) + 0.5):
        parts.append(_text(start + width / 2, y, label, "middle", 'fill="#10151c"'))
    return parts


def _width_of(labels: Iterable[str]) -> float:
    return _LETTER * max(map(letters_in, labels))


def _name(x: float, y: float, name: str, labels: dict[str, str]) -> str:
    """Its tooltip is whole."""
    return _titled(name, _text(x, y, printable(labels[name]), "start"))


def _text(x: float, y: float, words: str, anchor: str, attribute: str = "") -> str:
    place = f'x="{x:.1f}" y="{y + 4.5:g}" text-anchor="{anchor}" {attribute}'.strip()
    return f"<text {place}>{escape(words)}</text>"


def _svg(parts: list[str], height: int) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" height="{height}" font-size="13" fill="currentColor">'
        f"{''.join(parts)}</svg>"
    )


def _round_ticks(values: list[float]) -> list[float]:
    """About five round numbers, from below the lowest value to above the highest."""
    low, high = min(values), max(values)
    rough = max((high - low) / 5, abs(high) * 1e-4) or 0.2
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
    first = floor(low / step + 1e-9)
    last = max(ceil(high / step - 1e-9), first + 1)
    return [place * step for place in range(first, last + 1)]


def _scale(ticks: list[float], start: float, end: float) -> Scale:
    """From a value to its place. The first tick stands at `start`, and the last at `end`."""
    return lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def printable(text: str) -> str:
    """Users' text, made fit for XML."""
    return _NOT_IN_XML.sub("\ufffd", text)

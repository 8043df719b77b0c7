"""Plots as SVG that suits any page: no style, no script, and no words but the users' names."""

import re
from collections.abc import Callable, Iterable
from html import escape
from itertools import accumulate
from math import ceil, dist, floor, log10

from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Figure, Match, Plot, Price, Report, TaskReport, Tradeoff
from evalbus_shared.views.labels import labels_of, letters_in
from evalbus_shared.views.numbers import limit, number

_WIDTH, _ROW, _AXIS, _GAP = 760, 30, 24, 14
_LETTER = 7.6  # About how wide a Latin letter is. A Chinese character takes two.
_VALUE_WIDTH = 70
# Mid tones, which show on white and on black, and differ for readers who confuse red and green.
_BLUE, _GREEN, _GREY, _ORANGE = "#4c82d6", "#2f9e77", "#9aa3ad", "#d9822b"
_PRICES: tuple[Price, ...] = ("cost", "latency")
_SWEEP_HEIGHT = 260
_RATING_MARGIN = 5  # Equal ratings still get an axis of whole numbers.
_FAINT = 'opacity=".7"'
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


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
        ticks = _ticks(ratings, min(values) - _RATING_MARGIN, max(values) + _RATING_MARGIN)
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
    ticks = _ticks(scores, *(end for end in (info.worst, info.best) if end is not None))
    return _interval_plot(
        best_first, ticks, _tick_label(info), lambda value: number(value, info.shown_as)
    )


def _tick_label(info: FigureInfo) -> Callable[[float], str]:
    return lambda tick: limit(tick, info.shown_as)


def _sweep_plot(rows: list[Tradeoff], price: str, info: FigureInfo) -> str:
    """Quality against its price. A point has its row's number, and is filled if unbeaten."""
    points = [
        (number, row, amount)
        for number, row in enumerate(rows, start=1)
        if row.quality.value is not None and (amount := getattr(row, price)) is not None
    ]
    if not points:
        return ""
    across = round_ticks([0, *(amount for *_, amount in points)])
    up = _ticks({row.model: row.quality for _, row, _ in points})
    x, y = scale(across, _VALUE_WIDTH, _WIDTH - 2 * _GAP), scale(up, _SWEEP_HEIGHT, _GAP)
    parts = []
    for tick in up:
        parts.append(_rule(f"M{_VALUE_WIDTH} {y(tick):.1f}H{_WIDTH - 2 * _GAP}"))
        parts.append(_text(_VALUE_WIDTH - _GAP, y(tick), _tick_label(info)(tick), "end", _FAINT))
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


def _sweep_point(row: Tradeoff, x: float, y: Callable[[float], float]) -> str:
    quality, colour = row.quality, _GREEN if row.unbeaten else _GREY
    centre, parts = y(quality.value or 0), [f"<title>{escape(printable(row.model))}</title>"]
    if quality.low is not None and quality.high is not None:
        path = f"M{x:.1f} {y(quality.low):.1f}V{y(quality.high):.1f}"
        parts.append(f'<path d="{path}" stroke="{colour}" stroke-width="2" opacity=".55"/>')
    paint = f'stroke="{colour}" stroke-width="2" fill="{colour if row.unbeaten else "none"}"'
    parts.append(f'<circle cx="{x:.1f}" cy="{centre:.1f}" r="5" {paint}/>')
    return f"<g>{''.join(parts)}</g>"


def _rule(path: str) -> str:
    return f'<path d="{path}" stroke="currentColor" opacity=".14"/>'


def _ticks(figures: dict[str, Figure], *also: float) -> list[float]:
    ends = [end for f in figures.values() for end in (f.low, f.value, f.high) if end is not None]
    return round_ticks([*ends, *also])


def _interval_plot(
    figures: dict[str, Figure],
    ticks: list[float],
    tick_label: Callable[[float], str],
    value_label: Callable[[float], str],
) -> str:
    labels = labels_of(list(figures))
    left, right = _width_of(labels.values()) + 2 * _GAP, _WIDTH - _VALUE_WIDTH
    bottom = _ROW * len(figures)

    x, parts = scale(ticks, left, right), []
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
    label = _text(x, y, printable(labels[name]), "start")
    return f"<g><title>{escape(printable(name))}</title>{label}</g>"


def _text(x: float, y: float, words: str, anchor: str, attribute: str = "") -> str:
    place = f'x="{x:.1f}" y="{y + 4.5:g}" text-anchor="{anchor}" {attribute}'.strip()
    return f"<text {place}>{escape(words)}</text>"


def _svg(parts: list[str], height: int) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" height="{height}" font-size="13" fill="currentColor">'
        f"{''.join(parts)}</svg>"
    )


def round_ticks(values: list[float]) -> list[float]:
    """About five round numbers, from below the lowest value to above the highest."""
    low, high = min(values), max(values)
    rough = max((high - low) / 5, abs(high) * 1e-4) or 0.2
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
    first = floor(low / step + 1e-9)
    last = max(ceil(high / step - 1e-9), first + 1)
    return [place * step for place in range(first, last + 1)]


def scale(ticks: list[float], start: float, end: float) -> Callable[[float], float]:
    """From a value to its place. The first tick stands at `start`, and the last at `end`."""
    return lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def printable(text: str) -> str:
    """Users' text, made fit for XML."""
    return _NOT_IN_XML.sub("\ufffd", text)

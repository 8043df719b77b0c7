"""Views of a monitor: its windows as a table, and each figure's line."""

from collections.abc import Sequence

from evalbus_shared.domain.messages import say
from evalbus_shared.domain.monitors import ERRORS, Outcome, Reading, Window
from evalbus_shared.views.blocks import (
    Blocks,
    Cell,
    Line,
    Paragraph,
    Span,
    Table,
    Tone,
    exact_moment,
    link_to,
    measured,
    named,
    small,
)
from evalbus_shared.views.numbers import NO_VALUE, count, number

_OUTCOMES: dict[Outcome, tuple[str, Tone]] = {
    "scored": (say("monitor.scored"), "neutral"),
    "empty": (say("monitor.empty"), "warn"),
    "failed": (say("monitor.failed"), "bad"),
    "skipped": (say("monitor.left_out"), "warn"),
}


def figures_in(windows: Sequence[Window]) -> list[str]:
    """With `errors` last, and only if there are any."""
    readings = [reading for window in windows for reading in window.readings]
    names = dict.fromkeys(each.figure for each in readings if each.figure != ERRORS)
    has_errors = any(each.figure == ERRORS and each.value for each in readings)
    return [*names, ERRORS] if has_errors else [*names]


def windows_table(windows: Sequence[Window], with_reasons: bool = True) -> Table:
    figures = figures_in(windows)
    rows: list[list[Cell]] = [
        [
            exact_moment(window.since, window.run and link_to("runs", window.run)),
            [*_badges(window), *map(small, _reasons(window) if with_reasons else [])],
            count(window.samples),
            *(_value(window.reading_of(figure)) for figure in figures),
        ]
        for window in windows
    ]
    values = [say("view.errors") if each == ERRORS else named(each) for each in figures]
    heads = [say("monitor.window"), say("view.outcome")]
    return Table(heads, [say("monitor.samples"), *values], rows)


def windows_in_a_terminal(windows: Sequence[Window]) -> Blocks:
    """The reasons would make the table too wide, so they follow it, each with its window's run."""
    reasons = [
        Paragraph([exact_moment(window.since), window.run and f"({window.run})", reason])
        for window in windows
        for reason in _reasons(window)
    ]
    return [windows_table(windows, with_reasons=False), *reasons]


def _badges(window: Window) -> Line:
    return [
        Span(*_OUTCOMES[window.outcome]),
        Span(say("monitor.alerted"), "bad") if window.alerted else None,
        Span(say("monitor.recovered"), "good") if window.recovered else None,
    ]


def _reasons(window: Window) -> list[str]:
    reasons = [alert.reason for alert in (*window.alerted, *window.recovered)]
    is_told = any(alert.kind != "fell" for alert in window.alerted)
    if window.reason and not is_told:
        reasons.insert(0, window.reason)
    if window.late:
        reasons.append(say("monitor.late", count=window.late))
    return reasons


def _value(reading: Reading | None) -> Cell:
    if reading is None:
        return NO_VALUE
    value, interval = measured(reading, kind := reading.info.shown_as)
    return [Span(number(reading.value, kind), "bad") if reading.has_fallen else value, interval]

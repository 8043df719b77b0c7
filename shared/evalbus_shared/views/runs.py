"""Views of several runs: two compared, a history, and a leaderboard."""

from collections.abc import Sequence

from evalbus_shared.domain.comparing import HistoryPoint, RunComparison
from evalbus_shared.domain.leaderboards import LeaderboardRow
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Comparison, Figure, Report
from evalbus_shared.views.blocks import (
    Blocks,
    Cell,
    Line,
    Paragraph,
    Span,
    Table,
    link_to,
    measured,
    moment,
    named,
    notes,
    partly,
    small,
)
from evalbus_shared.views.numbers import NO_VALUE, SHARE, count, kind_of, number
from evalbus_shared.views.task import difference, outcome
from evalbus_shared.views.verdict import better_side, comparison_verdict


def run_comparison(compared: RunComparison, report: Report) -> Blocks:
    """`report` is that of run A."""
    winners = {"a": say("view.a_is_better"), "b": say("view.b_is_better")}
    rows = []
    for each in compared.comparisons:
        kind = kind_of(report.task(each.task), each.figure)
        where = " · ".join(filter(None, (each.task, each.b_task)))
        rows.append(
            [
                [named(each.figure), small(where)],
                outcome(winners.get(better_side(compared, each, report) or "")),
                [Span(number(each.a_score, kind), "name"), small(each.a)],
                [Span(number(each.b_score, kind), "name"), small(each.b)],
                *difference(each, kind),
                _changed(compared, each, "better", each.better_samples),
                _changed(compared, each, "worse", each.worse_samples),
                partly(each.coverage) or count(each.n),
            ]
        )
    heads = ["A", "B", "A − B", "p", say("view.better_in_a"), say("view.worse_in_a"), "n"]
    figures = {each.figure for each in compared.comparisons}
    return [
        Paragraph(Span(comparison_verdict(compared, report), figures=figures), "verdict"),
        Table([say("view.figure"), say("view.outcome")], heads, rows),
        *notes(compared.notes),
    ]


def _changed(runs: RunComparison, pair: Comparison, only: str, samples: int | None) -> Span:
    sides = {"task": pair.task, "other_task": pair.b_task, "model": pair.a, "other_model": pair.b}
    link = link_to("runs", runs.a, "compare", other=runs.b, figure=pair.figure, only=only, **sides)
    return Span(count(samples), link=link if samples else None)


def history_table(points: Sequence[HistoryPoint]) -> Table:
    rows: list[list[Cell]] = [
        [
            [
                Span(point.name, "name", link=link_to("runs", point.run, "report")),
                *(Span(f"{key}={value}", "neutral") for key, value in point.labels.items()),
                small(point.run),
            ],
            moment(point.created_at),
            _change(point),
            measured(point, point.info.shown_as),
            measured(point.difference or Figure(), point.info.shown_as, "+"),
            [Span(count(point.errors), "warn" if point.errors else "plain"), _at_worst(point)],
        ]
        for point in points
    ]
    heads = [say("view.run_head"), say("view.started"), say("view.change")]
    return Table(heads, [say("view.value"), say("view.difference"), say("view.errors")], rows)


def _at_worst(point: HistoryPoint) -> Span | None:
    if point.with_errors is None or point.value is None:
        return None
    return small(say("history.at_worst", value=number(point.with_errors, point.info.shown_as)))


def _change(point: HistoryPoint) -> Line:
    def samples(other: str | None) -> str:
        line = {"task": point.task, "model": point.model, "other_model": point.model}
        wanted = {"other": other, "figure": point.figure, "only": point.change}
        return link_to("runs", point.run, "compare", **line, **wanted)

    link = samples(point.previous) if point.paired else None
    outcomes = {
        "worse": Span(say("view.worse"), "bad", link=link),
        "better": Span(say("view.better"), "good", link=link),
        None: Span(say("view.unchanged"), link=link),
    }
    return [
        Span(say("history.run_failed"), "bad") if point.run_failed else None,
        Span(say("history.no_score"), "warn") if point.value is None else None,
        outcomes[point.change] if point.paired or point.difference else None,
        Span(say("view.unpaired"), "warn") if point.paired is False else None,
        *(Span(say(f"view.other_{what}"), "warn") for what in point.differs),
        small(say("view.against", run=point.previous)) if point.previous else None,
        partly(point.coverage),
        *(Span(say("view.filled", run=r), "small", link=samples(r)) for r in point.filled_from),
    ]


def leaderboard(rows: Sequence[LeaderboardRow], primary: str | None = None) -> Table:
    tasks = list(dict.fromkeys(figure.task for row in rows for figure in row.figures))
    heads = [say("view.rank"), say("view.model"), say("view.latest_run")]
    values: list[Cell] = [say("view.attempts"), say("view.errors"), named(primary or "overall")]
    return Table(heads, [*values, *tasks], [_entrant(row, tasks) for row in rows])


def _entrant(row: LeaderboardRow, tasks: list[str]) -> list[Cell]:
    by_task = {each.task: measured(each, each.kind) for each in reversed(row.figures)}
    is_a_share = {each.kind for each in row.figures} == {SHARE}
    offline = Span(say("view.offline"), "neutral") if row.offline else None
    return [
        NO_VALUE
        if row.value is None
        else Span(str(row.rank), "good" if row.rank == 1 else "plain"),
        [Span(row.model, "name"), offline, small(row.differs), *map(small, row.notes)],
        [moment(row.finished_at, link_to("runs", row.run, "report")), small(row.run)],
        count(row.attempts),
        count(sum(figure.errors for figure in row.figures)),
        measured(row, SHARE if is_a_share else None),
        *(by_task.get(task, NO_VALUE) for task in tasks),
    ]

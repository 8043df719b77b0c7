"""Joins runs into lines: one for each task, model and figure, oldest first."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from evalbus_reporter.history.memos import Memos, RunTask, Succession, TaskChanges, TaskScores
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.comparing import GetHistory, HistoryPoint
from evalbus_shared.contracts.report import Figure
from evalbus_shared.contracts.runs import CompletedRun, ListCompletedRuns, Regression
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.bus import Bus
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.specs.base import suggest
from evalbus_shared.store.paging import fitting


@dataclass(frozen=True)
class _Entry:
    """A point before it is tested against the one `before` it."""

    run: CompletedRun
    task: str
    model: str
    figure: str
    scores: TaskScores
    before: "_Entry | None"


async def history(backends: Backends, request: GetHistory) -> Page[HistoryPoint]:
    memos = Memos(backends.blobs, backends.documents, request.workspace)
    runs = await _oldest_first(backends.bus, request)
    tasks = [RunTask(run, t) for run in runs for t in run.tasks if request.task in (None, t)]
    scores = await memos.scores(tasks)
    entries = list(_entries(tasks, scores, request.model, request.figure))
    if request.figure and tasks and not entries:
        known = dict.fromkeys(figure for each in scores if each for figure in each.infos)
        problem = say("history.no_figure", hint=suggest(request.figure, known))
        raise InvalidInputError(problem, "figure")
    if request.last:
        newest = {run.id for run in runs[-request.last :]}
        entries = [entry for entry in entries if entry.run.id in newest]
    page = fitting(await _points(memos, entries[request.start :][: request.limit]))
    end = request.start + len(page)
    return Page(items=page, next=str(end) if end < len(entries) else None)


async def regressions(
    memos: Memos, run: CompletedRun, earlier: list[CompletedRun]
) -> list[Regression]:
    """Every figure of the run that a history would mark as worse. `earlier` is newest first."""
    runs = [*reversed(earlier), run]
    tasks = [RunTask(each, task) for each in runs for task in run.tasks if task in each.tasks]
    entries = _entries(tasks, await memos.scores(tasks), model=None, figure=None, every_figure=True)
    return [
        Regression(
            **point.model_dump(include={"model", "task", "figure", "previous", "p"}),
            difference=point.difference.value,
            low=point.difference.low,
            high=point.difference.high,
        )
        for point in await _points(memos, [entry for entry in entries if entry.run is run])
        if point.change == "worse" and point.difference
    ]


async def _oldest_first(bus: Bus, request: GetHistory) -> list[CompletedRun]:
    filters = request.model_dump(include={"workspace", "name", "labels", "task", "model"})
    page = await ask(bus, ListCompletedRuns(**filters))
    runs = page.items
    while page.next:
        page = await ask(bus, ListCompletedRuns(**filters, cursor=page.next))
        runs += page.items
    return [run for run in reversed(runs) if run.id not in request.hidden]


def _entries(
    tasks: list[RunTask],
    scores: list[TaskScores | None],
    model: str | None,
    figure: str | None,
    every_figure: bool = False,
) -> Iterator[_Entry]:
    """Without a `figure`, each task gives its lead."""
    latest: dict[tuple[str, str, str], _Entry] = {}
    for (run, task), own in zip(tasks, scores, strict=True):
        if own is None:
            continue
        figures = list(own.infos) if every_figure else [figure or own.lead or ""]
        for name, wanted in product(own.models, figures):
            if model in (None, name) and wanted in own.models[name].figures:
                line = task, name, wanted
                latest[line] = _Entry(run, *line, own, before=latest.get(line))
                yield latest[line]


async def _points(memos: Memos, entries: list[_Entry]) -> list[HistoryPoint]:
    steps = [Succession(each.run, each.task, each.before.run) for each in entries if each.before]
    changes = iter(await memos.changes(steps))
    return [_point(entry, next(changes) if entry.before else None) for entry in entries]


def _point(entry: _Entry, changes: TaskChanges | None) -> HistoryPoint:
    run, scores, figure = entry.run, entry.scores, entry.figure
    point = HistoryPoint(
        **vars(scores.models[entry.model].figures[figure]),
        run=run.id,
        name=run.name,
        labels=run.labels,
        created_at=run.created_at,
        task=entry.task,
        model=entry.model,
        figure=figure,
        info=scores.infos[figure],
        errors=scores.models[entry.model].errors,
    )
    if entry.before is None or changes is None:
        return point
    before = entry.before.scores
    point.previous = entry.before.run.id
    if not changes.same_data:
        point.differs.append("data")
    if before.scoring[figure] != scores.scoring[figure]:
        point.differs.append("scoring")
    if before.version != scores.version:
        point.differs.append("version")
    tested = changes.changes[entry.model].get(figure)
    if tested and "scoring" not in point.differs:  # Else a difference need not be the model's.
        gap = tested.gap
        point.change, point.p = tested.change, gap.p
        point.difference = Figure(value=gap.value, low=gap.low, high=gap.high, n=gap.n)
    return point

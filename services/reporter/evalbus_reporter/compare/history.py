"""Joins runs into lines: one for each task, model and figure, oldest first."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

from evalbus_reporter.compare.completed import FIRST_PAGE, LARGEST_PAGE, CompletedRuns
from evalbus_reporter.compare.earlier import Candidate, Subject, candidate_of, runs_before
from evalbus_reporter.compare.memos import Memos, TaskScores
from evalbus_reporter.stats.cusum import advance, pool_of_difference
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.charts import Chart, Pool
from evalbus_shared.domain.comparing import GetHistory, HistoryPoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import direction_of, is_descriptive
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Figure
from evalbus_shared.domain.runs import CompletedRun, ListCompletedRuns, Regression
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.paging import fitting, number_in
from evalbus_shared.views.figure_names import full_name

_MOST_LOOKED_BACK = 200  # runs
_RUNS_AT_ONCE = 25
_LONGEST_DECLINE = 40  # runs


class _Line(NamedTuple):
    """A figure of a run, with the cursor of a page that starts with it."""

    cursor: str
    run: CompletedRun
    task: str
    scores: TaskScores
    model: str
    figure: str


@dataclass(frozen=True)
class _Entry:
    """A point before it is tested. It is held against the earlier of the `runs`."""

    run: CompletedRun
    task: str
    scores: TaskScores
    model: str
    figure: str
    runs: CompletedRuns

    def at(self, other: Candidate) -> "_Entry":
        """The same line's, in an earlier run."""
        return replace(self, run=other.run, scores=other.task)


class _Step(NamedTuple):
    """A point as it is tested against the run `before`."""

    entry: _Entry
    before: Candidate | None
    point: HistoryPoint

    @property
    def gain(self) -> float:
        """Below 0 if the figure got worse."""
        gap = self.point.difference
        return direction_of(self.point.info) * (gap.value or 0) if gap else 0


class _Steps:
    """Each is worked out once, although the search for a decline passes it many times."""

    def __init__(self, memos: Memos) -> None:
        self.memos = memos
        self._known: dict[tuple[str, ...], _Step] = {}
        self._locks: dict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def to(self, entry: _Entry) -> _Step:
        key = entry.run.id, entry.task, entry.model, entry.figure
        async with self._locks[key]:
            if key not in self._known:
                before = await _before(self.memos, entry)
                point = await _tested(self.memos, entry, before)
                self._known[key] = _Step(entry, next(iter(before), None), point)
        return self._known[key]


async def history(backends: Backends, request: GetHistory) -> Page[HistoryPoint]:
    """A page reads its own runs, and those that they are held against."""
    memos = Memos(backends, request.workspace)
    filters = request.model_dump(include={"workspace", "name", "labels", "task", "model"})

    def listed(cursor: str | None, count: int, **more: bool) -> CompletedRuns:
        limit = min(count + FIRST_PAGE, LARGEST_PAGE)
        wanted = ListCompletedRuns(**filters, **more, cursor=cursor, limit=limit)
        return CompletedRuns(backends.bus, wanted, request.hidden)

    after, passed = _place_in(request.cursor)
    if request.last and not request.cursor:
        newest = _first(request.last + 1, listed(None, request.last, with_failed=True).each())
        after = next(iter([run.id async for run in newest][request.last :]), None)
    count = min(request.limit, request.last or request.limit)
    runs = listed(after, count, oldest_first=True, with_failed=True)
    lines = (await _lines_from(memos, request, runs, after, passed + request.limit + 1))[passed:]
    if not lines:
        return Page(items=[])
    shown = lines[: request.limit]
    earlier = listed(shown[-1].run.id, len({line.run.id for line in shown}))
    entries = (_Entry(*line[1:], earlier) for line in shown)
    steps = _Steps(memos)
    page = fitting(await asyncio.gather(*(_point(steps, entry) for entry in entries)))
    return Page(items=page, next=lines[len(page)].cursor if lines[len(page) :] else None)


def _place_in(cursor: str | None) -> tuple[str | None, int]:
    """The run to go on after, and how many of the next run's points to pass."""
    after, _, passed = (cursor or "").rpartition("-")
    return after or None, number_in(passed)


async def _lines_from(
    memos: Memos, request: GetHistory, runs: CompletedRuns, after: str | None, most: int
) -> list[_Line]:
    """Those of whole runs, until there are that many."""
    lines, figures = list[_Line](), dict[str, FigureInfo]()
    async for run, tasks in _with_scores(memos, runs, request.task):
        own = [
            (task, scores, model, figure)
            for task, scores in tasks.items()
            for model, figure in product(scores.models, [_figure_wanted(request, scores)])
            if request.model in (None, model) and _has_a_point(scores, model, figure)
        ]
        lines += [_Line(f"{after or ''}-{n}", run, *each) for n, each in enumerate(own)]
        figures |= {name: info for each in tasks.values() for name, info in each.infos.items()}
        after = run.id
        if len(lines) >= most:
            break
    if request.figure and figures and not (lines or request.cursor):
        problem = say("history.no_figure", hint=suggest(request.figure, figures))
        raise InvalidInputError(problem, "figure")
    return lines


def _has_a_point(scores: TaskScores, model: str, figure: str) -> bool:
    """Also where errors have left the figure without a value."""
    own = scores.models[model]
    return figure in own.figures or (own.lacks_scores and figure in scores.infos)


def _figure_wanted(request: GetHistory, scores: TaskScores) -> str:
    if request.figure:
        return full_name(request.figure, scores.infos, "figure")
    return scores.lead or ""


async def _with_scores(
    memos: Memos, runs: CompletedRuns, task: str | None
) -> AsyncIterator[tuple[CompletedRun, dict[str, TaskScores]]]:
    """The scores of many runs are read at once."""
    remaining = runs.each()
    while batch := [run async for run in _first(_RUNS_AT_ONCE, remaining)]:
        tasks = [(run, name) for run in batch for name in run.tasks if task in (None, name)]
        found = await asyncio.gather(*(memos.scores(*each) for each in tasks))
        by_run: dict[str, dict[str, TaskScores]] = defaultdict(dict)
        for (run, name), scores in zip(tasks, found, strict=True):
            by_run[run.id] |= {name: await _with_a_lead(memos, run, name, scores)} if scores else {}
        for run in batch:
            yield run, by_run[run.id]


async def _with_a_lead(memos: Memos, run: CompletedRun, task: str, own: TaskScores) -> TaskScores:
    """Only its scores name a Python metric's figures, so a run without any takes earlier names."""
    if _has_lead(own) or not any(model.lacks_scores for model in own.models.values()):
        return own
    earlier = memos.completed(before=run.id).having(task, None, {})
    async for other in _first(_RUNS_AT_ONCE, earlier):
        scores = await memos.scores(other, task)
        if scores and scores.lead and _has_lead(scores):
            if own.lead and label_of(own.lead) != label_of(scores.lead):
                break
            return own.model_copy(update={"lead": scores.lead, "infos": own.infos | scores.infos})
    return own


def _has_lead(scores: TaskScores) -> bool:
    return any(scores.lead in model.figures for model in scores.models.values())


async def regressions(memos: Memos, run: CompletedRun) -> list[Regression]:
    """Every figure of the run that a history would mark as worse."""
    worse, steps = [], _Steps(memos)
    for task, model in product(run.tasks, run.models):
        earlier = memos.completed(before=run.id, model=model)
        is_first = await anext(earlier.having(task, model, {}), None) is None
        if not is_first and (own := await memos.scores(run, task)):
            for figure in filter(own.models[model].figures.__contains__, own.infos):
                point = await _point(steps, _Entry(run, task, own, model, figure, earlier))
                worse += [_as_regression(point)] if point.change == "worse" else []
    return worse


def _as_regression(point: HistoryPoint) -> Regression:
    assert point.difference
    same = {"model", "task", "figure", "previous", "p", "paired"}
    return Regression(
        **point.model_dump(include=same),
        difference=point.difference.value,
        low=point.difference.low,
        high=point.difference.high,
        **(vars(point.coverage) if point.coverage else {}),
    )


async def _before(memos: Memos, entry: _Entry) -> list[Candidate]:
    """A run whose gates name labels is held against runs that have them, if there are any."""
    if entry.run.has_failed or entry.figure not in entry.scores.models[entry.model].figures:
        return []
    subject = Subject(entry.run.id, entry.task, entry.scores.samples, entry.scores.asked)
    labels = entry.scores.baseline_labels
    candidate_in = partial(
        candidate_of, memos, task=entry.task, model=entry.model, figure=entry.figure
    )
    for wanted in [labels, {}] if labels else [{}]:
        runs = entry.runs.having(entry.task, entry.model, wanted, before=entry.run.id)
        if found := await runs_before(
            memos, subject, _first(_MOST_LOOKED_BACK, runs), candidate_in
        ):
            return found
    return []


async def _first(count: int, runs: AsyncIterator[CompletedRun]) -> AsyncIterator[CompletedRun]:
    given = 0
    async for run in runs:
        yield run
        if (given := given + 1) == count:
            return


async def _point(steps: _Steps, entry: _Entry) -> HistoryPoint:
    step = await steps.to(entry)
    if step.gain >= 0 or is_descriptive(entry.figure, step.point.info):
        return step.point
    return await _decline(steps.memos, await _unmarked_stretch(steps, step)) or step.point


async def _unmarked_stretch(steps: _Steps, step: _Step) -> list[tuple[_Step, Pool]]:
    """The steps that lead up to this one and show no change by themselves, oldest first.

    Each has its run's score, counted from the last run's. Steps are paired tests, so what the
    samples have in common cancels out, and half of a step's variance is that of each run.
    """
    stretch, score = list[tuple[_Step, Pool]](), 0.0
    while len(stretch) < _LONGEST_DECLINE and step.before and not step.point.change:
        if not (gap := pool_of_difference(step.point.difference or Figure())):
            break
        stretch.append((step, Pool(n=gap.n, mean=score, variance=gap.variance / 2, windows=1)))
        score -= step.gain
        step = await steps.to(step.entry.at(step.before))
    return stretch[::-1]


async def _decline(memos: Memos, stretch: list[tuple[_Step, Pool]]) -> HistoryPoint | None:
    """The last point against the run that its decline began from, if CUSUM first finds it there.

    The test of those two runs must agree, since a run that repeats its answers is no new evidence.
    """
    chart, origin, marked = Chart(), None, None
    for step, scores in stretch:
        assert step.before
        if chart.level is None:
            chart = advance(chart, scores.model_copy(update={"mean": scores.mean - step.gain}))
        if origin is None or not chart.doubtful.n:
            origin = step.before
        chart, marked = advance(chart, scores), None
        if chart.has_fallen and step.gain < 0:
            point = await _tested(memos, step.entry, [origin])
            if point.change == "worse":
                chart, marked = Chart(), point
    return marked


async def _tested(memos: Memos, entry: _Entry, earlier: list[Candidate]) -> HistoryPoint:
    run, scores, figure = entry.run, entry.scores, entry.figure
    own = scores.models[entry.model]
    point = HistoryPoint(
        **vars(own.figures.get(figure, Figure())),
        run=run.id,
        name=run.name,
        labels=run.labels,
        created_at=run.created_at,
        task=entry.task,
        model=entry.model,
        figure=figure,
        info=scores.infos[figure],
        errors=own.errors,
        with_errors=own.with_errors if figure == scores.lead else None,
        run_failed=run.has_failed,
    )
    changes = earlier and await memos.changes(run, entry.task, [each.run for each in earlier])
    if not changes:
        return point
    before, label = earlier[0].task, label_of(figure)
    point.previous = earlier[0].run.id
    if not changes.same_data:
        point.differs.append("data")
    if not before.scoring[label].is_same_as(scores.scoring[label]):
        point.differs.append("scoring")
    if before.functions.get(entry.model) != scores.functions.get(entry.model):
        point.differs.append("function")
    if before.version != scores.version:
        point.differs.append("version")
    tested = changes.changes[entry.model].get(figure)
    if tested and "scoring" not in point.differs:  # Else a difference need not be the model's.
        gap = tested.gap
        point.change, point.p, point.paired = tested.change, gap.p, gap.test != "unpaired"
        point.difference = Figure(value=gap.value, low=gap.low, high=gap.high, n=gap.n)
        point.coverage, point.filled_from = tested.coverage, tested.filled_from
    return point

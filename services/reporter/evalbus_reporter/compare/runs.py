"""One run against another, sample by sample. It reads their stored scores, and no answers."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from pydantic_core import to_json

from evalbus_reporter.compare.stored import Counterpart, StoredRun, StoredTask
from evalbus_reporter.stats.base import Floats, Integers, Mask
from evalbus_reporter.stats.calibration import Labelled, compare_scorers
from evalbus_reporter.stats.causes import GivenCauses
from evalbus_reporter.stats.contrasts import Contrast, corrected
from evalbus_reporter.stats.series import Series, leanings
from evalbus_shared.domain.comparing import (
    CompareRuns,
    ListScoreChanges,
    RunComparison,
    RunPair,
    ScoreChange,
    ScoreChanges,
)
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.labelling import AGREES, KAPPA
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Comparison, Report, TaskReport
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.store.paging import MAX_PAGE_BYTES, fitting

# What can be worked out before the request times out.
_MOST_COMPARISONS = 20_000

Models = tuple[str, str]


@dataclass(frozen=True)
class _TaskPair:
    """A task of run a, and one of run b."""

    run: StoredRun
    a: StoredTask
    b: Counterpart

    def series(self, figure: str, models: Models) -> tuple[Series, Series] | None:
        """Both by a's positions."""
        mine, theirs = self.a.series(models[0], figure), self.b.lined_up(models[1], figure)
        if mine is None or theirs is None or mine.totals.ndim != theirs.totals.ndim:
            return None
        return self.b.pairing.own(mine), theirs

    def contrast(self, figure: str, models: Models) -> Contrast | None:
        series = self.series(figure, models)
        sequential = self.a.task.stop is not None or self.b.scores.task.stop is not None
        contrast = Contrast.of(*series, sequential) if series else None
        return contrast if contrast and contrast.gap.n else None

    def labelled(
        self, pairs: list[Models]
    ) -> Iterator[tuple[str, list[tuple[Labelled, Labelled]]]]:
        """Each scorer that both hold against labels, with each pair's answers by a's positions."""
        a, b, pairing = self.a, self.b.scores, self.b.pairing
        mine, theirs = self.run.labellings(a.task.name), self.b.run.labellings(b.task.name)
        for label in (each for each in mine if each in theirs):
            answers = [
                (
                    a.labelled(own, mine[label]).moved(pairing.mine),
                    b.labelled(other, theirs[label]).moved(pairing.theirs),
                )
                for own, other in pairs
            ]
            yield label, answers

    def causes(self, model: str, samples: Mask) -> GivenCauses:
        """Those of a's model."""
        return self.a.causes(model).among(samples, self.b.pairing.mine)

    def positions(
        self, figure: str, models: Models, rows: Integers, sign: int
    ) -> tuple[Integers, Integers]:
        """Of those samples, in a and in b: the copies that make a minus b go furthest that way."""
        pairing, here, there = self.b.pairing, rows, rows
        if pairing.mine is not None and (mine := self.a.series(models[0], figure)):
            here = _highest_copies(sign * mine.means(), pairing.mine, rows)
        if pairing.theirs is not None and (theirs := self.b.scores.series(models[1], figure)):
            there = _highest_copies(-sign * theirs.means(), pairing.theirs, rows)
        return here, there


def _highest_copies(scores: Floats, targets: Integers, wanted: Integers) -> Integers:
    """For each wanted target, the position with the highest score of those that lead to it."""
    copies = np.flatnonzero(np.isin(targets, wanted))
    best_first = copies[np.argsort(-scores[copies], kind="stable")]
    reached, first = np.unique(targets[best_first], return_index=True)
    return np.asarray(best_first[first[np.searchsorted(reached, wanted)]])


@dataclass(frozen=True)
class _Runs:
    request: RunPair
    first: StoredRun
    second: StoredRun

    @classmethod
    async def open(cls, backends: Backends, request: RunPair) -> "_Runs":
        first = await StoredRun.open(backends.blobs, request.a)
        return cls(request, first, await StoredRun.open(backends.blobs, request.b))

    @property
    def a(self) -> Report:
        return self.first.report

    @property
    def b(self) -> Report:
        return self.second.report

    def models(self) -> list[Models]:
        mine = _chosen(self.a.id, self.a.models, self.request.a_model, "model")
        theirs = _chosen(self.b.id, self.b.models, self.request.b_model, "other_model")
        pairs = list(product(mine, theirs))
        return [(a, b) for a, b in pairs if a == b] or pairs

    def task_names(self) -> list[tuple[str, str]]:
        """A task that is named on one side only has that name on both."""
        mine, theirs = ([task.name for task in run.tasks] for run in (self.a, self.b))
        a, b = self.request.a_task, self.request.b_task
        if a is None and b is None:
            return [(name, name) for name in mine if name in theirs]
        [a] = _chosen(self.a.id, mine, a or b, "task")
        [b] = _chosen(self.b.id, theirs, b or a, "other_task")
        return [(a, b)]

    async def tasks(self) -> AsyncGenerator[_TaskPair, None]:
        first, second = self.first, self.second
        for a, b in self.task_names():
            with scratch_folder() as folder:
                theirs = await Counterpart.of(first.samples(a), second, b, folder)
                yield _TaskPair(first, await first.scores(a, folder), theirs)

    def on_unpaired_tasks(self) -> Iterator[str]:
        paired = [name for name, _ in self.task_names()]
        for run in (self.a, self.b) if not (self.request.a_task or self.request.b_task) else ():
            for task in (task for task in run.tasks if task.name not in paired):
                yield say("history.task_in_one_run", task=task.name, run=run.id)


async def compare_runs(backends: Backends, request: CompareRuns) -> RunComparison:
    runs = await _Runs.open(backends, request)
    pairs = runs.models()
    tasks = [task for task in runs.a.tasks if task.name in dict(runs.task_names())]
    if len(pairs) * sum(len(task.figures) for task in tasks) > _MOST_COMPARISONS:
        raise InvalidInputError(say("history.too_many_models"), "model")
    reply = RunComparison(a=runs.a.id, b=runs.b.id, comparisons=[])
    async with aclosing(runs.tasks()) as each:
        async for pair in each:
            reply.comparisons += await asyncio.to_thread(_compare, pair, pairs)
            reply.notes += await asyncio.to_thread(list, _notes(pair, pairs))
    if not reply.comparisons:
        raise InvalidInputError(say("history.nothing_in_common"))
    reply.notes += runs.on_unpaired_tasks()
    return reply


async def score_changes(backends: Backends, request: ListScoreChanges) -> ScoreChanges:
    runs = await _Runs.open(backends, request)
    listing, causes, has_the_figure = _Listing(request), GivenCauses(), False
    async with aclosing(runs.tasks()) as each:
        async for pair in each:
            figure = request.figure or pair.a.task.figure
            if figure in pair.a.task.figures and figure in pair.b.scores.task.figures:
                has_the_figure = True
                for models in runs.models():
                    add = partial(listing.add, pair, figure, models)
                    if (got_worse := await asyncio.to_thread(add)) is not None:
                        causes += await asyncio.to_thread(pair.causes, models[0], got_worse)
    if not has_the_figure:
        raise _no_such_figure(runs, request.figure)
    changes = ScoreChanges(items=await asyncio.to_thread(listing.page), total=listing.total)
    changes.causes = await asyncio.to_thread(causes.commonest)
    changes.items = fitting(changes.items, MAX_PAGE_BYTES - len(to_json(changes.causes)))
    end = request.start + len(changes.items)
    changes.next = str(end) if end < changes.total else None
    return changes


def _chosen(run: str, names: list[str], wanted: str | None, field: str) -> list[str]:
    if wanted is None or wanted in names:
        return names if wanted is None else [wanted]
    hint = suggest(wanted, names)
    if field.endswith("task"):
        raise InvalidInputError(say("history.no_task", run=run, hint=hint), field)
    raise InvalidInputError(say("history.no_model", run=run, hint=hint), field)


def _compare(pair: _TaskPair, pairs: list[Models]) -> list[Comparison]:
    a, b, found = pair.a, pair.b.scores, []
    for figure, own in a.task.figures.items():
        contrasts = {each: made for each in pairs if (made := pair.contrast(figure, each))}
        info = pair.b.info(figure, own)
        found += corrected(a.task.name, figure, info, contrasts, (a.run.id, b.run.id))
    for comparison in found:
        if comparison.figure == a.task.figure:
            _add_causes(pair, comparison)
    found += _compare_scorers(pair, pairs)
    for comparison in found if b.task.name != a.task.name else []:
        comparison.b_task = b.task.name
    return found


def _compare_scorers(pair: _TaskPair, pairs: list[Models]) -> Iterator[Comparison]:
    """Each scorer that both runs hold against labels, as when its prompt has changed.

    A label that differs is left out: it may be about another answer, so neither can stand for both.
    """
    a, b = pair.a, pair.b.scores
    for label, answers in pair.labelled(pairs):
        sides = [mine.labelled_alike(theirs) for mine, theirs in answers]
        for name in (KAPPA, AGREES):
            for (own, other), outcome in zip(pairs, compare_scorers(sides, name), strict=True):
                if (gap := outcome.gap).n:
                    yield Comparison(
                        **gap.model_dump(exclude={"value"}),
                        task=a.task.name,
                        figure=f"{label}.{name}",
                        a=own,
                        b=other,
                        difference=gap.value,
                        p_uncorrected=outcome.p_uncorrected,
                        better={1: a.run.id, -1: b.run.id}.get(outcome.leader),
                        a_score=outcome.first,
                        b_score=outcome.second,
                    )


def _add_causes(pair: _TaskPair, comparison: Comparison) -> None:
    figure, has_changed = comparison.figure, comparison.worse_samples or comparison.better_samples
    if has_changed and (series := pair.series(figure, (comparison.a, comparison.b))):
        leans = leanings(*series) * pair.b.direction(figure, pair.a.task.figures[figure])
        del series  # Counting the causes takes as much memory again.
        mine = pair.a.causes(comparison.a, label_of(figure))
        theirs = pair.b.scores.causes(comparison.b, label_of(figure))
        comparison.causes = mine.among(leans < 0, pair.b.pairing.mine).briefly()
        comparison.b_causes = theirs.among(leans > 0, pair.b.pairing.theirs).briefly()


@dataclass(frozen=True)
class _Changes:
    """Some of those of one task and pair of models. Each array has an item for each."""

    task: str
    other_task: str
    models: Models
    figure: str
    is_better: Mask
    positions: Integers
    other_positions: Integers
    scores: Floats
    other_scores: Floats
    sort_keys: Floats

    def at(self, place: int) -> ScoreChange:
        return ScoreChange(
            task=self.task,
            position=int(self.positions[place]),
            model=self.models[0],
            other_task=self.other_task,
            other_position=int(self.other_positions[place]),
            other_model=self.models[1],
            figure=self.figure,
            change="better" if self.is_better[place] else "worse",
            score=self.scores[place],
            other_score=self.other_scores[place],
        )


class _Listing:
    """Counts all the changes, and keeps those that may be on the page."""

    def __init__(self, request: ListScoreChanges) -> None:
        self.total = 0
        self._request = request
        self._kept: list[_Changes] = []

    def add(self, pair: _TaskPair, figure: str, models: Models) -> Mask | None:
        """Gives all that got worse."""
        info = pair.a.task.figures[figure]
        direction = pair.b.direction(figure, info)
        if not direction or info.kind in ("bleu", "count"):
            raise InvalidInputError(say("history.not_by_sample", figure=figure), "figure")
        if (series := pair.series(figure, models)) is None:
            return None
        leans = leanings(*series) * direction
        wanted = {"better": leans > 0, "worse": leans < 0, None: leans != 0}[self._request.only]
        rows = np.flatnonzero(wanted)
        shown = self._candidates(rows, series, direction)
        self.total += len(rows)
        here, there = np.empty_like(shown), np.empty_like(shown)
        for lean in np.unique(leans[shown]).tolist():
            alike = leans[shown] == lean
            found = pair.positions(figure, models, shown[alike], lean * direction)
            here[alike], there[alike] = found
        scores, other_scores = _means_at(shown, series)
        self._kept.append(
            _Changes(
                task=pair.a.task.name,
                other_task=pair.b.scores.task.name,
                models=models,
                figure=figure,
                is_better=leans[shown] > 0,
                positions=here,
                other_positions=there,
                scores=scores,
                other_scores=other_scores,
                sort_keys=self._sort_keys(scores, other_scores, direction),
            )
        )
        return leans < 0

    def page(self) -> list[ScoreChange]:
        if not self._kept:
            return []
        request, keys = self._request, [each.sort_keys for each in self._kept]
        order = np.argsort(np.concatenate(keys), kind="stable")
        shown = order[request.start if request.sort else 0 :][: request.limit]
        starts = np.cumsum([0, *map(len, keys)])
        owners = np.searchsorted(starts, shown, side="right") - 1
        places = zip(owners, shown - starts[owners], strict=True)
        return [self._kept[owner].at(place) for owner, place in places]

    def _candidates(
        self, rows: Integers, series: tuple[Series, Series], direction: int
    ) -> Integers:
        """In a sort, what comes before the page is known only once all the pairs are there."""
        start, end = self._request.start, self._request.start + self._request.limit
        if self._request.sort is None:
            return rows[max(start - self.total, 0) : max(end - self.total, 0)]
        keys = self._sort_keys(*_means_at(rows, series), direction)
        return np.asarray(rows[np.argsort(keys, kind="stable")[:end]])

    def _sort_keys(self, scores: Floats, other_scores: Floats, direction: int) -> Floats:
        """The lowest comes first. Without a sort they are all alike."""
        if (sort := self._request.sort) is None:
            return np.zeros(len(scores))
        gains = (scores - other_scores) * direction
        keys = {"change": gains, "score": scores, "other_score": other_scores}
        return -keys[sort[1:]] if sort.startswith("-") else keys[sort]


def _means_at(rows: Integers, series: tuple[Series, Series]) -> tuple[Floats, Floats]:
    mine, theirs = (each.totals[rows] / each.scored[rows] for each in series)
    return mine, theirs


def _no_such_figure(runs: _Runs, figure: str | None) -> InvalidInputError:
    if not runs.task_names():
        return InvalidInputError(say("history.nothing_in_common"))
    mine, theirs = (set(run.figure_names()) for run in (runs.a, runs.b))
    hint = suggest(figure or "", sorted(mine & theirs))
    return InvalidInputError(say("history.figure_not_in_both", hint=hint), "figure")


def _data_of(task: TaskReport) -> str:
    data = say("filter.part_of", dataset=task.dataset) if task.narrowed else task.dataset
    return say("history.sample_of", dataset=data) if task.sampled else data


def _notes(pair: _TaskPair, pairs: list[Models]) -> Iterator[str]:
    a, b = pair.a.task, pair.b.scores.task
    for figure in (name for name in a.figures if name in b.figures):
        mine, theirs = a.figures[figure], b.figures[figure]
        if mine.assumed and theirs.assumed:
            yield say("history.assumed", figure=figure)
        elif mine.better and theirs.better and mine.better != theirs.better:
            yield say("history.directions_differ", figure=figure, better=mine.better)
    if not pair.b.pairing.is_same_data:
        first, second = _data_of(a), _data_of(b)
        shared = {"count": pair.b.pairing.shared(), "total": a.samples}
        yield say("history.other_data", task=a.name, first=first, second=second, **shared)
    for label in dict.fromkeys(label_of(name) for name in a.figures if name in b.figures):
        if not pair.run.scoring(a.name, label).is_same_as(pair.b.scoring(label)):
            yield say("history.other_scoring", task=a.name, label=label)
    if count := sum(_failed_on_one_side(pair, models) for models in pairs):
        yield say("history.errors_left_out", task=a.name, count=count)
    for label, answers in pair.labelled(pairs):
        total = sum(len(first.shared_with(second)[0].labels) for first, second in answers)
        alike = sum(len(first.labelled_alike(second)[0].labels) for first, second in answers)
        if count := total - alike:
            yield say("against.labels_differ", task=a.name, scorer=label, count=count, total=total)


def _failed_on_one_side(pair: _TaskPair, models: Models) -> int:
    series = pair.series(pair.a.task.figure, models) if pair.a.task.figure else None
    if series is None:
        return 0
    mine, theirs = ((each.failed > 0) & (each.scored == 0) for each in series)
    return int(((mine != theirs) & series[0].due() & series[1].due()).sum())

"""What comparing runs needs of each run and each pair. It is worked out once, and kept.

Memos are named by reports, which never change, and are deleted with their run.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Generic, TypeVar

from cachetools import LRUCache
from pydantic import Field

from evalbus_reporter.compare.completed import FIRST_PAGE, CompletedRuns
from evalbus_reporter.compare.samples import SampleSet, pair_samples
from evalbus_reporter.compare.stored import Counterpart, StoredRun, StoredTask, earlier_scores
from evalbus_reporter.stats.base import Difference
from evalbus_reporter.stats.contrasts import better_of
from evalbus_reporter.stats.series import coverage_of, difference, unpaired_difference
from evalbus_shared.domain.base import Message
from evalbus_shared.domain.comparing import Change
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.identity import Identity, label_of
from evalbus_shared.domain.messages import CodedText
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Coverage, Figure, GateResult, Report, Result
from evalbus_shared.domain.runs import CompletedRun, ListCompletedRuns
from evalbus_shared.domain.specs.evals import LatestRun
from evalbus_shared.domain.usage import USAGE_FIGURES
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Documents
from evalbus_shared.platform.process.batching import Batcher
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.store.collection import Collection, Document
from evalbus_shared.platform.store.storage import HISTORY

_EDITION = 3  # Raise it when a memo changes, so that no stored one is used.
_AT_ONCE = 8
_MOST_OPEN = 16  # reports: the run's own, and those that the search for the run before tries
_KEYS_IN_A_READ = 500
_PASS_AT_K = FigureInfo(name="pass@k", kind="share", worst=0, best=1)
# Two weeks of traffic share a few questions by chance, which does not make them one dataset.
_LEAST_TO_PAIR = 0.1

MemoT = TypeVar("MemoT", bound="Memo")


class Memo(Document):
    id: str

    def key(self) -> str:
        return self.id


class ModelScores(Message):
    errors: int
    lacks_scores: bool = Field(description="A call, a metric or a judge failed.")
    figures: dict[str, Figure]
    with_errors: float | None = Field(description="The lead figure, if errors cost it a score.")
    barred: list[str] = Field(description="Figures for which its gates make it no baseline.")


class TaskScores(Memo):
    """One task of one report."""

    version: str | None
    lead: str | None
    samples: SampleSet
    asked: int = Field(description="Fewer than its samples if `stop` ended it.")
    baseline_labels: dict[str, str] = Field(description="Those that its gates name, if any.")
    infos: dict[str, FigureInfo]
    scoring: dict[str, Identity] = Field(description="By label.")
    models: dict[str, ModelScores]
    functions: dict[str, str] = Field({}, description="NAME@VERSION, by the model that it is.")


class Overlap(Memo):
    shared: int = Field(description="The samples of the later run that the earlier one has.")


class FigureChange(Message):
    gap: Difference
    change: Change | None
    coverage: Coverage | None = None
    filled_from: list[str] = []


class TaskChanges(Memo):
    """One task of a report against an earlier one. `changes` are by model, then by figure."""

    same_data: bool
    changes: dict[str, dict[str, FigureChange]]


def can_be_paired(shared: int, mine: SampleSet, theirs: SampleSet) -> bool:
    return shared > 0 and shared >= _LEAST_TO_PAIR * min(mine.count, theirs.count)


class Memos:
    """Those of one workspace, for one request. A run that is deleted meanwhile gives None."""

    def __init__(self, backends: Backends, workspace: str) -> None:
        self.backends = backends
        self.workspace = workspace
        turns = asyncio.Semaphore(_AT_ONCE)
        self._scores = _Cache(backends.documents, TaskScores, turns)
        self._overlaps = _Cache(backends.documents, Overlap, turns)
        self._changes = _Cache(backends.documents, TaskChanges, turns)
        self._listings: dict[str, CompletedRuns] = {}
        self._open = LRUCache[str, StoredRun](_MOST_OPEN)

    def completed(
        self, before: str | None, model: str | None = None, labels: dict[str, str] | None = None
    ) -> CompletedRuns:
        request = ListCompletedRuns(
            workspace=self.workspace,
            model=model,
            labels=labels or {},
            cursor=before,
            limit=FIRST_PAGE,
        )
        listing = CompletedRuns(self.backends.bus, request)
        return self._listings.setdefault(request.model_dump_json(), listing)

    async def opened(self, report: str) -> StoredRun:
        """Read once for all its tasks."""
        if (run := self._open.get(report)) is None:
            run = self._open[report] = await StoredRun.open(self.backends.blobs, report)
        return run

    async def scores(self, run: CompletedRun, task: str) -> TaskScores | None:
        id = self._id(run.id, "scores", run.report, task)

        async def read() -> TaskScores:
            return _scores_in(await self.opened(run.report), id, task)

        return await self._scores.get(id, read)

    async def shared(self, run: str, mine: SampleSet, theirs: SampleSet) -> int:
        """How many of the run's samples are among the others."""
        if mine.pairs_by_position_with(theirs):
            return min(mine.count, theirs.count)

        async def count() -> Overlap:
            pairing = await pair_samples(self.backends.blobs, mine, theirs)
            return Overlap(id=id, shared=pairing.shared())

        id = self._id(run, "overlap", *((each.inputs.layout, each.task) for each in (mine, theirs)))
        overlap = await self._overlaps.get(id, count)
        return overlap.shared if overlap else 0

    async def changes(
        self, run: CompletedRun, task: str, earlier: Sequence[CompletedRun]
    ) -> TaskChanges | None:
        """Against the first of the earlier runs. The others stand in for its errors."""
        id = self._id(run.id, "changes", run.report, task, *(each.report for each in earlier))
        return await self._changes.get(id, partial(self._test, id, run, task, earlier))

    def _id(self, run: str, *parts: object) -> str:
        digest = sha256(repr((_EDITION, *parts)).encode()).hexdigest()[:32]
        return f"{self.workspace}/{run}/{digest}"

    async def _test(
        self, id: str, run: CompletedRun, task: str, earlier: Sequence[CompletedRun]
    ) -> TaskChanges:
        new, *old = [await self.opened(each.report) for each in (run, *earlier)]
        samples = new.samples(task)
        with scratch_folder() as folder:
            counterparts = [await Counterpart.of(samples, each, task, folder) for each in old]
            shared = counterparts[0].pairing.shared()
            is_paired = can_be_paired(shared, samples, old[0].samples(task))
            own = await new.scores(task, folder)
            return await asyncio.to_thread(_changes_in, id, own, counterparts, is_paired)


class _Cache(Generic[MemoT]):
    """Memos of one kind. Those that are wanted at the same moment share one read."""

    def __init__(self, documents: Documents, shape: type[MemoT], turns: asyncio.Semaphore) -> None:
        self._collection = Collection(documents, HISTORY, shape)
        self._turns = turns
        self._reads = Batcher(self._read_many)
        self._known: dict[str, MemoT | None] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def get(self, id: str, work_out: Callable[[], Awaitable[MemoT]]) -> MemoT | None:
        async with self._locks.setdefault(id, asyncio.Lock()):
            if id not in self._known:
                stored = (await self._reads.read([id])).get(id)
                self._known[id] = stored or await self._make(work_out)
        return self._known[id]

    async def _make(self, work_out: Callable[[], Awaitable[MemoT]]) -> MemoT | None:
        async with self._turns:
            with suppress(NotFoundError):
                memo = await work_out()
                await self._collection.add(memo)
                return memo
        return None

    async def _read_many(self, ids: list[str]) -> dict[str, MemoT]:
        found: dict[str, MemoT] = {}
        for start in range(0, len(ids), _KEYS_IN_A_READ):
            memos = await self._collection.get_many(ids[start : start + _KEYS_IN_A_READ])
            found |= {memo.id: memo for memo in memos}
        return found


def _scores_in(run: StoredRun, id: str, name: str) -> TaskScores:
    report, task = run.report, run.report.task(name)
    models = {each.model: _model_scores(report, each) for each in report.results_of(name)}
    usage_infos = {figure: each.info for figure, each in USAGE_FIGURES.items()}
    given = dict.fromkeys(figure for each in models.values() for figure in each.figures)
    lost = task.figures if any(each.lacks_scores for each in models.values()) else {}
    baselines = (gate.not_worse_than for gate in run.plan.gates if gate.task in (None, name))
    return TaskScores(
        id=id,
        version=report.setup.version if report.setup else None,
        lead=task.figure,
        samples=run.samples(name),
        asked=task.stop.samples if task.stop else task.samples,
        baseline_labels=next((b.labels for b in baselines if isinstance(b, LatestRun)), {}),
        infos={f: task.info_of(f) or usage_infos.get(f) or _PASS_AT_K for f in (*given, *lost)},
        scoring={label: run.scoring(name, label) for label in set(map(label_of, given))},
        models=models,
        functions={
            model.name: str(model.endpoint.function)
            for model in run.plan.models
            if model.endpoint and model.endpoint.function
        },
    )


def _model_scores(report: Report, result: Result) -> ModelScores:
    own_gates = (g for g in report.gates if (g.task, g.model) == (result.task, result.model))
    return ModelScores(
        errors=result.errors,
        lacks_scores=bool(result.error_causes),
        figures=_all(result),
        with_errors=result.with_errors.value if result.failed and result.with_errors else None,
        barred=[gate.figure for gate in own_gates if _bars_a_baseline(gate, report)],
    )


def _bars_a_baseline(gate: GateResult, report: Report) -> bool:
    """If a drop that may be within the margin became the level, running again would pass it.

    So would a run with too few scores, since the next gate is undecided against it, and serves.
    """
    if isinstance(gate.reason, CodedText) and gate.reason.code == "gate.too_many_unscored":
        return True
    if gate.outcome != "undecided" or gate.not_worse_than in (None, *report.models):
        return gate.outcome == "failed"
    info, gap = report.task(gate.task).info_of(gate.figure) or _PASS_AT_K, gate.measured
    return all(end is not None and end * direction_of(info) < 0 for end in (gap.low, gap.high))


def _all(result: Result) -> dict[str, Figure]:
    """Those that have a value. A total that leaves some replies out would look like a saving."""
    figures = {}
    if usage := result.usage:
        for name, each in USAGE_FIGURES.items():
            if not (each.is_total and (usage.uncounted or usage.reused)):
                figures[name] = Figure(value=each.value_in(usage), n=result.samples)
    figures |= result.all_figures()
    return {name: figure for name, figure in figures.items() if figure.value is not None}


def _changes_in(
    id: str, own: StoredTask, counterparts: list[Counterpart], is_paired: bool
) -> TaskChanges:
    changes: dict[str, dict[str, FigureChange]] = {}
    for model in (model for model in own.run.models if model in counterparts[0].run.report.models):
        found = {f: _change_in(own, counterparts, model, f, is_paired) for f in own.task.figures}
        changes[model] = {figure: each for figure, each in found.items() if each and each.gap.n}
    return TaskChanges(id=id, same_data=counterparts[0].pairing.is_same_data, changes=changes)


def _change_in(
    own: StoredTask, counterparts: list[Counterpart], model: str, figure: str, is_paired: bool
) -> FigureChange | None:
    before, mine = counterparts[0], own.series(model, figure)
    models = [model] * len(counterparts)
    theirs, filled_from = earlier_scores(counterparts, models, figure, is_paired)
    if mine is None or theirs is None or mine.totals.ndim != theirs.totals.ndim:
        return None
    sequential = own.task.stop is not None or before.scores.task.stop is not None
    if is_paired:
        mine = before.pairing.own(mine)
        gap, coverage = difference(mine, theirs, sequential), coverage_of(mine, theirs)
    else:
        gap, coverage = unpaired_difference(mine, theirs, sequential), None
    change = better_of(("better", "worse"), gap.value, gap.p, before.direction(figure, mine.info))
    return FigureChange(gap=gap, change=change, coverage=coverage, filled_from=filled_from)

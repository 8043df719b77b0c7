"""What a history needs of each run and of each pair of runs. Each is worked out once, and kept.

They are named by their reports, which never change, and are deleted with their run.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, TypeVar

from evalbus_reporter.run_comparison import TaskPair
from evalbus_reporter.scoring import scoring_of
from evalbus_reporter.sections.comparisons import better_of
from evalbus_reporter.stats.base import Difference
from evalbus_reporter.stored_series import stored_task
from evalbus_shared.contracts.base import Message
from evalbus_shared.contracts.comparing import Change
from evalbus_shared.contracts.plan import FigureInfo, Plan
from evalbus_shared.contracts.report import Figure, Report, Result
from evalbus_shared.contracts.runs import CompletedRun
from evalbus_shared.errors import NotFoundError
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.ports.documents import Documents
from evalbus_shared.results.reader import Results
from evalbus_shared.results.usage import USAGE_FIGURES
from evalbus_shared.store import storage
from evalbus_shared.store.collection import Collection, Document
from evalbus_shared.store.storage import HISTORY

_AT_ONCE = 8
_KEYS_IN_A_READ = 500
_PASS_AT_K = FigureInfo(name="pass@k", kind="share", worst=0, best=1)

MemoT = TypeVar("MemoT", bound="Memo")
SubjectT = TypeVar("SubjectT")


class Memo(Document):
    id: str

    def key(self) -> str:
        return self.id


class ModelScores(Message):
    errors: int
    figures: dict[str, Figure]


class TaskScores(Memo):
    """One task of one report. `scoring` is by figure, as is `infos`."""

    version: str | None
    lead: str | None
    infos: dict[str, FigureInfo]
    scoring: dict[str, str]
    models: dict[str, ModelScores]


class FigureChange(Message):
    gap: Difference
    change: Change | None


class TaskChanges(Memo):
    """One task of a report against an earlier one. `changes` are by model, then by figure."""

    same_data: bool
    changes: dict[str, dict[str, FigureChange]]


class RunTask(NamedTuple):
    run: CompletedRun
    task: str


class Succession(NamedTuple):
    run: CompletedRun
    task: str
    previous: CompletedRun


class Memos:
    """A run that has been deleted meanwhile gives None."""

    def __init__(self, blobs: Blobs, documents: Documents, workspace: str) -> None:
        self._blobs = blobs
        self._workspace = workspace
        self._scores = Collection(documents, HISTORY, TaskScores)
        self._changes = Collection(documents, HISTORY, TaskChanges)

    async def scores(self, tasks: Sequence[RunTask]) -> list[TaskScores | None]:
        ids = [self._id(each.run, each.task) for each in tasks]
        return await _kept(self._scores, dict(zip(ids, tasks, strict=True)), ids, self._read_scores)

    async def changes(self, steps: Sequence[Succession]) -> list[TaskChanges | None]:
        ids = [self._id(each.run, each.task, each.previous.report) for each in steps]
        return await _kept(self._changes, dict(zip(ids, steps, strict=True)), ids, self._test)

    def _id(self, run: CompletedRun, *parts: str) -> str:
        digest = sha256(repr((run.report, *parts)).encode()).hexdigest()[:32]
        return f"{self._workspace}/{run.id}/{digest}"

    async def _read_scores(self, id: str, subject: RunTask) -> TaskScores:
        report = await (await Results.open(self._blobs, subject.run.report)).report()
        plan = await storage.read(self._blobs, subject.run.plan, Plan)
        return _scores_in(id, plan, report, subject.task)

    async def _test(self, id: str, step: Succession) -> TaskChanges:
        new, old = [await Results.open(self._blobs, r.report) for r in (step.run, step.previous)]
        async with (
            stored_task(new, await new.report(), step.task) as mine,
            stored_task(old, await old.report(), step.task) as theirs,
        ):
            assert mine and theirs, "both runs have the task"
            return await asyncio.to_thread(_changes_in, id, TaskPair(mine, theirs))


async def _kept(
    collection: Collection[MemoT],
    subjects: dict[str, SubjectT],
    wanted: Iterable[str],
    work_out: Callable[[str, SubjectT], Awaitable[MemoT]],
) -> list[MemoT | None]:
    ids, found = list(subjects), dict[str, MemoT]()
    for start in range(0, len(ids), _KEYS_IN_A_READ):
        memos = await collection.get_many(ids[start : start + _KEYS_IN_A_READ])
        found |= {memo.id: memo for memo in memos}
    missing = iter([id for id in ids if id not in found])

    async def fill_in() -> None:
        for id in missing:
            with suppress(NotFoundError):
                found[id] = await work_out(id, subjects[id])
                await collection.add(found[id])

    await asyncio.gather(*(fill_in() for _ in range(_AT_ONCE)))
    return [found.get(id) for id in wanted]


def _scores_in(id: str, plan: Plan, report: Report, name: str) -> TaskScores:
    [task] = (each for each in report.tasks if each.name == name)
    [planned] = (each for each in plan.tasks if each.name == name)
    results = report.results_of(name)
    models = {each.model: ModelScores(errors=each.errors, figures=_all(each)) for each in results}
    usage_infos = {figure: each.info for figure, each in USAGE_FIGURES.items()}
    given = dict.fromkeys(figure for each in models.values() for figure in each.figures)
    infos = {f: task.figures.get(f) or usage_infos.get(f) or _PASS_AT_K for f in given}
    return TaskScores(
        id=id,
        version=report.setup.version if report.setup else None,
        lead=task.figure,
        infos=infos,
        scoring={figure: scoring_of(plan, planned, task.columns, figure) for figure in given},
        models=models,
    )


def _all(result: Result) -> dict[str, Figure]:
    """Those that have a value. A total that leaves some replies out would look like a saving."""
    figures = {}
    if usage := result.usage:
        for name, each in USAGE_FIGURES.items():
            if not (each.is_total and (usage.unknown or usage.reused)):
                figures[name] = Figure(value=each.value_in(usage), n=result.samples)
    figures |= result.all_figures()
    return {name: figure for name, figure in figures.items() if figure.value is not None}


def _changes_in(id: str, pair: TaskPair) -> TaskChanges:
    changes: dict[str, dict[str, FigureChange]] = {}
    for model in (model for model in pair.a.run.models if model in pair.b.run.models):
        changes[model] = {}
        for figure in pair.a.task.figures:
            if contrast := pair.contrast(figure, (model, model)):
                gap = contrast.gap
                verdict = better_of(("better", "worse"), gap.value, gap.p, pair.direction(figure))
                changes[model][figure] = FigureChange(gap=gap, change=verdict)
    return TaskChanges(id=id, same_data=pair.has_the_same_data(), changes=changes)

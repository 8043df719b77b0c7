"""Two runs compared on the samples that both have."""

import asyncio
from collections.abc import Iterator
from itertools import product

from evalbus_reporter.sections.comparisons import corrected
from evalbus_reporter.series import difference
from evalbus_reporter.stored_series import StoredTask, stored_task
from evalbus_shared.contracts.report import (
    CompareRuns,
    Comparison,
    Report,
    RunComparison,
    TaskReport,
)
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results.reader import Results
from evalbus_shared.specs.base import suggest

# What fits in one reply.
_MOST_COMPARISONS = 2000


async def compare_runs(blobs: Blobs, request: CompareRuns) -> RunComparison:
    first, second = await Results.open(blobs, request.a), await Results.open(blobs, request.b)
    a, b = await first.report(), await second.report()
    pairs = _model_pairs(a, b, request)
    if len(pairs) * sum(len(task.figures) for task in a.tasks) > _MOST_COMPARISONS:
        raise InvalidInputError("these runs have too many models to compare at once; name one")
    reply = RunComparison(a=a.id, b=b.id, comparisons=[])
    for name in dict.fromkeys(task.name for task in [*a.tasks, *b.tasks]):
        async with stored_task(first, a, name) as mine, stored_task(second, b, name) as theirs:
            if mine is None or theirs is None:
                reply.notes.append(f"Task '{name}' is only in run {a.id if mine else b.id}.")
            else:
                reply.comparisons += await asyncio.to_thread(_compare, mine, theirs, pairs)
                reply.notes += _on_directions(mine.task, theirs.task)
                reply.notes += await asyncio.to_thread(_notes, mine, theirs)
    if not reply.comparisons:
        raise InvalidInputError(
            "these runs have no scored sample in common; "
            "they need a task of the same name, with the same data and figures"
        )
    return reply


def _model_pairs(a: Report, b: Report, request: CompareRuns) -> list[tuple[str, str]]:
    pairs = list(product(_models(a, request.a_model), _models(b, request.b_model)))
    return [(mine, theirs) for mine, theirs in pairs if mine == theirs] or pairs


def _models(run: Report, wanted: str | None) -> list[str]:
    if wanted is not None and wanted not in run.models:
        raise InvalidInputError(f"run {run.id} has no such model; {suggest(wanted, run.models)}")
    return run.models if wanted is None else [wanted]


def _compare(a: StoredTask, b: StoredTask, pairs: list[tuple[str, str]]) -> list[Comparison]:
    here, there = a.identity().shared_with(b.identity())
    sequential = a.task.stop is not None or b.task.stop is not None
    found = []
    for figure, own in a.task.figures.items():
        info = b.task.figures.get(figure, own) if own.assumed else own
        gaps = {}
        for first, second in pairs:
            mine, theirs = a.series(first, figure), b.series(second, figure)
            if mine and theirs and mine.totals.ndim == theirs.totals.ndim:
                gaps[first, second] = difference(mine.take(here), theirs.take(there), sequential)
        gaps = {pair: gap for pair, gap in gaps.items() if gap.n}
        found += corrected(a.task.name, figure, info, gaps, sides=(a.run.id, b.run.id))
    return found


def _on_directions(a: TaskReport, b: TaskReport) -> Iterator[str]:
    for figure in (name for name in a.figures if name in b.figures):
        mine, theirs = a.figures[figure], b.figures[figure]
        if mine.assumed and theirs.assumed:
            yield f"Higher was taken as better for {figure}, since its metric has no `better`."
        elif mine.better and theirs.better and mine.better != theirs.better:
            yield f"The runs disagree on `better` for {figure}; {mine.better} was taken as better."


def _notes(a: StoredTask, b: StoredTask) -> list[str]:
    mine, theirs = a.identity(), b.identity()
    if mine.data == theirs.data:
        return []
    shared = len(mine.shared_with(theirs)[0])
    data = [f"a sample of {t.dataset}" if t.sampled else t.dataset for t in (a.task, b.task)]
    return [
        f"Task '{a.task.name}' read {data[0]} in one run and {data[1]} in the other. "
        f"Only the {shared:,} samples with the same id, input and reference are compared."
    ]

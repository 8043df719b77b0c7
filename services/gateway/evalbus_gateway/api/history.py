"""One run against another, a figure over many runs, and the size of the next run."""

from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import Field

from evalbus_gateway import blinding
from evalbus_gateway.api.reports import report_key
from evalbus_gateway.api.runs import LabelFilter
from evalbus_gateway.api.shapes import MAX_PAGE, Paging, RunId
from evalbus_gateway.call import Call, Download
from evalbus_gateway.problems import blaming
from evalbus_gateway.routes import Routes
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.comparing import (
    Change,
    ChangedSample,
    ChangedSamples,
    ChangeOrder,
    CompareRuns,
    GetHistory,
    HistoryPoint,
    ListScoreChanges,
    RunComparison,
    RunPair,
    ScoreChange,
    ScoreChanges,
)
from evalbus_shared.domain.runs import AcceptRun, Run
from evalbus_shared.domain.sample_lines import Question, ScoredAnswer
from evalbus_shared.domain.sample_size import PlanSampleSize, SampleSize, SampleSizeSpec
from evalbus_shared.domain.specs.base import Name, Spec
from evalbus_shared.domain.specs.evals import FigureName
from evalbus_shared.views import exports
from evalbus_shared.views.reader import Results, SampleFinder
from evalbus_shared.views.search import Search

routes = Routes("Comparisons and history")

_MOST_PAGE_CHARACTERS = 8 * 2**20
_CHANGES_IN_A_REQUEST = 4000
_SAMPLES_IN_A_BLOCK = 20

LeadByDefault = Annotated[FigureName | None, Field(description="By default, each task's lead.")]


class CompareQuery(Spec):
    model: Name | None = Field(None, description="By default, models pair by name.")
    other_model: Name | None = None
    task: Name | None = Field(None, description="By default, tasks pair by name.")
    other_task: Name | None = None


class ChangesQuery(CompareQuery):
    figure: LeadByDefault = None
    only: Change | None = Field(None, description="In the first run.")
    search: str | None = Field(
        None, min_length=1, max_length=400, description="Text in the input or answer, in any case."
    )
    sort: ChangeOrder | None = Field(
        None, description="It rises, or with `-` falls. `change` is the first run's gain."
    )

    def finds(self, sample: ChangedSample) -> bool:
        answers = [*sample.answers, *sample.other_answers]
        return self.search is None or Search(self.search).finds(sample, answers)


class ChangesPageQuery(Paging, ChangesQuery): ...


class HistoryQuery(Paging, LabelFilter):
    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)
    figure: LeadByDefault = None
    task: Name | None = None
    model: Name | None = None
    name: Name | None = Field(None, description="The run's.")
    last: int | None = Field(None, ge=1, le=10**9, description="Only this many of the newest runs.")


@routes.get("/history", "viewer")
async def get_history(call: Call, query: HistoryQuery) -> Page[HistoryPoint]:
    """List a figure over the runs, oldest first, each tested against the completed run before."""
    request = GetHistory(
        **query.model_dump(exclude={"label"}),
        labels=query.labels(),
        hidden=await blinding.hidden_runs(call),
    )
    return await call.ask(request)


@routes.put("/runs/{id}/accept", "developer")
async def accept_run(call: Call, id: RunId) -> Run:
    """Let a run be the baseline that labels find, although its own gates failed."""
    return await blinding.ask_for_run(call, AcceptRun(run=id, accept=True))


@routes.delete("/runs/{id}/accept", "developer")
async def stop_accepting_run(call: Call, id: RunId) -> Run:
    """Take back the acceptance of a run as a baseline."""
    return await blinding.ask_for_run(call, AcceptRun(run=id, accept=False))


@routes.get("/runs/{id}/plan", "viewer")
async def plan_sample_size(call: Call, id: RunId, query: SampleSizeSpec) -> SampleSize:
    """Take a run as a pilot, and get the samples that would decide a difference, and their cost."""
    return await call.ask(PlanSampleSize(report=await report_key(call, id), wanted=query))


@routes.get("/runs/{id}/compare/{other}", "viewer")
async def compare_runs(call: Call, id: RunId, other: RunId, query: CompareQuery) -> RunComparison:
    """Compare two runs on the samples that both have."""
    return await call.ask(CompareRuns(**vars(await _pair(call, id, other, query))))


@routes.get("/runs/{id}/compare/{other}/samples", "viewer")
async def list_changed_samples(
    call: Call, id: RunId, other: RunId, query: ChangesPageQuery
) -> ChangedSamples:
    """List the samples that two runs score differently, with both answers."""
    limit = _CHANGES_IN_A_REQUEST if query.search else query.limit
    request = _request(await _pair(call, id, other, query), query, query.offset(), limit)
    changes = await call.ask(request)
    page, size = ChangedSamples(items=[], total=changes.total, causes=changes.causes), 0
    rank = request.start
    async for sample in _samples_from(call, request, changes):
        if query.finds(sample):
            if len(page.items) == query.limit:  # Only a further hit shows that a search has more.
                break
            page.items.append(sample)
        rank += 1
        size += len(sample.model_dump_json())
        is_full = len(page.items) == query.limit and not query.search
        if is_full or (page.items and size > _MOST_PAGE_CHARACTERS):
            break
    page.next = str(rank) if rank < changes.total else None
    return page


@routes.get("/runs/{id}/compare/{other}/samples.{format}", "viewer", *exports.MEDIA_TYPES.values())
async def export_changed_samples(
    call: Call, id: RunId, other: RunId, format: exports.ExportFormat, query: ChangesQuery
) -> Download:
    """Download all the samples that two runs score differently."""
    request = _request(await _pair(call, id, other, query), query, 0, _CHANGES_IN_A_REQUEST)
    chunks = exports.export_changes(_every_change(call, request, query), format)
    return Download(exports.MEDIA_TYPES[format], chunks, f"changes-{id}-{other}.{format}")


async def _pair(call: Call, id: str, other: str, query: CompareQuery) -> RunPair:
    a = await report_key(call, id)
    with blaming("other"):
        b = await report_key(call, other)
    models = {"a_model": query.model, "b_model": query.other_model}
    return RunPair(
        workspace=call.workspace, a=a, b=b, a_task=query.task, b_task=query.other_task, **models
    )


def _request(pair: RunPair, query: ChangesQuery, start: int, limit: int) -> ListScoreChanges:
    wanted = query.model_dump(include={"figure", "only", "sort"})
    return ListScoreChanges(**vars(pair), **wanted, start=start, limit=limit)


async def _finders(call: Call, pair: RunPair) -> list[SampleFinder]:
    return [await (await Results.open(call.backends.blobs, k)).finder() for k in (pair.a, pair.b)]


async def _samples_from(
    call: Call, request: ListScoreChanges, changes: ScoreChanges
) -> AsyncIterator[ChangedSample]:
    """Those of the request's reply, and then all that follow."""
    finders = await _finders(call, request)
    while True:
        for change in changes.items:
            yield await _with_answers(change, *finders)
        if changes.next is None:
            return
        changes = await call.ask(request.model_copy(update={"start": int(changes.next)}))


async def _every_change(
    call: Call, request: ListScoreChanges, query: ChangesQuery
) -> AsyncIterator[list[ChangedSample]]:
    """In short lists. The last may be empty."""
    block: list[ChangedSample] = []
    async for sample in _samples_from(call, request, await call.ask(request)):
        block += [sample] if query.finds(sample) else []
        if len(block) == _SAMPLES_IN_A_BLOCK:
            yield block
            block = []
    yield block


async def _with_answers(change: ScoreChange, a: SampleFinder, b: SampleFinder) -> ChangedSample:
    mine = await a.find(change.task, change.position)
    theirs = await b.find(change.other_task, change.other_position)
    answers = [each for each in mine.answers if each.model == change.model]
    others = [each for each in theirs.answers if each.model == change.other_model]
    is_higher = change.score > change.other_score
    return ChangedSample(
        **mine.model_dump(include=set(Question.model_fields)) | vars(change),
        answer=_most_telling(answers, change.figure, highest=is_higher),
        other_answer=_most_telling(others, change.figure, highest=not is_higher),
        answers=answers,
        other_answers=others,
    )


def _most_telling(repeats: list[ScoredAnswer], figure: str, highest: bool) -> str | None:
    """The first repeats of two runs may agree, although the sample changed."""
    scored = [each for each in repeats if figure in each.flat_scores()]
    choose = max if highest else min
    return choose(scored, key=lambda each: each.flat_scores()[figure], default=repeats[0]).answer

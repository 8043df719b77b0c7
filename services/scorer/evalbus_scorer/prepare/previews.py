"""A prompt on one real row, and the dry run. Nothing here stores anything or calls a model."""

import asyncio
from collections.abc import Iterator

from pydantic import JsonValue
from yarl import URL

from evalbus_scorer.datasets.columns import USUAL_COLUMNS
from evalbus_scorer.prepare.estimates import (
    Tally,
    assumptions_for,
    estimates_of,
    tally_samples,
    total_of,
)
from evalbus_scorer.prepare.fields import (
    cell_at,
    choose_places,
    make_sample,
    take_last_reply,
    take_turns_and_tools,
)
from evalbus_scorer.prepare.findings import Findings
from evalbus_scorer.prepare.pages import pages_of
from evalbus_scorer.prepare.task_samples import TaskSamples
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.previews import (
    DryRun,
    Estimate,
    ModelEstimate,
    PreviewPrompt,
    PreviewSample,
    PromptPreview,
    RequestPreview,
    TaskPreview,
)
from evalbus_shared.domain.quotas import MonthlySpending
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.text import prompting
from evalbus_shared.domain.text.images import images_listed_in
from evalbus_shared.domain.text.jsonpaths import compile_path, is_path
from evalbus_shared.platform.ports.blobs import Blobs

# A dry run is for a person to read.
_LONGEST_TEXT_SHOWN = 10_000
_LONGEST_IMAGE_SHOWN = 200
_MAX_REQUESTS_BYTES = 300_000


async def sample_at(blobs: Blobs, request: PreviewSample | PreviewPrompt) -> Sample:
    rows = sum(file.rows for file in request.files)
    if not 0 <= request.row < rows:
        raise InvalidInputError(say("row.no_such_row", rows=rows), "row")
    for name, place in request.fields.model_dump(exclude_none=True).items():
        if is_path(place):
            compile_path(place, f"fields.{name}")
    page = await anext(pages_of(blobs, request.files, limit=request.row + 1, first=request.row))
    _, row = (await asyncio.to_thread(page.rows))[-1]
    places = choose_places(request.fields, page.file.columns, USUAL_COLUMNS["reference"])
    sample = make_sample(request.row, page.serial_of(request.row, row), row.cells, places)
    take_last_reply(sample, as_reference="reference" not in places, needs_reference=False)
    take_turns_and_tools(sample, places)
    listed = images_listed_in(cell_at(row.cells, places.get("images")))
    sample.images = [image[:_LONGEST_IMAGE_SHOWN] for image in listed]
    return sample


async def preview_prompt(blobs: Blobs, request: PreviewPrompt) -> PromptPreview:
    await asyncio.to_thread(prompting.check_prompt, request.prompt, "prompt")
    sample = await sample_at(blobs, request)
    return PromptPreview(
        messages=await asyncio.to_thread(prompting.render_messages, request.prompt, sample),
        variables=sorted(prompting.variables(sample)),
        rows=sum(file.rows for file in request.files),
    )


async def dry_run(blobs: Blobs, plan: Plan, month: MonthlySpending | None = None) -> DryRun:
    tasks: list[TaskPreview] = []
    requests: list[RequestPreview] = []
    estimates: list[ModelEstimate] = []
    found: dict[str, Findings] = {}
    for number, task in enumerate(plan.tasks):
        samples = TaskSamples(blobs, plan, task)
        try:
            tally, first = await _go_through(samples)
        except InvalidInputError as error:
            field = error.field or f"tasks[{number}]"
            is_a_benchmarks = plan.benchmark and field.startswith("tasks[")
            raise InvalidInputError(
                error.detail, "benchmark" if is_a_benchmarks else field
            ) from None
        found[task.name] = samples.findings
        tasks.append(
            TaskPreview(
                name=task.name,
                samples=samples.made,
                columns=samples.findings.chosen_columns,
                notes=[*task.all_notes(), *samples.notes],
            )
        )
        estimates += estimates_of(plan, task, tally, samples.made)
        if first:
            requests += await asyncio.to_thread(list, _requests(plan, task, first))
    _check_categories(plan, found)
    assumptions, total = assumptions_for(plan, estimates), total_of(estimates)
    return DryRun(
        tasks=tasks,
        requests=list(_as_many_as_fit(requests)),
        estimates=estimates,
        total=total,
        notes=[*plan.notes, *_on_budget(plan, total), *_on_the_month(month, total), *assumptions],
        assumptions=assumptions,
    )


async def check_rows(blobs: Blobs, tasks: list[PlannedTask], limit: int | None = None) -> None:
    plan = Plan(workspace="", run="", name="", models=[], tasks=tasks, limit=limit, published=True)
    for number, task in enumerate(tasks):
        samples = TaskSamples(blobs, plan, task)
        try:
            async for _ in samples.batches():
                pass
        except InvalidInputError as error:
            raise InvalidInputError(error.detail, error.field or f"tasks[{number}]") from None
        if samples.findings.failed == samples.made:
            raise InvalidInputError(say("row.adapt_row_always_fails"), f"tasks[{number}].adapter")


def _check_categories(plan: Plan, found: dict[str, Findings]) -> None:
    """A gate on a category that no sample has could never pass."""
    for number, gate in enumerate(plan.gates):
        own = [findings for task, findings in found.items() if gate.task in (None, task)]
        if gate.category is not None and not any(each.may_have(gate.category) for each in own):
            hint = suggest(gate.category, sorted({name for e in own for name in e.categories}))
            problem = say("gate.no_category", category=gate.category, hint=hint)
            raise InvalidInputError(problem, f"gates[{number}].category")


def _on_budget(plan: Plan, total: Estimate) -> Iterator[str]:
    budget, tokens = plan.budget, total.input_tokens + total.output_tokens
    if budget and budget.calls and total.calls > budget.calls:
        yield say("progress.past_calls", needed=total.calls, cap=budget.calls)
    if budget and budget.tokens and tokens > budget.tokens:
        yield say("progress.past_tokens", needed=tokens, cap=budget.tokens)
    if budget and budget.cost and total.cost and total.cost > budget.cost:
        yield say("progress.past_cost", needed=total.cost, cap=budget.cost)


def _on_the_month(month: MonthlySpending | None, total: Estimate) -> Iterator[str]:
    if month is None:
        return
    allowed, spent, tokens = month.allowed, month.total, total.input_tokens + total.output_tokens
    if allowed.calls and total.calls > (calls := max(allowed.calls - spent.calls, 0)):
        yield say("estimate.past_monthly_calls", needed=total.calls, left=calls)
    if allowed.tokens and tokens > (left := max(allowed.tokens - spent.tokens, 0)):
        yield say("estimate.past_monthly_tokens", needed=tokens, left=left)
    if allowed.cost and (total.cost or 0) > (cost := max(allowed.cost - (spent.cost or 0), 0)):
        yield say("estimate.past_monthly_cost", needed=total.cost, left=cost)


async def _go_through(samples: TaskSamples) -> tuple[Tally, Sample | None]:
    tally = Tally()
    first: Sample | None = None
    async for batch in samples.batches():
        if first is None:
            first = await asyncio.to_thread(_first_to_be_sent, batch)
        tally = await samples.compute(tally_samples, samples.plan, samples.task, tally, batch)
    return tally, first


def _first_to_be_sent(batch: list[bytes]) -> Sample | None:
    samples = map(Sample.decode, batch)
    return next((sample for sample in samples if sample.error is None), None)


def _requests(plan: Plan, task: PlannedTask, sample: Sample) -> Iterator[RequestPreview]:
    for model in plan.models:
        if model.prompted and (endpoint := task.endpoint_of(model)):
            protocol = protocol_for(endpoint)
            request = prompting.Prompter.of(plan, model, task).first_request(sample, repeat=0)
            yield RequestPreview(
                task=task.name,
                model=model.name,
                sample=sample.id,
                url=str(protocol.url(URL(endpoint.url))),
                body=_shortened(protocol.encode(request)),
            )


def _shortened(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    if isinstance(value, str) and len(value) > _LONGEST_TEXT_SHOWN:
        return f"{value[:_LONGEST_TEXT_SHOWN]}… ({len(value):,} characters in all)"
    return value


def _as_many_as_fit(requests: list[RequestPreview]) -> Iterator[RequestPreview]:
    room = _MAX_REQUESTS_BYTES
    for request in requests:
        room -= len(request.model_dump_json().encode())
        if room < 0:
            return
        yield request

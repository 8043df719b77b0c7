"""What users register, with its tests, previews and dependants; and what is built in."""

from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from evalbus_gateway.api import datasets, monitors
from evalbus_gateway.api.datasets import visible_files
from evalbus_gateway.api.entries import EntryRoutes
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.call import Call
from evalbus_gateway.preset_tasks import with_presets_registered
from evalbus_gateway.problems import blaming
from evalbus_gateway.routes import INSTALLATION, Routes
from evalbus_shared import presets
from evalbus_shared.domain.api import PromptPreviewSpec, RowChoice, RubricPreviewSpec
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.calling import CheckConnection, ConnectionResult
from evalbus_shared.domain.catalogue import (
    ADAPTERS,
    BENCHMARKS,
    KINDS,
    MODELS,
    PROMPTS,
    RUBRICS,
    Benchmark,
    Dependant,
    GetModelEndpoint,
    ListDependants,
    ListPinnedTasks,
    NeededKind,
    PinnedTask,
    PublishBenchmark,
)
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.leaderboards import GetLeaderboard, LeaderboardRow
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import CAPTURED
from evalbus_shared.domain.plan import Adapter, Prompt
from evalbus_shared.domain.previews import PreviewPrompt, PreviewSample, PromptPreview
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scoring import (
    ListMetrics,
    ListPresetRubrics,
    MetricInfo,
    PreviewJudgePrompt,
)
from evalbus_shared.domain.specs.base import Name, Spec, mistake
from evalbus_shared.domain.specs.judging import Language, RubricSpec
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.specs.tasks import BenchmarkSpec
from evalbus_shared.domain.text.grading import variables_in


async def _register_presets(call: Call, spec: BenchmarkSpec) -> None:
    spec.tasks = await with_presets_registered(call, spec.tasks)


models = EntryRoutes(MODELS)
prompts = EntryRoutes(PROMPTS)
rubrics = EntryRoutes(RUBRICS)
benchmarks = EntryRoutes(BENCHMARKS, prepare=_register_presets)
dependants = Routes("Dependants")
built_in = Routes("Built in", INSTALLATION)

_WITH_MORE_ROUTES: list[EntryRoutes[Any, Any]] = [
    models,
    datasets.entries,
    prompts,
    rubrics,
    benchmarks,
    monitors.entries,
]
_BY_KIND = {each.kind: each for each in _WITH_MORE_ROUTES}
ENTRY_ROUTES = {kind: _BY_KIND.get(kind) or EntryRoutes(kind) for kind in KINDS}


class ConnectionTestSpec(RowChoice):
    dataset: Name | None = Field(None, description="Without one, a plain question is asked.")

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.dataset is None and self.model_dump(exclude_defaults=True):
            raise mistake("dataset", say("library.row_needs_a_dataset"))
        if self.fields.images:
            raise mistake("fields.images", say("library.test_without_images"))
        return self


@models.routes.post("/models/{name}/test", "developer")
async def test_model(call: Call, name: Name, body: ConnectionTestSpec) -> ConnectionResult:
    """Make one real call, and give its answer and latency, or the cause of its failure.

    The reply goes through the model's adapter. With a `dataset`, the call is made of one of its
    rows and the model's own prompt.
    """
    check = CheckConnection(endpoint=await call.ask(GetModelEndpoint(name=name)))
    model = await models.get(call, name)
    with blaming("prompt"):
        templates = await templates_of(call, model.prompt) if model.prompt else Prompt()
    with blaming("adapter"):
        check.adapter = await _source_of(call, model.adapter) if model.adapter else None
    if body.dataset is not None:
        check.sample, check.templates = await _row_as_sample(call, body.dataset, body), templates
    return await call.ask(check)


async def _source_of(call: Call, adapter: AdapterSpec) -> Adapter:
    name = adapter.name or "adapter"
    source = adapter.source or (await ENTRY_ROUTES[ADAPTERS].get(call, name)).source
    return Adapter(name=name, source=source)


@prompts.routes.post("/prompts/preview", "viewer", changes=False)
async def preview_prompt(call: Call, body: PromptPreviewSpec) -> PromptPreview:
    """Show the messages that a prompt makes of one row of a dataset."""
    with blaming("prompt.name"):
        prompt = await templates_of(call, body.prompt)
    with blaming("dataset"):
        files = await visible_files(call, body.dataset, body.version)
    return await call.ask(
        PreviewPrompt(prompt=prompt, files=files, row=body.row, fields=body.fields)
    )


async def _row_as_sample(call: Call, dataset: str, choice: RowChoice) -> Sample:
    with blaming("dataset"):
        files = await visible_files(call, dataset, choice.version)
    return await call.ask(PreviewSample(files=files, row=choice.row, fields=choice.fields))


async def templates_of(call: Call, choice: str | PromptSpec) -> Prompt:
    if isinstance(choice, str):
        return Prompt(user=choice)
    if choice.is_reference and choice.name:
        choice = await prompts.get(call, choice.name)
    return Prompt(system=choice.system, user=choice.user)


@rubrics.routes.post("/rubrics/preview", "viewer", changes=False)
async def preview_rubric(call: Call, body: RubricPreviewSpec) -> Page[ChatMessage]:
    """Show the exact messages that the judge would get."""
    rubric = await _wording(call, body.rubric) if body.rubric else RubricSpec()
    preview = PreviewJudgePrompt(
        rubric=rubric,
        sample=await _sample(call, body, rubric),
        answer=body.answer,
        other_answer=body.other_answer,
        mode=body.mode,
        language=body.language,
        grading=body.alone(),
    )
    return Page(items=await call.ask(preview))


async def _wording(call: Call, choice: str | RubricSpec) -> RubricSpec:
    """A name that is not registered is left to the judge, who knows the presets."""
    rubric = RubricSpec(name=choice) if isinstance(choice, str) else choice
    if rubric == RubricSpec(name=rubric.name):
        with suppress(NotFoundError):
            return await rubrics.get(call, rubric.name)
    return rubric


async def _sample(call: Call, body: RubricPreviewSpec, rubric: RubricSpec) -> Sample:
    if body.dataset is not None:
        return await _row_as_sample(call, body.dataset, body)
    sample = Sample(position=0, id="example", input="[question]", reference="[reference]")
    columns = [*rubric.context, *body.context, *sorted(variables_in(body) - {"row", CAPTURED})]
    sample.row = {column: f"[{column}]" for column in columns}
    return sample


@benchmarks.routes.post("/benchmarks/{name}/publish", "developer", revised=BenchmarkSpec)
async def publish_benchmark(call: Call, name: Name) -> Benchmark:
    """Freeze a benchmark for good, and open its leaderboard."""
    return await call.ask(PublishBenchmark(name=name, revision=call.revision))


@benchmarks.routes.get("/benchmarks/{name}/pinned", "viewer")
async def list_pinned_tasks(call: Call, name: Name, query: Paging) -> Page[PinnedTask]:
    """List the data, prompts, adapters, judges and rubrics that publishing pinned."""
    return await call.ask(ListPinnedTasks(name=name, start=query.offset(), limit=query.limit))


@benchmarks.routes.get("/benchmarks/{name}/leaderboard", "viewer")
async def get_leaderboard(call: Call, name: Name, query: Paging) -> Page[LeaderboardRow]:
    """Rank the models. Those that the data cannot tell apart share a rank."""
    return await call.ask(GetLeaderboard(benchmark=name, start=query.offset(), limit=query.limit))


@dependants.get("/dependants/{kind}/{name}", "developer")
async def list_dependants(call: Call, kind: NeededKind, name: Name) -> Page[Dependant]:
    """List what would suffer if a thing were deleted. Of many alike, only the first 20."""
    return Page(items=await call.ask(ListDependants(kind=kind, name=name)))


class LanguageQuery(Spec):
    language: Language = "en"


@built_in.get("/metrics", "viewer")
async def list_metrics(call: Call) -> Page[MetricInfo]:
    """List the metrics, with their figures and options."""
    return Page(items=await call.ask(ListMetrics()))


@built_in.get("/presets", "viewer")
async def list_presets(call: Call) -> Page[presets.PresetInfo]:
    """List the public benchmarks that a task can name as its `preset`."""
    return Page(items=presets.describe())


@built_in.get("/rubric-presets", "viewer")
async def list_rubric_presets(call: Call, query: LanguageQuery) -> Page[RubricSpec]:
    """List the preset rubrics."""
    return Page(items=await call.ask(ListPresetRubrics(language=query.language)))

"""What users register in a workspace, and what the registry can be asked about it."""

from datetime import datetime
from operator import not_
from typing import Annotated, ClassVar, Literal

from pydantic import Field, GetPydanticSchema, JsonValue
from pydantic_core.core_schema import literal_schema

from evalbus_shared.domain.base import HasMessages, Message, Page, Paged, Text, WorkspaceRequest
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.kinds import AnyKind, Kind
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.monitors import Monitor
from evalbus_shared.domain.plan import Adapter, Plan, Prompt
from evalbus_shared.domain.specs.datasets import DatasetSpec
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.judging import GradingSpec, RubricSpec
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.monitors import MonitorSpec
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.specs.references import references_in
from evalbus_shared.domain.specs.tasks import BenchmarkSpec
from evalbus_shared.domain.traces import TraceStatus

MOST_FILES = 500


class FileSummary(HasMessages):
    name: str
    sha256: str
    size: int
    rows: int
    columns: list[str]
    encoding: str | None = Field(None, description="Null unless the file is text.")
    headerless: bool = Field(False, description="Whether the upload named its `columns`.")
    notes: list[Text] = Field([], description="What was guessed in reading it.")


class DatasetVersion(Message):
    version: int
    files: list[FileSummary]
    rows: int
    created_at: datetime


class Dataset(HasMessages):
    """`version`, `files` and `rows` are those of the latest version, if it has one."""

    name: str
    description: str = ""
    notes: list[Text] = []
    days: int | None = Field(None, exclude_if=not_, description="Only if it holds traces.")
    version: int = 0
    files: list[FileSummary] = []
    rows: int = 0
    traces: TraceStatus | None = Field(None, exclude_if=not_, description="Once spans were sent.")
    warnings: list[Text] = Field(
        [], exclude_if=not_, description="About the upload or the change that made the version."
    )


class SavedModel(ModelSpec):
    benchmarks_on_earlier_url: list[str] = Field(
        [],
        exclude_if=lambda names: not names,
        description="Published ones that still call an earlier URL, with the key it had then.",
    )


class Benchmark(BenchmarkSpec):
    status: Literal["draft", "published"] = "draft"
    published_at: datetime | None = None


def _check_prompt(spec: PromptSpec) -> None:
    if spec.is_reference:
        raise InvalidInputError(say("catalogue.empty_prompt"), "user")


def _check_rubric(spec: RubricSpec) -> None:
    if not spec.criteria:
        raise InvalidInputError(say("catalogue.no_criteria"), "criteria")


def _check_adapter(spec: AdapterSpec) -> None:
    if spec.source is None:
        raise InvalidInputError(say("catalogue.no_source"), "source")


MODELS = Kind(
    "model",
    ModelSpec,
    ModelSpec,
    updated=SavedModel,
    columns=("kind", "protocol", "url"),
    uses=references_in,
    summaries={
        "create": "Register a model. Its secrets read as `***` from then on.",
        "update": "Change a model. `***` keeps a secret, unless the URL changes.",
    },
)
DATASETS = Kind(
    "dataset",
    DatasetSpec,
    Dataset,
    columns=("version", "rows", "description"),
    summaries={
        "create": "Register a dataset that has no files yet.",
        "update": "Change a dataset's description, or the `days` for which it keeps traces.",
    },
)
PROMPTS = Kind("prompt", PromptSpec, PromptSpec, check=_check_prompt)
RUBRICS = Kind("rubric", RubricSpec, RubricSpec, check=_check_rubric)
ADAPTERS = Kind(
    "adapter",
    AdapterSpec,
    AdapterSpec,
    check=_check_adapter,
    summaries={"create": "Register an adapter, from its `name` and `source`."},
)
BENCHMARKS = Kind(
    "benchmark",
    BenchmarkSpec,
    Benchmark,
    columns=("status", "description"),
    summaries={
        "create": "Register a benchmark, as a draft.",
        "update": "Change a draft. A published benchmark cannot change.",
    },
)
MONITORS = Kind(
    "monitor",
    MonitorSpec,
    Monitor,
    columns=("state", "dataset", "every", "description"),
    uses=lambda spec: references_in(spec.as_task()),
    summaries={
        "get": "Get a monitor, with its levels and open alerts under `status`.",
        "update": "Change a monitor. Other scoring or other rows start a new level.",
        "delete": "Delete a monitor, with its windows and the runs that nobody has kept.",
    },
)

# The kinds that the registry's catalogue stores. docs/architecture.md says how to add one.
KINDS: list[AnyKind] = [MODELS, DATASETS, PROMPTS, RUBRICS, ADAPTERS, BENCHMARKS, MONITORS]


def _noun_or(*others: str) -> GetPydanticSchema:
    return GetPydanticSchema(lambda *_: literal_schema([*(kind.noun for kind in KINDS), *others]))


NeededKind = Annotated[str, _noun_or("run", "member", "group")]


class Dependant(Message):
    """Something that would suffer if a thing went or changed."""

    kind: Annotated[str, _noun_or("draft", "run", "review")] = Field(
        description="A `draft` is a benchmark that is not published."
    )
    name: str = Field(description="For a run or a review, the run's id.")
    title: str = Field("", description="The run's name.")
    blocks: bool = Field(False, description="Whether the thing cannot be deleted because of it.")


class ListDependants(WorkspaceRequest[list[Dependant]]):
    """Of a kind that has many, only the first few."""

    kind: NeededKind
    name: str


class PublishBenchmark(WorkspaceRequest[Benchmark]):
    timeout: ClassVar[float] = 1830

    name: str
    revision: str | None = Field(None, description="It is refused if this is old.")


class GetModelEndpoint(WorkspaceRequest[Endpoint]):
    """For the connection test. Bad input for an offline model."""

    name: str


class AddDatasetFiles(WorkspaceRequest[Dataset]):
    """Makes a new version, and the dataset if it is new. A file of the same name is replaced."""

    name: str
    files: list[DatasetFile]
    is_new: bool = Field(False, description="A conflict if the dataset exists.")


class RemoveDatasetFile(WorkspaceRequest[Dataset]):
    name: str
    file: str


class ListDatasetVersions(Paged, WorkspaceRequest[Page[DatasetVersion]]):
    """Newest first."""

    name: str


class GetDatasetFiles(WorkspaceRequest[list[DatasetFile]]):
    name: str
    version: int | None = Field(None, description="By default, the latest.")


class DraftPlan(WorkspaceRequest[Plan]):
    """The plan that a run of this spec would get, for a dry run. Nothing is stored."""

    timeout: ClassVar[float] = 60

    spec: EvalSpec
    lists_tools: bool = Field(False, description="Ask each MCP server whether it has those named.")


class PinnedModel(Message):
    name: str
    protocol: str
    url: str = Field(description="A password or a query in it reads as `***`.")
    model: str
    params: dict[str, JsonValue]
    body: JsonValue = None


class PinnedJudge(Message):
    """It has `grading`, or a rubric for each language that the data may be in."""

    label: str
    model: PinnedModel
    rubrics: dict[str, RubricSpec]
    grading: GradingSpec | None


class PinnedTask(Message):
    """What the task's names stood for on the day of publishing."""

    name: str
    dataset: str = Field(description="NAME@VERSION")
    files: list[str]
    examples: str | None = Field(description="Their dataset, as NAME@VERSION.")
    prompt: Prompt
    adapters: list[Adapter] = Field(description="Of its rows, its metrics and its mocked tools.")
    judges: list[PinnedJudge]
    user: PinnedModel | None
    functions: list[str] = Field([], description="Each as NAME@VERSION.")


class ListPinnedTasks(WorkspaceRequest[Page[PinnedTask]]):
    """A conflict for a draft."""

    name: str
    start: int = 0
    limit: int = 50

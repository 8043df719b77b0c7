"""What users register in a workspace, and what the registry can be asked about it."""

from datetime import datetime
from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from evalbus_shared.contracts.base import (
    Message,
    Page,
    Paged,
    Request,
    Text,
    Worded,
    WorkspaceRequest,
)
from evalbus_shared.contracts.datasets import DatasetFile
from evalbus_shared.contracts.plan import Endpoint, Plan
from evalbus_shared.specs.datasets import DatasetSpec
from evalbus_shared.specs.evals import EvalSpec
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.specs.tasks import BenchmarkSpec

MOST_FILES = 500

EntryT = TypeVar("EntryT")
SpecT = TypeVar("SpecT")


class FileSummary(Worded):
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


class Dataset(Message):
    """`version`, `files` and `rows` are those of the latest version, if it has one."""

    name: str
    description: str = ""
    notes: list[str] = []
    version: int = 0
    files: list[FileSummary] = []
    rows: int = 0


class SavedModel(ModelSpec):
    benchmarks_on_earlier_url: list[str] = Field(
        [],
        exclude_if=lambda names: not names,
        description="Published ones that still call an earlier URL, with the key it had then.",
    )


class Benchmark(BenchmarkSpec):
    status: Literal["draft", "published"] = "draft"
    published_at: datetime | None = None


class SaveEntry(Request[EntryT], Generic[SpecT, EntryT]):
    """Creates, or with `replace` changes what exists. `***` for a secret keeps the stored one."""

    workspace: str
    spec: SpecT
    replace: bool = False
    revision: str | None = Field(None, description="It is refused if this is old.")


class GetEntry(Request[EntryT], Generic[EntryT]):
    """Secrets read as `***`."""

    workspace: str
    name: str


class ListEntries(Request[Page[EntryT]], Generic[EntryT]):
    """By name. A page may be shorter than `limit`, to stay within a message."""

    workspace: str
    cursor: str | None = None
    limit: int = 50


class DeleteEntry(Request[None]):
    """A conflict while a published benchmark or a run depends on it."""

    workspace: str
    kind: Literal["model", "prompt", "rubric", "adapter", "dataset", "benchmark"]
    name: str


class SaveModel(SaveEntry[ModelSpec, SavedModel]): ...


class GetModel(GetEntry[ModelSpec]): ...


class ListModels(ListEntries[ModelSpec]): ...


class SavePrompt(SaveEntry[PromptSpec, PromptSpec]): ...


class GetPrompt(GetEntry[PromptSpec]): ...


class ListPrompts(ListEntries[PromptSpec]): ...


class SaveRubric(SaveEntry[RubricSpec, RubricSpec]): ...


class GetRubric(GetEntry[RubricSpec]): ...


class ListRubrics(ListEntries[RubricSpec]): ...


class SaveAdapter(SaveEntry[AdapterSpec, AdapterSpec]): ...


class GetAdapter(GetEntry[AdapterSpec]): ...


class ListAdapters(ListEntries[AdapterSpec]): ...


class SaveDataset(SaveEntry[DatasetSpec, Dataset]): ...


class GetDataset(GetEntry[Dataset]): ...


class ListDatasets(ListEntries[Dataset]): ...


class SaveBenchmark(SaveEntry[BenchmarkSpec, Benchmark]): ...


class GetBenchmark(GetEntry[Benchmark]): ...


class ListBenchmarks(ListEntries[Benchmark]): ...


class PublishBenchmark(WorkspaceRequest[Benchmark]):
    timeout: ClassVar[float] = 1830

    name: str
    revision: str | None = Field(None, description="It is refused if this is old.")


class GetModelEndpoint(WorkspaceRequest[Endpoint]):
    """For the connection test. Bad input for an offline model."""

    name: str


class AddDatasetFile(WorkspaceRequest[Dataset]):
    """Makes a new version, and the dataset if it is new. A file of the same name is replaced."""

    name: str
    file: DatasetFile
    more: list[DatasetFile] = Field([], description="They join the same version.")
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

"""How each kind of registered thing is stored."""

from datetime import datetime
from typing import Any

from evalbus_registry.catalogue.credentials import Credentials
from evalbus_registry.catalogue.secrets import InlineParts, KeptModel
from evalbus_registry.catalogue.shelf import Entry, Shelf
from evalbus_registry.catalogue.versions import DatasetVersions
from evalbus_registry.outbox import WithOutbox
from evalbus_shared.contracts.base import Message
from evalbus_shared.contracts.catalogue import Benchmark
from evalbus_shared.contracts.plan import PlannedTask
from evalbus_shared.ports.backends import Backends
from evalbus_shared.specs.datasets import DatasetSpec
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.specs.tasks import BenchmarkSpec


class ModelEntry(Entry):
    model: KeptModel

    def as_spec(self) -> ModelSpec:
        return self.model.spec


class PromptEntry(Entry):
    spec: PromptSpec

    def as_spec(self) -> PromptSpec:
        return self.spec


class RubricEntry(Entry):
    spec: RubricSpec

    def as_spec(self) -> RubricSpec:
        return self.spec


class AdapterEntry(Entry):
    spec: AdapterSpec

    def as_spec(self) -> AdapterSpec:
        return self.spec


class DatasetEntry(Entry):
    description: str = ""
    notes: list[str] = []

    def as_spec(self) -> DatasetSpec:
        return DatasetSpec(name=self.name, description=self.description, notes=self.notes)


class Publication(Message):
    """What publishing pins for good."""

    tasks: list[PlannedTask]
    uses: list[str]
    published_at: datetime


class BenchmarkEntry(Entry, WithOutbox):
    """`spec` masks the secrets of what is `inline`, which is by task."""

    spec: BenchmarkSpec
    inline: dict[str, InlineParts] = {}
    publication: Publication | None = None

    def as_spec(self) -> BenchmarkSpec:
        return self.spec

    def inline_models(self) -> list[KeptModel]:
        return [model for parts in self.inline.values() for model in parts.models.values()]

    def tags(self) -> tuple[str, ...]:
        return (*super().tags(), *(self.publication.uses if self.publication else ()))

    def view(self) -> Benchmark:
        benchmark = Benchmark(**dict(self.spec))
        if self.publication:
            benchmark.status, benchmark.published_at = "published", self.publication.published_at
            for task, pinned in zip(benchmark.tasks, self.publication.tasks, strict=True):
                task.dataset = pinned.dataset
                if task.examples and task.examples.dataset and pinned.examples:
                    task.examples.dataset = pinned.examples.dataset
        return benchmark


class Catalogue:
    def __init__(self, backends: Backends) -> None:
        documents = backends.documents
        self.models = Shelf(documents, "model", ModelEntry)
        self.prompts = Shelf(documents, "prompt", PromptEntry)
        self.rubrics = Shelf(documents, "rubric", RubricEntry)
        self.adapters = Shelf(documents, "adapter", AdapterEntry)
        self.datasets = Shelf(documents, "dataset", DatasetEntry)
        self.benchmarks = Shelf(documents, "benchmark", BenchmarkEntry)
        self.versions = DatasetVersions(documents)
        self.credentials = Credentials(backends)

    def shelf(self, kind: str) -> Shelf[Any]:
        shelves: list[Shelf[Any]] = [self.models, self.prompts, self.rubrics, self.adapters]
        return next(s for s in [*shelves, self.datasets, self.benchmarks] if s.kind == kind)

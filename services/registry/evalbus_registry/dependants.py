"""Finds the models, benchmarks and runs that depend on a thing."""

from collections import defaultdict
from collections.abc import AsyncGenerator

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.references import references_in
from evalbus_registry.catalogue.shelf import use_tag
from evalbus_registry.runs.store import RunStore
from evalbus_shared.contracts.dependants import (
    Dependant,
    ListDependants,
    NeededKind,
)

_MOST_OF_A_KIND = 20
# Their credentials go with them, and a run that has ended needs those for a retry or a rescore.
_WITH_CREDENTIALS = ("model", "benchmark")


class Dependants:
    def __init__(self, catalogue: Catalogue, runs: RunStore) -> None:
        self._catalogue = catalogue
        self._runs = runs

    async def first_few(self, request: ListDependants) -> list[Dependant]:
        groups: defaultdict[tuple[str, bool], list[Dependant]] = defaultdict(list)
        async for each in self.of(request.workspace, request.kind, request.name):
            if len(group := groups[each.kind, each.blocks]) < _MOST_OF_A_KIND:
                group.append(each)
        return [each for group in groups.values() for each in group]

    async def of(
        self, workspace: str, kind: NeededKind, name: str
    ) -> AsyncGenerator[Dependant, None]:
        tag = use_tag(kind, name)
        async for benchmark in self._catalogue.benchmarks.all_in(workspace):
            is_named = (kind, name) in references_in(benchmark.spec)
            if benchmark.publication is None:
                if is_named:
                    yield Dependant(kind="draft", name=benchmark.name)
            elif tag in benchmark.publication.uses:
                yield Dependant(kind="benchmark", name=benchmark.name, blocks=True)
            elif is_named and kind == "member":  # Its reviewers are looked up for each run.
                yield Dependant(kind="benchmark", name=benchmark.name)
        async for entry in self._catalogue.models.all_in(workspace):
            if (kind, name) in references_in(entry.model.spec):
                yield Dependant(kind="model", name=entry.name)
        async for state in self._runs.tagged(workspace, tag):
            # A run that has ended holds its own copy of everything but its datasets.
            blocks = kind == "dataset" or not state.run.status.is_final
            if blocks or kind in _WITH_CREDENTIALS:
                yield Dependant(kind="run", name=state.run.id, title=state.run.name, blocks=blocks)

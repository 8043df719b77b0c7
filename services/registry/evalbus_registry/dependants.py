"""Finds the registered things, runs and reviews that depend on a thing."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator

from evalbus_registry.access.people import People
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.named_collection import noun, use_tag
from evalbus_registry.runs.reviews import RunReviews
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.catalogue import KINDS, MONITORS, Dependant, ListDependants
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.references import Reference, references_in
from evalbus_shared.platform.ports.backends import Backends

_MOST_OF_A_KIND = 20
# Their credentials go with them, and a run that has ended needs those for a retry or a rescore.
_WITH_CREDENTIALS = ("model", "benchmark")


class Dependants:
    def __init__(self, backends: Backends, catalogue: Catalogue, runs: RunStore) -> None:
        self._reviews = RunReviews(backends, runs)
        self._people = People(backends.documents)
        self._catalogue = catalogue
        self._runs = runs

    async def first_few(self, request: ListDependants) -> list[Dependant]:
        groups: defaultdict[tuple[str, bool], list[Dependant]] = defaultdict(list)
        async for each in self.of(request.workspace, request.kind, request.name):
            if len(group := groups[each.kind, each.blocks]) < _MOST_OF_A_KIND:
                group.append(each)
            elif each.kind == "run" and request.kind == "dataset":  # All the rest are like it.
                break
        found = [each for group in groups.values() for each in group]
        if request.kind == "member":
            found += await self._reviews.owed_by(request.workspace, [request.name])
        elif request.kind == "group":
            people = await self._people.reviewing_only_by(request.workspace, request.name)
            found += await self._reviews.owed_by(request.workspace, people)
        return found

    async def refuse_if_used(self, workspace: str, kind: str, name: str) -> None:
        async for user in self.of(workspace, kind, name):
            thing = {"kind": noun(kind), "name": name}
            if user.blocks and user.kind == "run":
                raise ConflictError(say("catalogue.used_by_a_run", run=user.name, **thing))
            if user.blocks and user.kind == "monitor":
                raise ConflictError(say("monitor.uses_it", monitor=user.name, **thing))
            if user.blocks:
                problem = say("catalogue.used_by_a_benchmark", benchmark=user.name, **thing)
                raise ConflictError(problem)

    async def of(self, workspace: str, kind: str, name: str) -> AsyncGenerator[Dependant, None]:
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
        async for each in self._naming(workspace, (kind, name)):
            yield each
        async for state in self._runs.tagged(workspace, tag):
            # A run that has ended holds its own copy of everything but its datasets.
            blocks = kind == "dataset" or not state.run.status.is_final
            if blocks or kind in _WITH_CREDENTIALS:
                yield Dependant(kind="run", name=state.run.id, title=state.run.name, blocks=blocks)

    async def _naming(self, workspace: str, thing: Reference) -> AsyncIterator[Dependant]:
        for kind in KINDS:
            if kind.uses:
                async for entry in self._catalogue.by_noun[kind.noun].all_in(workspace):
                    if thing in kind.uses(entry.as_spec()):
                        yield Dependant(kind=kind.noun, name=entry.name, blocks=kind is MONITORS)

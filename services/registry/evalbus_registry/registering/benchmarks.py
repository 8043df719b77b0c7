"""Answers requests about benchmarks: drafts that can change, and published ones that cannot."""

from collections.abc import Iterator
from uuid import uuid4

from evalbus_registry.catalogue.credentials import benchmark_task_scope, scope_of
from evalbus_registry.catalogue.entries import BenchmarkEntry, Catalogue, Publication
from evalbus_registry.catalogue.pinned import pinned_view
from evalbus_registry.catalogue.secrets import InlineParts
from evalbus_registry.outbox import Outbox
from evalbus_registry.planning.checks import check_baselines, check_tasks
from evalbus_registry.planning.conversations import SERVER_PART, USER_PART, keep_server
from evalbus_registry.planning.figures import check_figure
from evalbus_registry.planning.judges import part_of
from evalbus_registry.planning.parts import PartResolver
from evalbus_registry.planning.tasks import plan_tasks
from evalbus_shared.contracts.base import Page, now
from evalbus_shared.contracts.catalogue import (
    Benchmark,
    GetBenchmark,
    ListBenchmarks,
    PublishBenchmark,
    SaveBenchmark,
)
from evalbus_shared.contracts.events import BenchmarkNews, Event, event_source
from evalbus_shared.contracts.pinned import ListPinnedTasks, PinnedTask
from evalbus_shared.contracts.plan import PlannedTask
from evalbus_shared.contracts.previews import CheckRows
from evalbus_shared.errors import ConflictError
from evalbus_shared.messages import say
from evalbus_shared.ports.backends import Backends
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.specs.judging import inline_judges
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.tasks import BenchmarkSpec, TaskSpec, inline_models
from evalbus_shared.store.paging import fitting


class Benchmarks:
    def __init__(self, backends: Backends, catalogue: Catalogue, outbox: Outbox) -> None:
        self._backends = backends
        self._catalogue = catalogue
        self._shelf = catalogue.benchmarks
        self._outbox = outbox

    async def save(self, request: SaveBenchmark) -> Benchmark:
        workspace, name = request.workspace, request.spec.name
        previous = await self._shelf.previous(name, request)
        if previous and previous.publication:
            return await self._replace_keys(previous, request.spec)
        parts = PartResolver(self._backends, self._catalogue, workspace)
        draft = BenchmarkEntry(workspace=workspace, name=name, spec=request.spec)
        await _take_out_secrets(parts, draft, previous)
        await _plan(parts, draft)

        def replace_draft(stored: BenchmarkEntry) -> None:
            refuse_if_published(stored)
            stored.check_revision(request.revision)
            stored.spec, stored.inline = draft.spec, draft.inline

        async with self._catalogue.credentials.kept_if_saved(*parts.credentials):
            if previous:
                await self._shelf.update(workspace, name, replace_draft)
            else:
                await self._shelf.save(draft, request)
        return draft.view()

    async def _replace_keys(self, published: BenchmarkEntry, spec: BenchmarkSpec) -> Benchmark:
        """Its secrets are all that can change, so that one can be rotated or removed."""
        parts = PartResolver(self._backends, self._catalogue, published.workspace)
        given = BenchmarkEntry(workspace=published.workspace, name=published.name, spec=spec)
        await _take_out_secrets(parts, given, published)
        credentials = self._catalogue.credentials
        stored = [await credentials.get(new.reference) for new in parts.credentials]
        if stored == [new.credential for new in parts.credentials]:
            refuse_if_published(published)
        as_shown = published.model_copy(update={"spec": published.view()})
        if _pinned_part(given) not in (_pinned_part(published), _pinned_part(as_shown)):
            refuse_if_published(published)

        def show_keys(entry: BenchmarkEntry) -> None:
            for kept, new in zip(_inline_specs(entry), _inline_specs(given), strict=True):
                kept.api_key = new.api_key

        async with credentials.kept_if_saved(*parts.credentials):
            await self._shelf.update(published.workspace, published.name, show_keys)
        return (await self._shelf.get(published.workspace, published.name)).view()

    async def get(self, request: GetBenchmark) -> Benchmark:
        return (await self._shelf.get(request.workspace, request.name)).view()

    async def page(self, request: ListBenchmarks) -> Page[Benchmark]:
        return await self._shelf.views(request, BenchmarkEntry.view)

    async def pinned(self, request: ListPinnedTasks) -> Page[PinnedTask]:
        entry = await self._shelf.get(request.workspace, request.name)
        if entry.publication is None:
            raise ConflictError(say("catalogue.nothing_pinned", name=entry.name))
        tasks = entry.publication.tasks
        shown = fitting([pinned_view(task) for task in tasks[request.start :][: request.limit]])
        end = request.start + len(shown)
        return Page(items=shown, next=str(end) if end < len(tasks) else None)

    async def publish(self, request: PublishBenchmark) -> Benchmark:
        draft = await self._shelf.get(request.workspace, request.name)
        if draft.publication:
            return draft.view()
        draft.check_revision(request.revision)
        parts = PartResolver(self._backends, self._catalogue, request.workspace)
        tasks = await _plan(parts, draft)
        check_baselines(tasks, draft.spec.primary)
        await ask(self._backends.bus, CheckRows(tasks=tasks))

        def pin(stored: BenchmarkEntry) -> BenchmarkEntry:
            if stored.spec != draft.spec:
                raise ConflictError(say("catalogue.changed_while_published"))
            if stored.publication is None:
                uses = sorted(parts.uses)
                stored.publication = Publication(tasks=tasks, uses=uses, published_at=now())
                stored.outbox.append(_published_event(stored))
            return stored

        published = await self._shelf.update(request.workspace, request.name, pin)
        self._outbox.nudge()
        return published.view()


def refuse_if_published(entry: BenchmarkEntry) -> None:
    if entry.publication:
        raise ConflictError(say("catalogue.published", name=entry.name))


def _pinned_part(entry: BenchmarkEntry) -> object:
    """All but the values of its secrets, and whether a model has an `api_key`."""
    entry = entry.model_copy(deep=True)
    for model in _inline_specs(entry):
        model.api_key = None
    routing = [model.endpoint and model.endpoint.routing for model in entry.inline_models()]
    return entry.spec.model_dump(include=set(BenchmarkSpec.model_fields)), routing


def _inline_specs(entry: BenchmarkEntry) -> list[ModelSpec]:
    return [*inline_models(entry.spec.tasks), *(kept.spec for kept in entry.inline_models())]


async def _take_out_secrets(
    parts: PartResolver, draft: BenchmarkEntry, previous: BenchmarkEntry | None
) -> None:
    """Leaves each task's `params`, inline judge, user and tool server masked in the spec."""
    earlier = previous.inline if previous else {}
    for number, task in enumerate(draft.spec.tasks):
        scope = benchmark_task_scope(draft.workspace, draft.name, task.name)
        place, before = f"tasks[{number}]", earlier.get(task.name, InlineParts())
        own = draft.inline[task.name] = InlineParts()
        task.params, own.credential = await parts.task_params(
            task.params, scope, place, before.credential
        )
        for key, part, model in _inline_in(task):
            own.models[part] = await parts.inline_model(
                model, scope + part, f"{place}.{key}.", before.models.get(part)
            )
            for name, masked in own.models[part].spec:
                setattr(model, name, masked)
        if environment := task.environment:
            here, server = f"{place}.environment", before.models.get(SERVER_PART)
            if server := await keep_server(parts, environment, scope + SERVER_PART, here, server):
                own.models[SERVER_PART] = server
                environment.mcp, environment.headers = server.spec.url, server.spec.headers


def _inline_in(task: TaskSpec) -> Iterator[tuple[str, str, ModelSpec]]:
    """The models that it writes out, each with its place and its part."""
    for place, label, model in inline_judges(task.judge, task.judges):
        yield place, part_of(label, model), model
    if task.user and isinstance(task.user.model, ModelSpec):
        yield "user.model", USER_PART, task.user.model


async def _plan(parts: PartResolver, draft: BenchmarkEntry) -> list[PlannedTask]:
    scope = scope_of(draft.workspace, "benchmark", draft.name)
    tasks = await plan_tasks(parts, draft.spec.tasks, scope, draft.inline)
    check_tasks(tasks)
    if draft.spec.primary:
        for task in tasks:
            check_figure([task], draft.spec.primary, "primary")
    return tasks


def _published_event(entry: BenchmarkEntry) -> Event:
    return Event(
        id=uuid4().hex,
        source=event_source(entry.workspace),
        type="benchmark.published",
        subject=entry.name,
        data=BenchmarkNews(benchmark=entry.name),
    )

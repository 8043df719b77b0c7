"""Answers requests about benchmarks: drafts that can change, and published ones that cannot."""

from typing import Any
from uuid import uuid4

from evalbus_registry.catalogue.entries import BenchmarkEntry, Publication
from evalbus_registry.catalogue.handlers import Entries
from evalbus_shared.domain.base import Page, now
from evalbus_shared.domain.catalogue import (
    Benchmark,
    ListPinnedTasks,
    PinnedJudge,
    PinnedModel,
    PinnedTask,
    PublishBenchmark,
)
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.errors import ConflictError, InvalidInputError
from evalbus_shared.domain.events import BenchmarkNews, Event, event_source
from evalbus_shared.domain.kinds import DeleteEntry, SaveEntry
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import PlannedJudge, PlannedTask, PlannedUser
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import BenchmarkSpec, CalledMetricSpec, inline_models
from evalbus_shared.platform.security.masking import mask_url, shown_url
from evalbus_shared.platform.store.paging import fitting


class Benchmarks(Entries[BenchmarkEntry]):
    async def save(self, request: SaveEntry[Any, Any]) -> Benchmark:
        workspace, name = request.workspace, request.name
        previous = await self._stored.previous(name, request)
        if previous and previous.publication:
            return await self._replace_keys(previous, request.spec)
        planner = self._context.planner_in(workspace)
        draft = BenchmarkEntry(workspace=workspace, name=name, spec=request.spec)
        await planner.mask(draft, previous)
        await planner.tasks_of(draft, to_publish=False)

        def replace_draft(stored: BenchmarkEntry) -> None:
            _refuse_if_published(stored)
            stored.check_revision(request.revision)
            stored.spec, stored.inline = draft.spec, draft.inline

        async with self._catalogue.credentials.stored_if_saved(*planner.credentials):
            if previous:
                await self._stored.update(workspace, name, replace_draft)
            else:
                await self._stored.save(draft, request)
        return draft.view()

    async def _replace_keys(self, published: BenchmarkEntry, spec: BenchmarkSpec) -> Benchmark:
        """Its secrets are all that can change, so that one can be rotated or removed."""
        planner = self._context.planner_in(published.workspace)
        given = BenchmarkEntry(workspace=published.workspace, name=published.name, spec=spec)
        await planner.mask(given, published)
        credentials = self._catalogue.credentials
        stored = [await credentials.get(new.reference) for new in planner.credentials]
        if stored == [new.credential for new in planner.credentials]:
            _refuse_if_published(published)
        as_shown = published.model_copy(update={"spec": published.view()})
        if _pinned_part(given) not in (_pinned_part(published), _pinned_part(as_shown)):
            _refuse_if_published(published)

        def show_keys(entry: BenchmarkEntry) -> None:
            for masked, new in zip(_inline_specs(entry), _inline_specs(given), strict=True):
                masked.api_key, masked.auth = new.api_key, new.auth

        async with credentials.stored_if_saved(*planner.credentials):
            await self._stored.update(published.workspace, published.name, show_keys)
        return (await self._stored.get(published.workspace, published.name)).view()

    async def delete(self, request: DeleteEntry) -> None:
        _refuse_if_published(await self._stored.get(request.workspace, request.name))
        await super().delete(request)

    async def _shown(self, entry: BenchmarkEntry) -> Benchmark:
        return entry.view()

    async def pinned(self, request: ListPinnedTasks) -> Page[PinnedTask]:
        entry = await self._stored.get(request.workspace, request.name)
        if entry.publication is None:
            raise ConflictError(say("catalogue.nothing_pinned", name=entry.name))
        tasks = entry.publication.tasks
        wanted = tasks[request.start :][: request.limit]
        urls = await self._shown_urls(wanted)
        shown = fitting([_pinned_view(task, urls) for task in wanted])
        end = request.start + len(shown)
        return Page(items=shown, next=str(end) if end < len(tasks) else None)

    async def _shown_urls(self, tasks: list[PlannedTask]) -> dict[str, str]:
        """By credential, since that has the query's values which a run would send."""
        endpoints = {each.credential: each for task in tasks for each in task.endpoints()}
        urls = {}
        for reference, endpoint in endpoints.items():
            if endpoint.url and (credential := await self._catalogue.credentials.behind(endpoint)):
                urls[reference] = shown_url(credential.url)
        return urls

    async def publish(self, request: PublishBenchmark) -> Benchmark:
        draft = await self._stored.get(request.workspace, request.name)
        if draft.publication:
            return draft.view()
        draft.check_revision(request.revision)
        planner = self._context.planner_in(request.workspace)
        tasks = await planner.tasks_of(draft, to_publish=True)
        for number, task in enumerate(tasks):
            _refuse_traces(task.dataset, task.files, f"tasks[{number}].dataset")
            if examples := task.examples:
                _refuse_traces(examples.dataset, examples.files, f"tasks[{number}].examples")

        def pin(stored: BenchmarkEntry) -> BenchmarkEntry:
            if stored.spec != draft.spec:
                raise ConflictError(say("catalogue.changed_while_published"))
            if stored.publication is None:
                uses = sorted(planner.uses)
                stored.publication = Publication(tasks=tasks, uses=uses, published_at=now())
                stored.post(_published_event(stored))
            return stored

        published = await self._stored.update(request.workspace, request.name, pin)
        self._context.outbox.nudge(self._stored.collection, published)
        return published.view()


def _refuse_traces(dataset: str, files: list[DatasetFile], place: str) -> None:
    if any(file.is_traces for file in files):
        problem = say("intake.cannot_publish", name=dataset.partition("@")[0])
        raise InvalidInputError(problem, place)


def _refuse_if_published(entry: BenchmarkEntry) -> None:
    if entry.publication:
        raise ConflictError(say("catalogue.published", name=entry.name))


def _pinned_part(entry: BenchmarkEntry) -> object:
    """All but the values of its secrets, and a model's `api_key` or `auth`."""
    entry = entry.model_copy(deep=True)
    for model in _inline_specs(entry):
        model.api_key = model.auth = None
        model.url = model.url and mask_url(model.url)
    for task in entry.spec.tasks:  # The values of a query count through `routing`.
        for metric in task.metrics:
            if isinstance(metric, CalledMetricSpec) and metric.url:
                metric.url = mask_url(metric.url)
        if task.environment and task.environment.mcp:
            task.environment.mcp = mask_url(task.environment.mcp)
    routing = [model.endpoint and model.endpoint.routing for model in entry.inline_models()]
    return entry.spec.model_dump(include=set(BenchmarkSpec.model_fields)), routing


def _inline_specs(entry: BenchmarkEntry) -> list[ModelSpec]:
    return [*inline_models(entry.spec.tasks), *(masked.spec for masked in entry.inline_models())]


def _published_event(entry: BenchmarkEntry) -> Event:
    return Event(
        id=uuid4().hex,
        source=event_source(entry.workspace),
        type="benchmark.published",
        subject=entry.name,
        data=BenchmarkNews(benchmark=entry.name),
    )


def _pinned_view(task: PlannedTask, urls: dict[str, str]) -> PinnedTask:
    adapters = [task.adapter, *(metric.adapter for metric in task.metrics)]
    if task.environment:
        adapters.append(task.environment.adapter)
    return PinnedTask(
        name=task.name,
        dataset=task.dataset,
        files=[file.name for file in task.files],
        examples=task.examples.dataset if task.examples else None,
        prompt=task.prompt,
        adapters=[adapter for adapter in adapters if adapter],
        judges=[_pinned_judge(judge, urls) for judge in task.judges],
        user=_pinned_model(task.user, urls) if task.user else None,
        functions=[str(each.function) for each in task.endpoints() if each.function],
    )


def _pinned_judge(judge: PlannedJudge, urls: dict[str, str]) -> PinnedJudge:
    rubrics = {str(language): rubric for language, rubric in judge.rubrics.items()}
    return PinnedJudge(
        label=judge.label, model=_pinned_model(judge, urls), rubrics=rubrics, grading=judge.grading
    )


def _pinned_model(called: PlannedJudge | PlannedUser, urls: dict[str, str]) -> PinnedModel:
    shown = called.endpoint.model_dump(include=set(PinnedModel.model_fields))
    shown["url"] = urls.get(called.endpoint.credential, called.endpoint.url)
    return PinnedModel(name=called.name, **shown)

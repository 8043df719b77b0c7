"""Answers requests about models, prompts, rubrics and adapters."""

from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.entries import (
    AdapterEntry,
    Catalogue,
    ModelEntry,
    PromptEntry,
    RubricEntry,
)
from evalbus_registry.catalogue.revoking import without_secrets
from evalbus_registry.catalogue.shelf import use_tag
from evalbus_registry.planning.parts import PartResolver
from evalbus_shared.contracts import catalogue as requests
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.judging import CheckRubric
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.documents import Selection
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.prompts import AdapterSpec, PromptSpec


class Definitions:
    def __init__(self, backends: Backends, catalogue: Catalogue) -> None:
        self._backends = backends
        self._catalogue = catalogue

    async def save_model(self, request: requests.SaveModel) -> requests.SavedModel:
        workspace, spec, shelf = request.workspace, request.spec, self._catalogue.models
        previous = await shelf.previous(spec.name, request)
        parts = self._parts(workspace)
        scope = scope_of(workspace, "model", spec.name)
        model = await parts.inline_model(spec, scope, "", previous.model if previous else None)
        await parts.prompt(spec.prompt, "prompt")
        await parts.adapter(spec.adapter, "adapt_answer", "adapter")
        entry = ModelEntry(workspace=workspace, name=spec.name, model=model)
        async with self._catalogue.credentials.kept_if_saved(*parts.credentials):
            await shelf.save(entry, request)
        if model.endpoint is None:
            await self._catalogue.credentials.change_earlier(scope, without_secrets)
        behind = await self._on_earlier_url(entry)
        return requests.SavedModel(**dict(model.spec), benchmarks_on_earlier_url=behind)

    async def _on_earlier_url(self, entry: ModelEntry) -> list[str]:
        scope = scope_of(entry.workspace, "model", entry.name)
        present = entry.model.endpoint and entry.model.endpoint.credential
        using = Selection(f"{entry.workspace}/", use_tag("model", entry.name))
        names = []
        async for benchmark in self._catalogue.benchmarks.collection.scan(using):
            tasks = benchmark.publication.tasks if benchmark.publication else []
            references = {endpoint.credential for task in tasks for endpoint in task.endpoints()}
            if any(each.startswith(scope) and each != present for each in references):
                names.append(benchmark.name)
        return names

    async def get_model(self, request: requests.GetModel) -> ModelSpec:
        return (await self._catalogue.models.get(request.workspace, request.name)).model.spec

    async def list_models(self, request: requests.ListModels) -> Page[ModelSpec]:
        return await self._catalogue.models.views(request, lambda entry: entry.model.spec)

    async def get_endpoint(self, request: requests.GetModelEndpoint) -> Endpoint:
        entry = await self._catalogue.models.get(request.workspace, request.name)
        if entry.model.endpoint is None:
            raise InvalidInputError(say("catalogue.offline_has_no_connection"), "protocol")
        return entry.model.endpoint

    async def save_prompt(self, request: requests.SavePrompt) -> PromptSpec:
        name = _required_name(request.spec.name)
        if request.spec.is_reference:
            raise InvalidInputError(say("catalogue.empty_prompt"), "user")
        await self._parts(request.workspace).prompt(request.spec, "")
        entry = PromptEntry(workspace=request.workspace, name=name, spec=request.spec)
        await self._catalogue.prompts.save(entry, request)
        return request.spec

    async def get_prompt(self, request: requests.GetPrompt) -> PromptSpec:
        return (await self._catalogue.prompts.get(request.workspace, request.name)).spec

    async def list_prompts(self, request: requests.ListPrompts) -> Page[PromptSpec]:
        return await self._catalogue.prompts.views(request, lambda entry: entry.spec)

    async def save_rubric(self, request: requests.SaveRubric) -> RubricSpec:
        spec = request.spec
        if not spec.criteria:
            raise InvalidInputError(say("catalogue.no_criteria"), "criteria")
        await ask(self._backends.bus, CheckRubric(rubric=spec, place=""))
        entry = RubricEntry(workspace=request.workspace, name=spec.name, spec=spec)
        await self._catalogue.rubrics.save(entry, request)
        return spec

    async def get_rubric(self, request: requests.GetRubric) -> RubricSpec:
        return (await self._catalogue.rubrics.get(request.workspace, request.name)).spec

    async def list_rubrics(self, request: requests.ListRubrics) -> Page[RubricSpec]:
        return await self._catalogue.rubrics.views(request, lambda entry: entry.spec)

    async def save_adapter(self, request: requests.SaveAdapter) -> AdapterSpec:
        name = _required_name(request.spec.name)
        if request.spec.source is None:
            raise InvalidInputError(say("catalogue.no_source"), "source")
        await self._parts(request.workspace).adapter(request.spec, None, "source")
        entry = AdapterEntry(workspace=request.workspace, name=name, spec=request.spec)
        await self._catalogue.adapters.save(entry, request)
        return request.spec

    async def get_adapter(self, request: requests.GetAdapter) -> AdapterSpec:
        return (await self._catalogue.adapters.get(request.workspace, request.name)).spec

    async def list_adapters(self, request: requests.ListAdapters) -> Page[AdapterSpec]:
        return await self._catalogue.adapters.views(request, lambda entry: entry.spec)

    def _parts(self, workspace: str) -> PartResolver:
        return PartResolver(self._backends, self._catalogue, workspace)


def _required_name(name: str | None) -> str:
    if name is None:
        raise InvalidInputError(say("catalogue.no_name"), "name")
    return name

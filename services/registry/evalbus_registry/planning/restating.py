"""From a plan back to the eval file that would make it again. Secrets stay masked."""

from typing import Any

from pydantic import BaseModel, JsonValue

from evalbus_registry.catalogue.auth import mask_auth
from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.planning.parts import PartResolver
from evalbus_registry.planning.tasks import key_of
from evalbus_registry.planning.variants import registered_name
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.endpoints import Endpoint, sent_in_body
from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.domain.functions import Function
from evalbus_shared.domain.plan import (
    VERIFY,
    CalledMetric,
    OfflineSource,
    Plan,
    PlannedExamples,
    PlannedJudge,
    PlannedMetric,
    PlannedModel,
    PlannedTask,
)
from evalbus_shared.domain.scoring import CheckRubric
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.judging import JudgeSpec, LabelledJudgeSpec, RubricSpec
from evalbus_shared.domain.specs.models import FunctionLimits, ModelSpec
from evalbus_shared.domain.specs.tasks import EnvironmentSpec, ExamplesSpec, TaskSpec, UserSpec
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.security.masking import MASK, secrets_in

Keys = dict[str, Any]


class Restater:
    """With `by_name`, a registered model is named even if it has changed since."""

    def __init__(self, parts: PartResolver, plan: Plan, by_name: bool) -> None:
        self._parts = parts
        self._catalogue = parts.catalogue
        self._plan = plan
        self._by_name = by_name
        self._has_masks = False

    async def spec(self) -> EvalSpec:
        plan = self._plan
        keys = _carried(plan, EvalSpec, "models", "tasks", "benchmark")
        names = dict.fromkeys(model.written_name for model in plan.models)
        keys["models"] = [await self._tested(name) for name in names]
        if plan.published:
            keys["benchmark"] = plan.benchmark
        else:
            keys["tasks"] = [await self._task(task) for task in plan.tasks]
        keys["keys_from"] = plan.run if self._has_masks else None
        return EvalSpec.model_validate(_given(keys))

    async def _tested(self, name: str) -> str | Keys:
        variants = [model for model in self._plan.models if model.written_name == name]
        model, vary = variants[0], _vary(variants, self._by_name)
        own = _carried(model, ModelSpec, "name", "field")
        if model.endpoint is None:
            return _given({"name": name, **own, **_offline(model)})
        if (function := model.endpoint.function) and function.for_run:
            # Its process is gone, so its answers stand for it.
            answers = {"run": self._plan.run, "model": name}
            transcript = model.endpoint.transcript
            return _given(
                {"name": name, "protocol": "offline", "answers": answers, "transcript": transcript}
            )
        if await self._is_registered(name, model.endpoint, model):
            self._has_masks |= bool(model.endpoint.more_credentials)
            return {"name": name, "vary": vary} if vary else name
        return _given({**await self._inline(name, model.endpoint), **own, "vary": vary})

    async def _helper(self, name: str, endpoint: Endpoint) -> str | Keys:
        """A judge's model, or a user's."""
        is_registered = await self._is_registered(name, endpoint)
        untraced = endpoint.model_copy(update={"traces": None})
        return name if is_registered else await self._inline(name, untraced)

    async def _is_registered(
        self, name: str, frozen: Endpoint, tested: PlannedModel | None = None
    ) -> bool:
        workspace = self._plan.workspace
        if not frozen.credential.startswith(scope_of(workspace, "model", name)):
            return False
        entry = await self._catalogue.models.find(workspace, name)
        if entry is None or self._by_name:
            return entry is not None
        present = entry.model.endpoint
        if present and frozen.routing is None:
            present.routing = None
        if present:  # Older plans lack it, and `routing` tells of the same values.
            present.shown_url = frozen.shown_url
        if present != frozen or tested is None:
            return present == frozen
        try:
            prompt = await self._parts.prompt(entry.model.spec.prompt, "")
            adapter = await self._parts.adapter(entry.model.spec.adapter, None, "")
        except InvalidInputError:
            return False
        return (prompt, adapter) == (tested.prompt, tested.adapter)

    async def _inline(self, name: str, endpoint: Endpoint) -> Keys:
        if function := endpoint.function:
            keys = _written(endpoint, {"price", "capture", "transcript", "usage_paths"})
            return _given(
                {
                    "name": name,
                    "field": endpoint.answer_path,
                    **keys,
                    **self._served(endpoint, function),
                }
            )
        keys = _carried(endpoint, ModelSpec)
        if credential := await self._catalogue.credentials.behind(endpoint):
            keys["api_key"] = MASK if credential.api_key else None
            keys["headers"] = dict.fromkeys(credential.headers, MASK)
            if auth := mask_auth(credential.auth):
                keys["auth"] = auth.model_dump(exclude_none=True)
        secrets = [keys.get(key) for key in ("url", "proxy", "api_key", "auth", "headers")]
        self._has_masks |= MASK in str(secrets) or bool(secrets_in(sent_in_body(endpoint)))
        return _given({"name": name, **keys})

    def _served(self, endpoint: Endpoint, function: Function) -> Keys:
        is_open = self._by_name and not function.is_pinned
        limits = _written(FunctionLimits(**endpoint.limits.model_dump()))
        return _given({"function": function.name if is_open else str(function), "limits": limits})

    async def _metric(self, metric: PlannedMetric) -> str | Keys:
        keys = (
            _written(metric, {"extract", "better", "range", "per_turn", "against"}) | metric.options
        )
        if isinstance(metric, CalledMetric):
            return {"label": metric.label, **await self._called(metric.endpoint), **keys}
        name = metric.adapter.name if metric.adapter else metric.name
        if metric.label != name:
            keys["label"] = metric.label
        if metric.adapter:
            return {"adapter": _written(metric.adapter), **keys}
        return {"name": name, **keys} if keys else name

    async def _called(self, endpoint: Endpoint) -> Keys:
        if endpoint.function:
            return self._served(endpoint, endpoint.function)
        keys = await self._inline("", endpoint)
        return _given({key: keys.get(key) for key in ("url", "headers", "limits")})

    async def _task(self, task: PlannedTask) -> Keys:
        keys = _carried(task, TaskSpec, "files", "examples")
        self._has_masks |= task.credential is not None
        keys |= {
            "dataset": _lasting(task.dataset, task.files),
            "files": [] if task.has_traces else await self._chosen_files(task),
            "metrics": [
                await self._metric(each) for each in task.metrics if key_of(each) == "metrics"
            ],
            "examples": task.examples and _examples(task.examples, task),
            "judges": [],
        }
        for panel in task.panels().values():
            if key_of(panel[0]) == "judge":
                keys["judge"] = await self._judge(panel, JudgeSpec)
            else:
                keys["judges"].append(await self._judge(panel, LabelledJudgeSpec))
        return _given(keys | await self._conversation(task))

    async def _chosen_files(self, task: PlannedTask) -> list[str]:
        """None, if it reads all that its dataset has."""
        _, every_file = await self._parts.files(task.dataset, [], "")
        names = [file.name for file in task.files]
        return [] if names == [file.name for file in every_file] else names

    async def _judge(self, panel: list[PlannedJudge], shape: type[BaseModel]) -> Keys:
        first = panel[0]
        models = [await self._helper(judge.name, judge.endpoint) for judge in panel]
        keys = _carried(first, shape)
        keys |= {"models": models} if len(models) > 1 else {"model": models[0]}
        if first.grading:
            return keys | _written(first.grading)
        return keys | {"rubric": await self._rubric(first)}

    async def _rubric(self, judge: PlannedJudge) -> str | Keys:
        """Of a preset, only what is the same in both languages is the user's to write."""
        rubric = judge.rubrics["en"]
        if self._by_name:
            entry = await self._catalogue.rubrics.find(self._plan.workspace, rubric.name)
            if entry and entry.spec.context == rubric.context:
                return rubric.name
            if entry is None and await self._is_a_preset(judge):
                return rubric.name
        english, chinese = (_written(judge.rubrics[language]) for language in ("en", "zh"))
        common = {key: value for key, value in english.items() if chinese.get(key) == value}
        return rubric.name if RubricSpec(**common) == RubricSpec(name=rubric.name) else common

    async def _is_a_preset(self, judge: PlannedJudge) -> bool:
        """With none of its keys changed."""
        preset = CheckRubric(rubric=RubricSpec(name=judge.rubrics["en"].name), place="")
        try:
            return await ask(self._parts.backends.bus, preset) == judge.rubrics
        except (InvalidInputError, UnavailableError):  # Written out, it is the same rubric.
            return False

    async def _conversation(self, task: PlannedTask) -> Keys:
        if task.conversation is None:
            return {}
        keys = _carried(task.conversation, TaskSpec, "user", "environment")
        if user := task.user:
            model = await self._helper(user.name, user.endpoint)
            keys["user"] = _carried(user, UserSpec) | {"model": model}
        if planned := task.environment:
            environment = _carried(planned, EnvironmentSpec)
            if server := planned.server:
                headers = (await self._inline("", server)).get("headers")
                environment |= {"mcp": server.url, "headers": headers}
                environment["timeout"] = server.limits.timeout
            if (worker := planned.worker) and worker.function:
                environment["function"] = self._served(worker, worker.function)["function"]
                environment["timeout"] = worker.limits.timeout
            for verify in (metric for metric in task.metrics if metric.name == VERIFY):
                environment |= _carried(verify, EnvironmentSpec)
            keys["environment"] = _given(environment)
        return keys


def _vary(variants: list[PlannedModel], by_name: bool) -> dict[str, list[JsonValue]]:
    vary: dict[str, list[JsonValue]] = {}
    for model in variants:
        for key, setting in model.variant.settings.items() if model.variant else []:
            value = setting if by_name else _pinned(model, key, setting)
            if value not in vary.setdefault(key, []):
                vary[key].append(value)
    return vary


def _pinned(model: PlannedModel, key: str, value: JsonValue) -> JsonValue:
    """A registered prompt or adapter may have changed since, so it is written out."""
    name = registered_name(key, value)
    part = model.prompt if key == "prompt" else model.adapter
    return {**_written(part), "name": name} if name and part else value


def _offline(model: PlannedModel) -> Keys:
    sources = {task: _source(source) for task, source in model.offline.items()}
    first = next(iter(sources.values()))
    return {
        "protocol": "offline",
        "answers": first if all(each == first for each in sources.values()) else _given(sources),
        "transcript" if model.has_transcripts else "field": model.field,
        "capture": model.offline_capture,
        "price": model.offline_price,
    }


def _source(source: OfflineSource) -> Keys:
    if source.run:
        return {"run": source.run.run, "model": source.run.model}
    return _given({"dataset": source.dataset and _lasting(source.dataset, source.files)})


def _examples(examples: PlannedExamples, task: PlannedTask) -> Keys:
    keys = _carried(examples, ExamplesSpec, "dataset", "files")
    keys["as"] = "turns" if examples.as_turns else "text"
    keys["by"] = "category" if examples.by_category else None
    own = (task.dataset, task.files, task.has_filter)
    if (examples.dataset, examples.files, examples.is_filtered) != own:
        keys["dataset"] = _lasting(examples.dataset, examples.files)
        keys["files"] = [file.name for file in examples.files]
    return _given(keys)


def _lasting(dataset: str, files: list[DatasetFile]) -> str:
    """A version of traces lasts only minutes, so the dataset goes by its name alone."""
    return dataset.partition("@")[0] if any(file.is_traces for file in files) else dataset


def _carried(part: BaseModel, shape: type[BaseModel], *resolved: str) -> Keys:
    """The way back from `carry`: the keys that the spec has too, but for those `resolved`."""
    return _written(part, shape.model_fields.keys() - resolved)


def _written(part: BaseModel, keys: set[str] | None = None) -> Keys:
    return part.model_dump(mode="json", include=keys, exclude_defaults=True)


def _given(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if value not in (None, {}, [])}

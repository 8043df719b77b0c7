"""Checks what users register, by planning it."""

from collections.abc import Iterator

from pydantic import BaseModel

from evalbus_registry.catalogue.credentials import benchmark_task_scope, scope_of
from evalbus_registry.catalogue.entries import BenchmarkEntry
from evalbus_registry.catalogue.secrets import InlineParts
from evalbus_registry.planning import own_code
from evalbus_registry.planning.checks import check_baselines, check_figure, check_tasks
from evalbus_registry.planning.conversations import SERVER_PART, USER_PART, masked_server
from evalbus_registry.planning.figures import figure_named
from evalbus_registry.planning.judges import part_of
from evalbus_registry.planning.labels import refuse_classes
from evalbus_registry.planning.parts import PartResolver
from evalbus_registry.planning.tasks import plan_tasks
from evalbus_shared.domain.plan import PlannedTask
from evalbus_shared.domain.previews import CheckRows
from evalbus_shared.domain.scoring import CheckRubric
from evalbus_shared.domain.specs.judging import RubricSpec, inline_judges
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.specs.tasks import CalledMetricSpec, TaskSpec
from evalbus_shared.platform.runtime.rpc import ask


class EntryPlanner(PartResolver):
    is_for_a_run = False

    async def check(self, spec: BaseModel) -> None:
        match spec:
            case ModelSpec():
                await self.prompt(spec.prompt, "prompt")
                await self.adapter(spec.adapter, "adapt_answer", "adapter")
            case PromptSpec():
                await self.prompt(spec, "")
            case AdapterSpec():
                await self.adapter(spec, None, "source")
            case RubricSpec():
                await ask(self.backends.bus, CheckRubric(rubric=spec, place=""))

    async def mask(self, draft: BenchmarkEntry, previous: BenchmarkEntry | None) -> None:
        earlier = previous.inline if previous else {}
        for number, task in enumerate(draft.spec.tasks):
            scope = benchmark_task_scope(draft.workspace, draft.name, task.name)
            before = earlier.get(task.name, InlineParts())
            draft.inline[task.name] = await self.mask_task(task, scope, f"tasks[{number}]", before)

    async def mask_task(
        self, task: TaskSpec, scope: str, place: str, before: InlineParts
    ) -> InlineParts:
        """Leaves its `params`, inline judge, user and URLs masked in the spec."""
        own = InlineParts()
        task.params, own.credential = await self.task_params(
            task.params, scope, place, before.credential
        )
        for key, part, model in _inline_in(task):
            own.models[part] = await self.inline_model(
                model, scope + part, f"{place}.{key}.", before.models.get(part)
            )
            for name, masked in own.models[part].spec:
                setattr(model, name, masked)
        for position, metric in enumerate(task.metrics):
            if isinstance(metric, CalledMetricSpec) and metric.url:
                part, here = own_code.part_of_metric(metric), f"{place}.metrics[{position}]"
                url = await own_code.masked_url(self, metric, scope, here, before.models.get(part))
                own.models[part], metric.url, metric.headers = url, url.spec.url, url.spec.headers
        if environment := task.environment:
            here, server = f"{place}.environment", before.models.get(SERVER_PART)
            if server := await masked_server(self, environment, scope + SERVER_PART, here, server):
                own.models[SERVER_PART] = server
                environment.mcp, environment.headers = server.spec.url, server.spec.headers
        return own

    async def tasks_of(self, draft: BenchmarkEntry, to_publish: bool) -> list[PlannedTask]:
        scope = scope_of(draft.workspace, "benchmark", draft.name)
        tasks = await plan_tasks(self, draft.spec.tasks, scope, draft.inline)
        check_tasks(tasks)
        if draft.spec.primary:
            draft.spec.primary = figure_named(draft.spec.primary, tasks, "primary")
            for task in tasks:
                check_figure([task], draft.spec.primary, "primary")
            refuse_classes(tasks, draft.spec.primary, "primary")
        if to_publish:
            await own_code.pin_versions(self.catalogue.functions, draft.workspace, tasks)
            check_baselines(tasks, draft.spec.primary)
            await ask(self.backends.bus, CheckRows(tasks=tasks))
        return tasks


def _inline_in(task: TaskSpec) -> Iterator[tuple[str, str, ModelSpec]]:
    """The models that it writes out, each with its place and its part."""
    for place, label, model in inline_judges(task.judge, task.judges):
        yield place, part_of(label, model), model
    if task.user and isinstance(task.user.model, ModelSpec):
        yield "user.model", USER_PART, task.user.model

"""What was run, as a report says it. A report is passed around, so it shows no secret."""

from importlib.metadata import version

from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.identity import label_of, scoring_identity
from evalbus_shared.domain.plan import (
    CalledMetric,
    OfflineSource,
    Plan,
    PlannedJudge,
    PlannedMetric,
    PlannedModel,
    PlannedTask,
)
from evalbus_shared.domain.report import TaskReport
from evalbus_shared.domain.setup import (
    EndpointSetup,
    ModelSetup,
    PromptSetup,
    RunSetup,
    ScorerSetup,
    TaskSetup,
)
from evalbus_shared.domain.steps import Manifest
from evalbus_shared.platform.security.masking import mask_secrets

_VERSION = version("evalbus")


def setup_of(plan: Plan, manifest: Manifest, tasks: list[TaskReport]) -> RunSetup:
    return RunSetup(
        version=_VERSION,
        created_at=manifest.created_at,
        **plan.model_dump(include={"benchmark", "limit", "sample", "seed"}),
        models=[_model(plan, model) for model in plan.models],
        tasks=[_task(plan, *each) for each in zip(plan.tasks, tasks, strict=True)],
    )


def _model(plan: Plan, model: PlannedModel) -> ModelSetup:
    sources = (_source(source, plan, task) for task, source in model.offline.items())
    return ModelSetup(
        name=model.name,
        endpoint=_endpoint(model.endpoint) if model.endpoint else None,
        prompts=_prompts(plan, model) if model.prompted else [],
        answers=[f"{model.function}()"] if model.function else list(dict.fromkeys(sources)),
        field=model.endpoint.answer_path if model.endpoint and not model.prompted else model.field,
        adapter=model.adapter.name if model.adapter else None,
        varied=model.variant.labels if model.variant else {},
    )


def _source(source: OfflineSource, plan: Plan, task: str) -> str:
    if source.run:
        return f"{source.run.model}@{source.run.run}"
    return source.dataset or next(each.dataset for each in plan.tasks if each.name == task)


def _prompts(plan: Plan, model: PlannedModel) -> list[PromptSetup]:
    tasks: dict[tuple[str | None, str | None], list[str]] = {}
    for task in plan.tasks:
        prompt = plan.prompt_for(model, task)
        tasks.setdefault((prompt.system, prompt.user), []).append(task.name)
    return [
        PromptSetup(system=system, user=user, tasks=names)
        for (system, user), names in tasks.items()
        if system is not None or user is not None
    ]


def _task(plan: Plan, task: PlannedTask, report: TaskReport) -> TaskSetup:
    labels = dict.fromkeys(map(label_of, report.figures))
    server = task.environment and (task.environment.server or task.environment.worker)
    return TaskSetup(
        name=task.name,
        dataset=task.dataset,
        files={file.name: file.sha256 for file in task.files},
        where=task.where,
        since=task.since,
        until=task.until,
        params=task.params,
        adapter=task.adapter.name if task.adapter else None,
        examples=task.examples.count if task.examples else 0,
        filtered=task.filtered,
        scorers=[*map(_metric, task.metrics), *map(_judge, task.judges), *_review(task)],
        scoring={
            label: str(scoring_identity(plan, task, report.columns, label)) for label in labels
        },
        user=_endpoint(task.user.endpoint) if task.user else None,
        tool_server=(server.shown_url or server.url or str(server.function)) if server else None,
    )


def _metric(metric: PlannedMetric) -> ScorerSetup:
    stated = {"extract", "better", "range", "per_turn", "against"}
    options = metric.options | metric.model_dump(include=stated, exclude_defaults=True)
    if isinstance(metric, CalledMetric):
        label, endpoint = metric.label, _endpoint(metric.endpoint)
        return ScorerSetup(
            label=label, name=label, options=mask_secrets(options), endpoint=endpoint
        )
    name = metric.adapter.name if metric.adapter else metric.name.removeprefix(".")
    return ScorerSetup(label=metric.label, name=name, options=mask_secrets(options))


def _judge(judge: PlannedJudge) -> ScorerSetup:
    options = judge.model_dump(include={"baseline", "per_turn", "against"}, exclude_defaults=True)
    if judge.grading:
        options |= judge.grading.model_dump(exclude={"method"}, exclude_defaults=True)
    elif rubric := judge.rubric:
        options |= {"mode": judge.mode, "criteria": [each.name for each in rubric.criteria]}
        options |= rubric.model_dump(include={"scale", "context"}, exclude_defaults=True)
    name = judge.rubric.name if judge.rubric else judge.method
    endpoint = _endpoint(judge.endpoint)
    return ScorerSetup(label=judge.label, name=name, options=options, endpoint=endpoint)


def _review(task: PlannedTask) -> list[ScorerSetup]:
    if task.review is None:
        return []
    options = task.review.model_dump(include={"blind", "sample"}, exclude_none=True)
    options["criteria"] = [each.name for each in task.review.criteria]
    return [ScorerSetup(label="review", name="review", options=options)]


def _endpoint(endpoint: Endpoint) -> EndpointSetup:
    keys = {"protocol", "stream", "batch", "params", "body"}
    return EndpointSetup(
        **endpoint.model_dump(include=keys),
        url=endpoint.shown_url or endpoint.url,
        model=str(endpoint.function or endpoint.model),
        concurrency=endpoint.limits.concurrency,
    )

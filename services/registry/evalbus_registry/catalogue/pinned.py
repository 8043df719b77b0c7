"""Shows a published benchmark's frozen tasks, without what only the services need."""

from evalbus_shared.contracts.pinned import PinnedJudge, PinnedModel, PinnedTask
from evalbus_shared.contracts.plan import PlannedJudge, PlannedTask, PlannedUser


def pinned_view(task: PlannedTask) -> PinnedTask:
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
        judges=[_judge(judge) for judge in task.judges],
        user=_model(task.user) if task.user else None,
    )


def _judge(judge: PlannedJudge) -> PinnedJudge:
    rubrics = {str(language): rubric for language, rubric in judge.rubrics.items()}
    return PinnedJudge(
        label=judge.label, model=_model(judge), rubrics=rubrics, grading=judge.grading
    )


def _model(called: PlannedJudge | PlannedUser) -> PinnedModel:
    shown = called.endpoint.model_dump(include=set(PinnedModel.model_fields))
    return PinnedModel(name=called.name, **shown)

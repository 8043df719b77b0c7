"""What a task says about how its models are asked: `params`, `examples` and `choices`."""

from collections.abc import Iterator

from evalbus_registry.planning.parts import PartResolver, check_column, refuse_templates_in
from evalbus_shared.contracts.plan import (
    CHOICES,
    FigureInfo,
    Plan,
    PlannedExamples,
    PlannedMetric,
    PlannedModel,
    PlannedTask,
    Prompt,
)
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.specs.tasks import ExamplesSpec, TaskSpec
from evalbus_shared.text.prompting import Templates, check_template

_CHOICES_LABEL = "choices"


async def plan_asking(parts: PartResolver, spec: TaskSpec, task: PlannedTask, place: str) -> None:
    """Completes `task`, whose data and metrics are planned already."""
    refuse_templates_in(spec.params, f"{place}.")
    task.params = spec.params
    if spec.examples:
        if spec.user or spec.fields.images:
            raise InvalidInputError("they go with neither a `user` nor images", f"{place}.examples")
        task.examples = await _plan_examples(parts, spec.examples, spec, task, f"{place}.examples")
    if spec.choices:
        if spec.is_conversation or spec.tools or spec.fields.tools or spec.fields.images:
            problem = "it is for one question in text, with no turns, tools or images"
            raise InvalidInputError(problem, f"{place}.choices")
        check_column(spec.choices, f"{place}.choices")
        names = ("accuracy", "accuracy_norm")
        figures = [FigureInfo(name=name, kind="share", worst=0, best=1) for name in names]
        task.choices = spec.choices
        task.metrics.insert(0, PlannedMetric(label=_CHOICES_LABEL, name=CHOICES, figures=figures))


async def _plan_examples(
    parts: PartResolver, spec: ExamplesSpec, of_task: TaskSpec, task: PlannedTask, place: str
) -> PlannedExamples:
    dataset, files = task.dataset, task.files
    if spec.has_data:
        version, files = await parts.files(spec.dataset, spec.files, place)
        dataset = f"{version.dataset}@{version.number}"
    if spec.answer is not None:
        check_template(spec.answer, f"{place}.answer")
    return PlannedExamples(
        dataset=dataset,
        files=files,
        count=spec.count,
        by_category=spec.by == "category",
        as_turns=spec.form == "turns" if spec.form else not of_task.choices,
        answer=spec.answer,
    )


def check_asking(plan: Plan) -> None:
    for task in plan.tasks:
        if task.choices and [each.label for each in task.metrics].count(_CHOICES_LABEL) > 1:
            problem = f"task '{task.name}' gives `choices` its own figures; change the `label`"
            raise InvalidInputError(problem, "tasks")
        for number, model in enumerate(plan.models):
            for problem in _problems(task, model):
                raise InvalidInputError(f"on task '{task.name}', {problem}", f"models[{number}]")


def _problems(task: PlannedTask, model: PlannedModel) -> Iterator[str]:
    endpoint = model.endpoint
    if task.choices and not (endpoint and endpoint.protocol == "completions"):
        yield f"`choices` reads log-probabilities, so {model.name} needs `protocol: completions`"
    if task.choices and model.adapter:
        yield f"`choices` gets no reply for the `adapter` of {model.name} to change; remove it"
    if task.examples and endpoint:
        part = "messages" if task.examples.as_turns else "prompt"
        if not Templates.of(Prompt(), endpoint).has(part):
            yield f"the `body` of {model.name} leaves out the examples; put {{{{ {part} }}}} in it"

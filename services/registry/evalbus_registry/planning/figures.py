"""Checks that what a gate or a rule names is in the run, and that the run could answer it."""

from typing import Literal

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import built_in_figure, is_descriptive, known_figures, may_give
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import FigureInfo, Plan, PlannedTask
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.evals import EarlierRun, Gate, LatestRun
from evalbus_shared.domain.usage import USAGE_FIGURES, UsageFigure, usage_figure


def check_figure(tasks: list[PlannedTask], figure: str, place: str) -> None:
    """At least one of the tasks gives the figure."""
    if any(may_give(task, figure) for task in tasks):
        return
    hint = suggest(figure, dict.fromkeys(name for task in tasks for name in known_figures(task)))
    if len(tasks) == 1:
        problem = say("gate.task_lacks_figure", task=tasks[0].name, figure=figure, hint=hint)
    else:
        problem = say("gate.tasks_lack_figure", figure=figure, hint=hint)
    raise InvalidInputError(problem, place)


def check_name(
    name: str | None, known: list[str], kind: Literal["task", "model"], place: str
) -> None:
    if name is None or name in known:
        return
    if kind == "task":
        raise InvalidInputError(say("plan.no_task", name=name, hint=suggest(name, known)), place)
    raise InvalidInputError(say("plan.no_model", name=name, hint=suggest(name, known)), place)


def infos_of(tasks: list[PlannedTask], figure: str) -> list[FigureInfo]:
    """In each task where it is built in."""
    return [info for task in tasks if (info := built_in_figure(task, figure))]


def check_gate(plan: Plan, gate: Gate, place: str) -> None:
    models = [model.name for model in plan.models]
    check_name(gate.task, [task.name for task in plan.tasks], "task", f"{place}.task")
    written = [model.written_name for model in plan.models]
    check_name(gate.model, list(dict.fromkeys([*models, *written])), "model", f"{place}.model")
    if not gate.paired and not isinstance(gate.not_worse_than, EarlierRun | LatestRun):
        raise InvalidInputError(say("gate.unpaired_needs_a_run"), f"{place}.paired")
    if usage := usage_figure(gate.figure, plan.tasks):
        return _check_usage_gate(plan, gate, usage, place)
    tasks = [task for task in plan.tasks if gate.task in (None, task.name)]
    if gate.figure.startswith("usage.") and not any(may_give(t, gate.figure) for t in tasks):
        problem = say("gate.no_usage_figure", hint=suggest(gate.figure, USAGE_FIGURES))
        raise InvalidInputError(problem, f"{place}.figure")
    check_figure(tasks, gate.figure, f"{place}.figure")
    here = f"{place}.not_worse_than"
    for info in infos_of(tasks, gate.figure) if gate.not_worse_than else []:
        if info.kind == "count":
            raise InvalidInputError(say("gate.count_takes_limits"), here)
        if is_descriptive(gate.figure, info):
            raise InvalidInputError(say("gate.no_worse_end"), here)
    if isinstance(gate.not_worse_than, str):
        check_name(gate.not_worse_than, models, "model", here)
        if not plan.gated_by(gate):
            raise InvalidInputError(say("gate.against_itself"), here)
    return None


def _check_usage_gate(plan: Plan, gate: Gate, usage: UsageFigure, place: str) -> None:
    if gate.not_worse_than:
        raise InvalidInputError(say("gate.usage_takes_limits"), f"{place}.not_worse_than")
    if gate.category is not None:
        raise InvalidInputError(say("gate.usage_has_no_category"), f"{place}.category")
    called = {model.name: model.endpoint for model in plan.gated_by(gate) if model.endpoint}
    if not called:
        raise InvalidInputError(say("gate.usage_of_offline"), f"{place}.figure")
    for name, endpoint in called.items():
        if usage.needs_streaming and not endpoint.stream:
            raise InvalidInputError(say("gate.needs_stream", model=name), f"{place}.figure")
        if usage.quantity == "cost" and endpoint.price is None:
            raise InvalidInputError(say("gate.needs_price", model=name), f"{place}.figure")

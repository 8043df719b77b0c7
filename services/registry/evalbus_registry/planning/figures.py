"""Checks that a figure, a task or a model which the user names is in the run."""

from typing import Literal

from evalbus_shared.contracts.plan import FigureInfo, PlannedTask
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.results.figures import built_in_figure, known_figures, may_give
from evalbus_shared.specs.base import suggest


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

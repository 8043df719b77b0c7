"""A figure may be named as a report shows it. What is stored has its full name."""

from evalbus_shared.domain.figures import known_figures, may_give
from evalbus_shared.domain.labelling import labelled_figures
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.usage import USAGE_FIGURES
from evalbus_shared.views.figure_names import full_name


def give_full_names(plan: Plan) -> None:
    plan.gates = [gate.model_copy() for gate in plan.gates]
    for number, gate in enumerate(plan.gates):
        tasks = [task for task in plan.tasks if gate.task in (None, task.name)]
        gate.figure = figure_named(gate.figure, tasks, f"gates[{number}].figure")
    if plan.stop:
        figure = figure_named(plan.stop.figure, plan.tasks, "stop.figure")
        plan.stop = plan.stop.model_copy(update={"figure": figure})


def figure_named(said: str, tasks: list[PlannedTask], place: str) -> str:
    if "." in said and any(may_give(task, said) for task in tasks):
        return said
    known = [name for task in tasks for name in (*known_figures(task), *labelled_figures(task))]
    # The figures of a team's own code are not known before it runs, so a word may be one of them.
    word = said.strip().partition(" ")[2] or "score"
    own = (metric for task in tasks for metric in task.metrics if not metric.figures)
    guesses = [f"{metric.label}.{name}" for metric in own for name in (word, "score", "reward")]
    return full_name(said, [*known, *USAGE_FIGURES, *guesses], place)

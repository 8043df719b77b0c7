"""What must hold between the parts of a plan."""

from evalbus_shared.contracts.plan import FigureInfo, Plan, PlannedTask
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.figures import known_figures, may_give
from evalbus_shared.specs.base import suggest
from evalbus_shared.specs.evals import Gate, StopRule

_HYBRID_SCALE = [1, 5]


def check_plan(plan: Plan) -> None:
    check_tasks(plan.tasks)
    for number, task in enumerate(plan.tasks):
        _check_comparison(plan, task, f"tasks[{number}].judge")
    for number, gate in enumerate(plan.gates):
        _check_gate(plan, gate, f"gates[{number}]")
    if plan.stop:
        _check_stop(plan, plan.stop)
    if plan.budget and plan.budget.cost is not None:
        _check_prices(plan)


def check_tasks(tasks: list[PlannedTask]) -> None:
    for number, task in enumerate(tasks):
        place = f"tasks[{number}]"
        if not (task.metrics or task.judge or task.review):
            raise InvalidInputError("give `metrics`, a `judge` or a `review`", f"{place}.metrics")
        is_hybrid = any(metric.name == "hybrid" for metric in task.metrics)
        scores = task.judge if task.judge and task.judge.mode == "score" else None
        if is_hybrid and scores and scores.rubrics["en"].scale != _HYBRID_SCALE:
            raise InvalidInputError(
                "`hybrid` scores from 1 to 5, so its judge needs that scale",
                f"{place}.judge.rubric.scale",
            )


def check_figure(tasks: list[PlannedTask], figure: str, place: str) -> None:
    """At least one of the tasks gives the figure."""
    if not any(may_give(task, figure) for task in tasks):
        known = dict.fromkeys(name for task in tasks for name in known_figures(task))
        where = f"task '{tasks[0].name}' does not give" if len(tasks) == 1 else "no task gives"
        raise InvalidInputError(f"{where} '{figure}'; {suggest(figure, known)}", place)


def _check_name(name: str | None, known: list[str], kind: str, place: str) -> None:
    if name is not None and name not in known:
        raise InvalidInputError(f"the run has no {kind} '{name}'; {suggest(name, known)}", place)


def _model_names(plan: Plan) -> list[str]:
    return [model.name for model in plan.models]


def _check_comparison(plan: Plan, task: PlannedTask, place: str) -> None:
    if task.judge is None or task.judge.mode != "compare":
        return
    if len(plan.models) < 2:
        raise InvalidInputError("comparing needs at least two models", f"{place}.mode")
    _check_name(task.judge.baseline, _model_names(plan), "model", f"{place}.baseline")


def _check_gate(plan: Plan, gate: Gate, place: str) -> None:
    _check_name(gate.task, [task.name for task in plan.tasks], "task", f"{place}.task")
    _check_name(gate.model, _model_names(plan), "model", f"{place}.model")
    tasks = [task for task in plan.tasks if gate.task in (None, task.name)]
    check_figure(tasks, gate.figure, f"{place}.figure")
    if gate.not_worse_than and any(info.kind == "count" for info in _infos(tasks, gate.figure)):
        raise InvalidInputError("a count takes `min` or `max`", f"{place}.not_worse_than")
    if isinstance(gate.not_worse_than, str):
        _check_name(gate.not_worse_than, _model_names(plan), "model", f"{place}.not_worse_than")
        if gate.not_worse_than == gate.model or len(plan.models) == 1:
            raise InvalidInputError("a model cannot be held to itself", f"{place}.not_worse_than")


def _check_stop(plan: Plan, stop: StopRule) -> None:
    check_figure(plan.tasks, stop.figure, "stop.figure")
    if stop.when and len(plan.models) != 2:
        raise InvalidInputError("`decided` needs exactly two models", "stop.when")
    infos = _infos(plan.tasks, stop.figure)
    is_mean = all(info.kind in ("share", "mean") for info in infos)
    is_bounded = all(None not in (info.worst, info.best) for info in infos)
    if stop.figure.startswith("review.") or not (is_mean and is_bounded):
        raise InvalidInputError(
            "stopping needs a bounded score that a rule or the judge gives to each sample",
            "stop.figure",
        )


def _infos(tasks: list[PlannedTask], figure: str) -> list[FigureInfo]:
    return [info for task in tasks if (info := known_figures(task).get(figure))]


def _check_prices(plan: Plan) -> None:
    called = [(model.name, model.endpoint) for model in plan.models]
    called += [(task.judge.name, task.judge.endpoint) for task in plan.tasks if task.judge]
    endpoints = {name: endpoint for name, endpoint in called if endpoint}
    if endpoints and not any(endpoint.price for endpoint in endpoints.values()):
        raise InvalidInputError(
            f"a cap on cost needs prices; give '{next(iter(endpoints))}' a `price`", "budget.cost"
        )

"""What must hold between the parts of a plan."""

from collections.abc import Iterator

from evalbus_registry.planning.asking import check_asking
from evalbus_registry.planning.conversations import check_conversations
from evalbus_registry.planning.figures import check_figure, check_gate, check_name, infos_of
from evalbus_registry.planning.judges import check_judges, refuse_embeddings
from evalbus_registry.planning.variants import check_sweep
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import (
    is_ranked_in_pairs,
    may_give,
    stated_figure,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.specs.evals import StopRule

_HYBRID_SCALE = [1, 5]


def check_plan(plan: Plan) -> None:
    check_tasks(plan.tasks)
    for number, model in enumerate(plan.models):
        refuse_embeddings(model.endpoint, f"models[{number}]")
    check_conversations(plan)
    check_asking(plan)
    check_sweep(plan)
    for number, task in enumerate(plan.tasks):
        _check_comparison(plan, task, f"tasks[{number}].judge")
    for number, gate in enumerate(plan.gates):
        check_gate(plan, gate, f"gates[{number}]")
    if plan.stop:
        _check_stop(plan, plan.stop)
    if plan.budget and plan.budget.cost is not None:
        _check_prices(plan)


def check_limits(plan: Plan) -> None:
    """Refuses a limit outside its figure's scale. Only at submission: an older run may have one."""
    for number, gate in enumerate(plan.gates):
        place = f"gates[{number}]"
        if gate.min is not None and gate.max is not None and gate.min > gate.max:
            raise InvalidInputError(say("plan.min_above_max"), f"{place}.min")
        tasks = [task for task in plan.tasks if gate.task in (None, task.name)]
        for low, high in _scales(tasks, gate.figure):
            _check_within(gate.min, low, high, f"{place}.min")
            _check_within(gate.max, low, high, f"{place}.max")
            if gate.not_worse_than:
                _check_within(gate.margin, 0, high - low, f"{place}.margin")
    if plan.stop:
        for low, high in _scales(plan.tasks, plan.stop.figure):
            _check_within(plan.stop.width, 0, high - low, "stop.width")


def refuse_uncalled_functions(plan: Plan) -> None:
    """A dry run stands in for a function's results. A run would score those empty answers."""
    for number, model in enumerate(plan.models):
        if model.function and not all(source.files for source in model.offline.values()):
            place = f"models[{number}].function"
            raise InvalidInputError(say("experiment.function_uncalled"), place)


def check_baselines(tasks: list[PlannedTask], primary: str | None) -> None:
    for number, task in enumerate(tasks):
        if task.comparer and task.comparer.baseline is None and is_ranked_in_pairs(task, primary):
            raise InvalidInputError(
                say("plan.needs_baseline"),
                f"tasks[{number}].judge.baseline",
            )


def check_tasks(tasks: list[PlannedTask]) -> None:
    for number, task in enumerate(tasks):
        place = f"tasks[{number}]"
        if not (task.scorers or task.review):
            raise InvalidInputError(say("spec.no_scoring"), f"{place}.metrics")
        check_judges(task, place)
        refuse_embeddings(task.user.endpoint if task.user else None, f"{place}.user.model")
        for judge in filter(task.leaves_rows_to_rules, task.judges):
            if judge.mode == "score" and judge.rubrics["en"].scale != _HYBRID_SCALE:
                raise InvalidInputError(say("plan.hybrid_scale"), f"{place}.judge.rubric.scale")


def _model_names(plan: Plan) -> list[str]:
    return [model.name for model in plan.models]


def _check_comparison(plan: Plan, task: PlannedTask, place: str) -> None:
    if task.comparer is None:
        return
    if len(plan.models) < 2:
        raise InvalidInputError(say("plan.compare_needs_two"), f"{place}.mode")
    check_name(task.comparer.baseline, _model_names(plan), "model", f"{place}.baseline")


def _scales(tasks: list[PlannedTask], figure: str) -> Iterator[list[float]]:
    for task in tasks:
        info = stated_figure(task, figure)
        if info and info.worst is not None and info.best is not None:
            yield sorted([info.worst, info.best])


def _check_within(limit: float | None, low: float, high: float, place: str) -> None:
    if limit is None or low <= limit <= high:
        return
    share = limit / 100
    if high == 1 and low <= share <= high:
        problem = say("plan.percent_for_share", low=low, high=high, percent=limit, share=share)
        raise InvalidInputError(problem, place)
    raise InvalidInputError(say("plan.out_of_scale", low=low, high=high), place)


def _check_stop(plan: Plan, stop: StopRule) -> None:
    check_figure(plan.tasks, stop.figure, "stop.figure")
    for task in plan.tasks:
        if task.fields.cluster and may_give(task, stop.figure):
            raise InvalidInputError(say("plan.stop_with_clusters", task=task.name), "stop")
    if stop.when and len(plan.models) != 2:
        raise InvalidInputError(say("plan.decided_needs_two"), "stop.when")
    infos = infos_of(plan.tasks, stop.figure)
    is_mean = all(info.kind in ("share", "mean") and not info.weight for info in infos)
    is_bounded = all(None not in (info.worst, info.best) for info in infos)
    if stop.figure.startswith("review.") or not (is_mean and is_bounded):
        raise InvalidInputError(
            say("plan.stop_needs_bounds"),
            "stop.figure",
        )


def _check_prices(plan: Plan) -> None:
    endpoints = dict(plan.called())
    if endpoints and not any(endpoint.price for endpoint in endpoints.values()):
        raise InvalidInputError(
            say("plan.cap_needs_price", model=next(iter(endpoints))), "budget.cost"
        )

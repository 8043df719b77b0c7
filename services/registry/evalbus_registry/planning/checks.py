"""What must hold between the parts of a plan, and of what its gates and rules name."""

from collections.abc import Iterator, Sequence
from typing import Literal

from evalbus_registry.planning.asking import check_asking
from evalbus_registry.planning.batches import check_batches
from evalbus_registry.planning.conversations import check_conversations
from evalbus_registry.planning.judges import check_judges, refuse_embeddings
from evalbus_registry.planning.labels import (
    check_against,
    check_classifiers,
    check_labelled_gate,
    labelled_info,
    refuse_classes,
)
from evalbus_registry.planning.variants import check_sweep
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import (
    built_in_figure,
    is_descriptive,
    is_ranked_in_pairs,
    known_figures,
    may_give,
    stated_figure,
)
from evalbus_shared.domain.labelling import labelled_figures
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import FigureInfo, Plan, PlannedTask
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.evals import EarlierRun, Gate, LatestRun, StopRule
from evalbus_shared.domain.usage import USAGE_FIGURES, UsageFigure, usage_figure

_HYBRID_SCALE = [1, 5]


def check_plan(plan: Plan) -> None:
    check_tasks(plan.tasks)
    for number, model in enumerate(plan.models):
        refuse_embeddings(model.endpoint, f"models[{number}]")
        if model.function and not all(source.files for source in model.offline.values()):
            problem = say("function.or_key", key="protocol")
            raise InvalidInputError(problem, f"models[{number}].protocol")
    check_conversations(plan)
    check_asking(plan)
    check_sweep(plan)
    check_batches(plan)
    for number, task in enumerate(plan.tasks):
        _check_comparison(plan, task, f"tasks[{number}].judge")
        check_against(plan, task, f"tasks[{number}]")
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
        check_classifiers(task, place)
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
        info = labelled_info(task, figure) or stated_figure(task, figure)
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
    refuse_classes(plan.tasks, stop.figure, "stop.figure")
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
    endpoints = dict(plan.billed())
    if endpoints and not any(endpoint.price for endpoint in endpoints.values()):
        raise InvalidInputError(
            say("plan.cap_needs_price", model=next(iter(endpoints))), "budget.cost"
        )


def check_figure(
    tasks: list[PlannedTask], figure: str, place: str, more: Sequence[str] = ()
) -> None:
    """At least one of the tasks gives the figure. `more` are others that would do."""
    if any(may_give(task, figure) for task in tasks):
        return
    known = [name for task in tasks for name in known_figures(task)]
    # By spelling alone, a scorer's name is nearest to its shortest figure, such as `unread`.
    lead = next((name for name in known if name.startswith(f"{figure}.")), None)
    if lead:
        hint = say("common.did_you_mean", nearest=lead)
    else:
        hint = suggest(figure, dict.fromkeys([*known, *more]))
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
    if labelled := [info for task in tasks if (info := labelled_info(task, gate.figure))]:
        check_labelled_gate(gate, labelled[0], place)
    else:
        more = [name for task in tasks for name in labelled_figures(task)]
        check_figure(tasks, gate.figure, f"{place}.figure", more)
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
        if endpoint.batch and not usage.is_total:
            raise InvalidInputError(say("batch.has_no_times", model=name), f"{place}.figure")
        if usage.needs_streaming and not endpoint.stream:
            raise InvalidInputError(say("gate.needs_stream", model=name), f"{place}.figure")
        if usage.quantity == "cost" and endpoint.price is None:
            raise InvalidInputError(say("gate.needs_price", model=name), f"{place}.figure")

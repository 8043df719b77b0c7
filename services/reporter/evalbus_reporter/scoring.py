"""Tells whether two runs scored a figure in the same way."""

import json
from hashlib import sha256

from evalbus_shared.contracts.plan import JUDGE, Endpoint, Plan, PlannedJudge, PlannedTask

# Nothing else can change a score: no name, key, limit or price.
_OF_A_METRIC = {"name", "options", "extract", "better", "range", "per_turn"}
_OF_A_JUDGE = {"mode", "rubrics", "baseline", "per_turn", "grading"}
_OF_AN_ENDPOINT = {"protocol", "url", "model", "params", "body", "answer_path"}
_SCORED_COLUMNS = ("reference", "check", "check_type")


def group_of(figure: str) -> str:
    return figure.partition(".")[0]


def scoring_of(plan: Plan, task: PlannedTask, columns: dict[str, str], figure: str) -> str:
    """A hash of all that decides the figures of one metric, judge or review."""
    group = group_of(figure)
    metrics = [metric for metric in task.metrics if metric.label == group]
    judges = task.panels().get(group, [])
    if task.judge and any(metric.name == "hybrid" for metric in metrics):
        judges = task.panels()[JUDGE]
    parts: list[object] = [
        [columns.get(name) for name in _SCORED_COLUMNS],
        task.adapter and task.adapter.source,
        [metric.model_dump(include=_OF_A_METRIC, exclude_defaults=True) for metric in metrics],
        [metric.adapter.source for metric in metrics if metric.adapter],
        [_judging(plan, judge) for judge in judges],
        _conversing(task),
    ]
    if task.review and group == "review":
        parts.append(task.review.model_dump(include={"criteria"}))
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _judging(plan: Plan, judge: PlannedJudge) -> list[object]:
    parts: list[object] = [
        judge.model_dump(mode="json", include=_OF_A_JUDGE, exclude_defaults=True),
        _called(judge.endpoint),
    ]
    if judge.mode == "compare":  # A win rate depends on the opponents.
        parts.append(judge.baseline or sorted(model.name for model in plan.models))
    return parts


def _conversing(task: PlannedTask) -> list[object]:
    parts: list[object] = []
    if user := task.user:
        parts += [user.prompt, user.stop, _called(user.endpoint)]
    if environment := task.environment:
        parts += [environment.verify, environment.adapter and environment.adapter.source]
    return parts


def _called(endpoint: Endpoint) -> object:
    return endpoint.model_dump(include=_OF_AN_ENDPOINT, exclude_defaults=True)

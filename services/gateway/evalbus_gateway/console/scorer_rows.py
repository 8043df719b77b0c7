"""A form has one kind of row for every judge, and rows for the options of a team's own metric.

A spec has `judge` beside `judges`, and such options beside the metric's other keys. Its `choices`
are scores or classes, which a form holds apart.
"""

import re
from collections.abc import Iterator
from typing import Any

from evalbus_gateway.console.places import ControlError, Tree, inner
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import JUDGE
from evalbus_shared.domain.specs.base import Spec
from evalbus_shared.domain.specs.tasks import CalledMetricSpec, ScaleSpec

_COMPARE = "compare"
_OWN_CODE = {"adapter", "function", "url"}
_SHAPES: tuple[type[Spec], ...] = (CalledMetricSpec, ScaleSpec)
_NO_OPTIONS = {"per_turn", "against", *(key for shape in _SHAPES for key in shape.model_fields)}
_A_JUDGE = re.compile(r"(tasks\[\d+\]\.)?(?:judge|judges\[(\d+)\])(?=\.|$)")


def as_rows(values: Tree) -> Tree:
    """Reshapes a spec's values in place."""
    for _, task in _tasks_in(values):
        if judge := task.pop(JUDGE, None):
            if judge.pop("mode", None) == _COMPARE:
                judge["method"] = _COMPARE
            task["judges"] = [judge, *task.get("judges", [])]
        for _, row in _judge_rows(task):
            if isinstance(row.get("choices"), list):
                row["classes"] = row.pop("choices")
        if "metrics" in task:
            task["metrics"] = [_metric_row(metric) for metric in task["metrics"]]
    return values


def as_keys(values: Tree) -> Tree:
    """Reshapes a form's values in place."""
    for place, task in _tasks_in(values):
        if isinstance(metrics := task.get("metrics"), list):
            here = inner(place, "metrics")
            task["metrics"] = [_metric(row, f"{here}[{n}]") for n, row in enumerate(metrics)]
        if (number := _number_of_the_judge(task)) is not None:
            task[JUDGE] = _the_judge(task["judges"][number])
        for position, row in _judge_rows(task):
            if "classes" in row:
                row["choices"] = row.pop("classes")
            if position != number:
                _label(row, inner(place, f"judges[{position}]"))
        if number is not None:
            del task["judges"][number]
    return values


def place_in_form(values: Tree, place: str) -> str:
    """That of a place in the spec which these values of a form became."""
    found = _A_JUDGE.match(place)
    if found is None:
        return place
    owner, rest = (found[1] or "").removesuffix("."), place[found.end() :]
    task = dict(_tasks_in(values)).get(owner, {})
    main = _number_of_the_judge(task)
    if found[2] is not None:
        number = int(found[2]) + (main is not None and int(found[2]) >= main)
    elif main is not None:
        number = main
    else:
        return place
    if rest == ".mode":
        rest = ".method"
    elif rest.startswith(".choices") and "classes" in dict(_judge_rows(task)).get(number, {}):
        rest = ".classes"
    return inner(owner, f"judges[{number}]") + rest


def _tasks_in(values: Tree) -> Iterator[tuple[str, Tree]]:
    """With their places. A monitor has a task's keys as its own."""
    yield "", values
    for number, task in _mappings_in(values.get("tasks")):
        yield f"tasks[{number}]", task


def _mappings_in(rows: object) -> list[tuple[int, Tree]]:
    numbered = enumerate(rows) if isinstance(rows, list) else ()
    return [(number, row) for number, row in numbered if isinstance(row, dict)]


def _judge_rows(task: Tree) -> list[tuple[int, Tree]]:
    return _mappings_in(task.get("judges"))


def _number_of_the_judge(task: Tree) -> int | None:
    """The row that compares pairs, or else the first that has a rubric, one model and no name."""
    if JUDGE in task:
        return None
    unnamed = [(n, row) for n, row in _judge_rows(task) if row.get("label", JUDGE) == JUDGE]
    for method in (_COMPARE, "rubric"):
        for number, row in unnamed:
            if row.get("method", "rubric") == method and not row.get("models"):
                return number
    return None


def _the_judge(row: Tree) -> Tree:
    keys = {key: value for key, value in row.items() if key not in ("label", "method")}
    return keys | {"mode": _COMPARE} if row.get("method") == _COMPARE else keys


def _label(row: Tree, place: str) -> None:
    """Any other judge that has no name goes by its method."""
    method = row.get("method", "rubric")
    if method == _COMPARE:
        raise ControlError(say("run_form.one_comparer"), f"{place}.method")
    row.setdefault("label", method)


def _metric_row(metric: str | Tree) -> Tree:
    if isinstance(metric, str):
        return {"name": metric}
    if "adapter" not in metric and ("name" in metric or not metric.keys() & _OWN_CODE):
        return metric
    own = {key: value for key, value in metric.items() if key in _NO_OPTIONS}
    options = {key: value for key, value in metric.items() if key not in _NO_OPTIONS}
    return own | {"options": options} if options else own


def _metric(row: Any, place: str) -> Any:
    if not isinstance(row, dict):
        return row
    if row.keys() == {"name"}:
        return row["name"]
    if not (row.keys() & _OWN_CODE and isinstance(row.get("options"), dict)):
        return row
    options = row.pop("options")
    for number, key in enumerate(options):
        if key in _NO_OPTIONS:
            raise ControlError(
                say("run_form.no_option", name=key), f"{place}.options[{number}].key"
            )
    return row | options

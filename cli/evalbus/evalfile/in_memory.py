"""What only this process has: a task's `rows`, and a model's `function`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_json

from evalbus.evalfile.document import MAX_DEPTH
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.specs.base import parse
from evalbus_shared.domain.specs.models import Limits

ROWS_FILE = "rows.jsonl"

_OTHER_DATA = ("files", "dataset", "preset", "hub")


@dataclass(frozen=True)
class Function:
    """A model that is a Python function of a row. `field` and `capture` need it to give dicts."""

    call: Callable[[dict[str, JsonValue]], object]
    concurrency: int
    timeout: float
    gives_dicts: bool
    transcript: str | None


@dataclass
class InMemory:
    """`rows` are JSON Lines, by their task's name. `functions` are by their model's."""

    rows: dict[str, bytes] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)

    def take_from(self, content: object) -> None:
        """Leaves in their place what a spec can hold."""
        models = _list_at(content, "models")
        for number, model in enumerate(models):
            models[number] = model = {"function": model} if callable(model) else model
            if isinstance(model, dict) and "function" in model and not _was_called(model):
                self._take_function(model, f"models[{number}]")
        for number, task in enumerate(_list_at(content, "tasks")):
            if isinstance(task, dict) and "rows" in task:
                self._take_rows(task, f"tasks[{number}]")

    def _take_rows(self, task: dict[str, Any], place: str) -> None:
        for key in (key for key in _OTHER_DATA if task.get(key)):
            raise InvalidInputError(f"give either `rows` or `{key}`", f"{place}.rows")
        self.rows[str(task.get("name"))] = _json_lines(task.pop("rows"), f"{place}.rows")
        task["files"] = [ROWS_FILE]

    def _take_function(self, model: dict[str, Any], place: str) -> None:
        call = model["function"]
        _check_function(call, f"{place}.function")
        for key in model.keys() & {"url", "answers", "protocol", "vary"}:
            raise InvalidInputError(f"give either a `function` or `{key}`", f"{place}.{key}")
        name = getattr(call, "__name__", type(call).__name__).strip("<>")
        model.update(function=name, protocol="offline", name=model.get("name", name))
        limits = parse(Limits, model.pop("limits", {}), f"{place}.limits")
        is_async = any(map(inspect.iscoroutinefunction, (call, type(call).__call__)))
        heeded = {"concurrency", "timeout"} if is_async else {"concurrency"}
        for key in sorted(limits.model_fields_set - heeded):
            problem = "a function takes only `concurrency`, and an async one a `timeout`"
            raise InvalidInputError(problem, f"{place}.limits.{key}")
        is_concurrent = is_async or "concurrency" in limits.model_fields_set
        concurrency = limits.concurrency if is_concurrent else 1  # It may not be thread-safe.
        gives_dicts = bool(model.get("field") or model.get("capture"))
        function = Function(call, concurrency, limits.timeout, gives_dicts, model.get("transcript"))
        self.functions[str(model["name"])] = function


def copied(value: object, place: str = "", depth: int = 0) -> Any:
    """A spec from Python as plain values that can be changed. Rows and functions are kept."""
    if depth > MAX_DEPTH:
        raise InvalidInputError(f"values are nested more than {MAX_DEPTH} deep", place[:200])
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_unset=True)
    if _is_from_numpy(value):
        value = _as_python(value)
    if isinstance(value, Mapping):
        is_a_task = depth == 2 and place.startswith("tasks[")
        return {
            key: inner
            if is_a_task and key == "rows"
            else copied(inner, f"{place}.{key}".removeprefix("."), depth + 1)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [copied(inner, f"{place}[{n}]", depth + 1) for n, inner in enumerate(value)]
    return fspath(value) if isinstance(value, PathLike) else value


def _list_at(content: object, key: str) -> list[Any]:
    found = content.get(key) if isinstance(content, dict) else None
    return found if isinstance(found, list) else []


def _was_called(model: dict[str, Any]) -> bool:
    """As in the spec of an earlier run, which names the function beside its results."""
    return isinstance(model["function"], str) and bool(model.get("answers"))


def _check_function(call: object, place: str) -> None:
    if not callable(call):
        raise InvalidInputError("give the function itself, through the Python SDK", place)
    if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
        raise InvalidInputError("it must return the whole answer, and not yield its parts", place)
    try:
        inspect.signature(call).bind({})
    except TypeError:
        raise InvalidInputError("it must take one argument: the row, as a dict", place) from None
    except ValueError:
        pass  # A built-in has no signature to check.


def _json_lines(rows: Any, place: str) -> bytes:
    if hasattr(rows, "to_dicts"):  # polars
        rows = rows.to_dicts()
    elif hasattr(rows, "to_dict") and hasattr(rows, "itertuples"):  # pandas
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif _is_from_numpy(rows):
        rows = rows.tolist()
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InvalidInputError("give a list of dicts, or a data frame", place)
    lines = [_json_line(row, f"{place}[{number}]") for number, row in enumerate(rows)]
    if not lines:
        raise InvalidInputError("there are no rows", place)
    return b"".join(lines)


def _json_line(row: object, place: str) -> bytes:
    if not isinstance(row, Mapping | BaseModel):
        raise InvalidInputError("a row is a dict of its columns", place)
    try:
        return as_json(dict(row)) + b"\n"
    except ValueError as error:
        raise InvalidInputError(f"it cannot be written as JSON: {error}", place) from None


def as_json(value: object) -> bytes:
    """A data frame's missing value becomes null. Raises `ValueError`."""
    return to_json(value, inf_nan_mode="null", fallback=_as_python)


def _is_from_numpy(value: object) -> bool:
    """A number or an array. A class has the method too, but is neither."""
    return hasattr(value, "tolist") and not isinstance(value, type)


def _as_python(value: Any) -> object:
    if not _is_from_numpy(value):
        raise ValueError(f"it holds a {type(value).__name__}")
    return value.tolist()

"""Tool calls as providers store them and as models write them out, brought to one shape.

A call that went unread would count as no call, which is the right answer to some rows.
"""

import ast
import re
from contextlib import suppress

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from evalbus_scorer.metrics.cells import json_in

_TAGGED = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)", re.DOTALL)
_PYTHON_CALLS = re.compile(r"\[\s*[\w.]+\(")
_LONGEST_PYTHON = 20_000
_HOLDERS = ("tool_calls", "function_call", "functionCall", "content", "parts")


def calls_in_text(text: str) -> list[JsonValue]:
    """Candidates, each of which may yet turn out to be no call."""
    if tagged := _TAGGED.findall(text):  # as Qwen and Hermes write them
        return [json_in(block) or {"name": "", "arguments": block} for block in tagged]
    if _PYTHON_CALLS.match(text.strip()) and len(text) <= _LONGEST_PYTHON:
        return _python_calls(text.strip())
    return _unwrapped(json_in(text))


def _unwrapped(value: JsonValue, depth: int = 0) -> list[JsonValue]:
    if isinstance(value, list) and depth < 5:
        return [call for item in value for call in _unwrapped(item, depth + 1)]
    if not isinstance(value, dict):
        return []
    held = [value[key] for key in _HOLDERS if isinstance(value.get(key), list | dict)]
    if held:
        return _unwrapped(held, depth + 1)
    if isinstance(name := value.get("function"), str):
        return [{**value, "name": name}]
    return [value]


def _python_calls(text: str) -> list[JsonValue]:
    """`[f(a=1)]`, as BFCL has models write them. It is parsed, and never run."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        listed = ast.parse(text, mode="eval").body
        calls = listed.elts if isinstance(listed, ast.List) else []
        return [_python_call(call) for call in calls if isinstance(call, ast.Call)]
    return []


def _python_call(call: ast.Call) -> JsonValue:
    arguments: JsonValue = "unreadable"
    with suppress(ValueError, TypeError):
        if not call.args:
            given = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            arguments = to_jsonable_python(given)
    return {"name": ast.unparse(call.func), "arguments": arguments}

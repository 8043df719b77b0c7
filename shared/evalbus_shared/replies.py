"""What counts as the answer in a reply, whether it came from an endpoint or from a file."""

import json
from typing import NamedTuple

from pydantic import JsonValue

_THINKING_STARTS, _THINKING_ENDS = "<think>", "</think>"


class Reply(NamedTuple):
    """`value` is the reply as it came, when that was not text."""

    text: str
    reasoning: str | None = None
    value: JsonValue = None


def read_reply(reply: JsonValue) -> Reply:
    if reply is None or isinstance(reply, str):
        return _without_reasoning(reply or "")
    if _is_lines(reply):
        return _without_reasoning(as_text(reply))._replace(value=reply)
    return Reply(as_text(reply), value=reply)


def as_text(value: JsonValue) -> str:
    """Text stays as it is, a list of strings is its lines, and anything else is JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and _is_lines(value):
        return "\n".join(map(str, value))
    return json.dumps(value, ensure_ascii=False)


def _is_lines(value: JsonValue) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _without_reasoning(reply: str) -> Reply:
    # Many chat templates put the opening tag in the prompt, so the closing one is enough.
    reasoning, closed, answer = reply.rpartition(_THINKING_ENDS)
    if _THINKING_STARTS in answer:
        reasoning, answer = reply, ""
    elif not closed:
        return Reply(reply)
    reasoning = reasoning.strip().removeprefix(_THINKING_STARTS).strip()
    return Reply(answer.lstrip(), reasoning or None)

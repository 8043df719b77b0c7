"""Finds the answer in a whole response, in each protocol."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import orjson
from pydantic import JsonValue

from evalbus_shared.calling.failures import CallError, Fault, error_in_reply
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.text.jsonpaths import NoMatchError, compile_path
from evalbus_shared.text.replies import as_text

MAX_REPLY_BYTES = 4 * 2**20

_MAX_DEPTH = 64
_MAX_TOKENS = 10**9

Mapped = dict[str, JsonValue]


@dataclass(slots=True)
class Response:
    value: JsonValue = None
    reasoning: str | None = None
    truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    first_token_at: float | None = None
    size: int = 0


def read_response(endpoint: Endpoint, headers: Mapping[str, str], body: JsonValue) -> Response:
    if endpoint.protocol == "openai":
        return read_openai(body)
    if endpoint.protocol == "tgi":
        return read_tgi(body, headers.get("x-prompt-tokens", ""))
    return _read_custom(endpoint.answer_path or "$", body)


def parse_json(data: bytes) -> JsonValue:
    try:
        parsed: JsonValue = orjson.loads(data)
    except orjson.JSONDecodeError:
        return _parse_loose_json(data.decode("utf-8-sig", errors="replace"))
    return parsed


def too_large() -> CallError:
    return CallError(Fault.REPLY, "reply too large", "the limit is 4 MiB")


def mapping(value: JsonValue) -> Mapped:
    """Endpoints leave out, or put null in, almost any part of a reply."""
    return value if isinstance(value, dict) else {}


def first(value: JsonValue) -> Mapped:
    return mapping(value[0]) if isinstance(value, list) and value else {}


def text_of(content: JsonValue) -> str:
    """Content is text, or a list of parts."""
    if isinstance(content, list):
        return "".join(as_text(mapping(part).get("text")) for part in content)
    return as_text(content)


def reasoning_of(message: Mapped) -> str:
    return text_of(message.get("reasoning") or message.get("reasoning_content"))


def refuse_error(body: Mapped) -> None:
    if body.get("error"):
        raise error_in_reply(body)


def read_openai(body: JsonValue) -> Response:
    reply = mapping(body)
    choice = first(reply.get("choices"))
    message = choice.get("message")
    if not isinstance(message, dict):
        refuse_error(reply)
        raise CallError(Fault.PASSING, "no answer in the reply", as_text(body))
    value: JsonValue = text_of(message.get("content") or message.get("refusal"))
    if tool_calls := message.get("tool_calls"):
        value = _shallow(tool_calls)
    truncated = choice.get("finish_reason") == "length"
    return Response(value, reasoning_of(message) or None, truncated, *_openai_tokens(reply))


def read_tgi(body: JsonValue, prompt_tokens: str = "") -> Response:
    reply = first(body) or mapping(body)
    if "generated_text" not in reply:
        refuse_error(reply)
        raise CallError(Fault.PASSING, "no answer in the reply", as_text(body))
    details = mapping(reply.get("details"))
    counted = int(prompt_tokens[:20]) if prompt_tokens.isdecimal() else details.get("input_length")
    return Response(
        value=as_text(reply["generated_text"]),
        truncated=details.get("finish_reason") == "length",
        input_tokens=_count(counted),
        output_tokens=_count(details.get("generated_tokens")),
    )


def _read_custom(path: str, body: JsonValue) -> Response:
    try:
        value = compile_path(path).value(_shallow(body))
    except NoMatchError as error:
        # It is scrubbed before it is cut short, so a reply that is no object is shown whole.
        detail = str(error) if isinstance(body, dict) else f"the reply is {as_text(body)}"
        raise CallError(Fault.REPLY, "no match for answer_path", detail) from None
    return Response(value, None, False, *_openai_tokens(mapping(body)))


def _openai_tokens(reply: Mapped) -> tuple[int | None, int | None]:
    usage = mapping(reply.get("usage"))
    return _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))


def _count(value: JsonValue) -> int | None:
    return value if type(value) is int and 0 <= value <= _MAX_TOKENS else None


def _shallow(value: JsonValue, depth: int = 0) -> JsonValue:
    """Refuses what is nested too deeply to be stored and read again."""
    if depth > _MAX_DEPTH:
        raise CallError(Fault.REPLY, "reply nested too deeply", f"the limit is {_MAX_DEPTH} levels")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _shallow(item, depth + 1)
    return value


def _parse_loose_json(text: str) -> JsonValue:
    """Servers also send half an emoji, or -Infinity. Neither should cost the answer."""
    try:
        loose = json.loads(text, parse_constant=lambda _: None)
        parsed: JsonValue = orjson.loads(
            json.dumps(loose, ensure_ascii=False).encode(errors="replace")
        )
    except (ValueError, RecursionError):
        raise CallError(Fault.PASSING, "the reply is not JSON", text) from None
    return parsed

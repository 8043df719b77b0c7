"""What is sent to an endpoint, in each protocol."""

from collections.abc import Mapping

from pydantic import JsonValue
from yarl import URL

from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.samples import ChatMessage
from evalbus_shared.text import prompting
from evalbus_shared.text.replies import as_text

_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_new_tokens")

# TGI refuses these two values. Leaving them out is how it is asked for the same thing.
_REFUSED_BY_TGI = [("temperature", 0), ("top_p", 1)]


def build_request(
    endpoint: Endpoint, messages: list[ChatMessage], variables: Mapping[str, JsonValue]
) -> JsonValue:
    """The body of a call. Raises `InvalidInputError` if a custom body cannot be filled."""
    if endpoint.protocol == "openai":
        return _openai_request(endpoint, messages)
    if endpoint.protocol == "tgi":
        return _tgi_request(endpoint, messages)
    body = prompting.render_body(endpoint.body, prompting.body_variables(messages, variables))
    return {**body, **endpoint.params} if isinstance(body, dict) else body


def request_url(endpoint: Endpoint, base: URL) -> URL:
    """Adds the protocol's path, unless the user wrote it, and keeps the query."""
    path = base.raw_path.rstrip("/")
    if endpoint.protocol == "openai":
        path = path.removesuffix("/chat/completions") + "/chat/completions"
    elif endpoint.protocol == "tgi":
        path = path.removesuffix("/generate_stream").removesuffix("/generate")
        path += "/generate_stream" if endpoint.stream else "/generate"
    else:
        return base
    return base.with_path(path, encoded=True, keep_query=True)


def output_limit(endpoint: Endpoint) -> int | None:
    """The most tokens that an answer may have, if the user set that."""
    limits = (endpoint.params.get(name) for name in _OUTPUT_LIMITS)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


def _openai_request(endpoint: Endpoint, messages: list[ChatMessage]) -> JsonValue:
    body: dict[str, JsonValue] = {"model": endpoint.model}
    if endpoint.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return {**body, **endpoint.params, "messages": [each.model_dump() for each in messages]}


def _tgi_request(endpoint: Endpoint, messages: list[ChatMessage]) -> JsonValue:
    parameters: dict[str, JsonValue] = {"details": True, "return_full_text": False}
    for name, value in endpoint.params.items():
        if (name, value) not in _REFUSED_BY_TGI:
            parameters["max_new_tokens" if name in _OUTPUT_LIMITS else name] = value
    return {"inputs": _as_one_text(messages), "parameters": parameters}


def _as_one_text(messages: list[ChatMessage]) -> str:
    """TGI's /generate applies no chat template. Only a conversation gets its roles spelt out."""
    if all(message.role in ("system", "user") for message in messages):
        return "\n\n".join(as_text(message.content) for message in messages)
    turns = [f"{message.role}: {as_text(message.content)}" for message in messages]
    return "\n\n".join([*turns, "assistant:"])

"""Takes apart messages and tools in OpenAI's shapes, for the protocols that have other shapes."""

import json

from pydantic import JsonValue

from evalbus_shared.calling.protocols.loose_json import JsonObject, mapping
from evalbus_shared.domain.chat import PROVIDER_STATE, SYSTEM_ROLES, ChatMessage, ToolCall
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text.prompting import parts_of, text_in, text_of
from evalbus_shared.domain.text.tools import read_arguments


def split_system(messages: list[ChatMessage]) -> tuple[str, list[ChatMessage]]:
    """The system messages as one text, and the other messages."""
    systems = [text_of(message) for message in messages if message.role in SYSTEM_ROLES]
    return "\n\n".join(systems), [each for each in messages if each.role not in SYSTEM_ROLES]


def as_one_text(messages: list[ChatMessage]) -> str:
    """For endpoints that apply no chat template. Only a conversation gets its roles spelt out."""
    for message in messages:
        if isinstance(message.content, list) and None in map(text_in, parts_of(message)):
            raise InvalidInputError(say("call.text_only"))
    if all(message.role in ("system", "user") for message in messages):
        return "\n\n".join(map(text_of, messages))
    turns = [f"{message.role}: {text_of(message)}" for message in messages]
    return "\n\n".join([*turns, "assistant:"])


def state_of(message: ChatMessage, protocol: str) -> list[JsonValue] | None:
    """An earlier reply as it came, if it came over this protocol and must go back unchanged."""
    state = mapping(message.extra(PROVIDER_STATE)).get(protocol)
    return state if isinstance(state, list) else None


def arguments_of(call: ToolCall) -> JsonObject:
    """For the protocols that take an object, and not its JSON text."""
    if (arguments := read_arguments(call.function.arguments)) is None:
        raise InvalidInputError(say("call.arguments_no_object", function=call.function.name))
    return arguments


def as_arguments(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value or {}, ensure_ascii=False)


def function_in(tool: JsonValue) -> JsonObject:
    """The `name`, `description` and `parameters` of a tool in OpenAI's shape, or else nothing."""
    return mapping(mapping(tool).get("function"))


def as_list(stop: JsonValue) -> JsonValue:
    """OpenAI takes one stop sequence as it is."""
    return [stop] if isinstance(stop, str) else stop

"""An input that is a conversation, and the reply that it may end in."""

import ast
import re
from contextlib import suppress
from typing import NamedTuple

from pydantic import JsonValue, TypeAdapter, ValidationError

from evalbus_scorer.metrics.cells import texts_in
from evalbus_scorer.metrics.text import bare, fold
from evalbus_shared.domain.chat import SYSTEM_ROLES, ChatMessage, ToolCall
from evalbus_shared.domain.endpoints import OUTPUT_LIMITS
from evalbus_shared.domain.text.dialogue import reply_in
from evalbus_shared.domain.text.prompting import text_in, text_of
from evalbus_shared.domain.text.replies import as_text
from evalbus_shared.domain.text.tools import from_cell

_CHAT = TypeAdapter(list[ChatMessage])
_JSON: TypeAdapter[JsonValue] = TypeAdapter(JsonValue)

_USER_ROLES = ("user", "human")
_ASKING_ROLES = {*SYSTEM_ROLES, *_USER_ROLES, "tool", "function", "ipython"}
_ROLES = {
    "human": "user",
    "observation": "tool",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "bot", "model", "ai"), "assistant"),
}
# Any other key may be a part of the question, which the messages alone would lose.
_KEYS_OF_A_REQUEST = {"messages", "model", "temperature", "top_p", "seed", "stream", *OUTPUT_LIMITS}
_MESSAGE_KEY = re.compile(r"""["'](role|from|type)["']\s*:""")
_NO_COMMA = re.compile(r"\}\n \{")  # as NumPy prints an array

_LONGEST_PREFILL = 60
_BREAKS_OFF = re.compile(r"""(?:[:：=]\s*"?|[{\[(（]|\bis|是|```[a-z]+|<\w+>)\s*\Z""")


class LastReply(NamedTuple):
    """A conversation without the assistant's messages at its end, and the last of those."""

    before: list[ChatMessage]
    message: ChatMessage

    @property
    def value(self) -> JsonValue:
        """Its tool calls if it has any, and otherwise its text."""
        if calls := self.message.extra("tool_calls") or self.message.extra("function_call"):
            return calls
        return reply_in(self.message).text

    @property
    def is_marked_as_prefill(self) -> bool:
        return True in (self.message.extra("prefix"), self.message.extra("partial"))

    @property
    def answers_nothing(self) -> bool:
        """Whether it is a greeting, or a few words that the model is to continue."""
        if not any(message.role.casefold() in _USER_ROLES for message in self.before):
            return True
        text = text_of(self.message)
        return len(text) <= _LONGEST_PREFILL and _BREAKS_OFF.search(text) is not None

    def is_one_of(self, reference: JsonValue) -> bool:
        return self.value == reference or bare(as_text(self.value)) in map(
            bare, texts_in(reference)
        )

    def holds(self, reference: JsonValue) -> bool:
        said = fold(as_text(self.value))
        accepted = (re.escape(fold(text).strip()) for text in texts_in(reference))
        return self.value == reference or any(
            re.search(rf"(?<![a-z0-9]){text}(?![a-z0-9])", said) for text in accepted
        )


def last_reply_of(chat: list[ChatMessage]) -> LastReply | None:
    end = len(chat)
    while end and chat[end - 1].role.casefold() not in _ASKING_ROLES:
        end -= 1
    return LastReply(chat[:end], chat[-1]) if end < len(chat) else None


def with_reply_marked(cell: JsonValue, reference: JsonValue, mark: str) -> JsonValue:
    """A conversation that ends in the reference, with `mark` added to that. None for any other."""
    reply = last_reply_of(read_chat(cell) or [])
    if reply is None or reply.is_marked_as_prefill or not reply.is_one_of(reference):
        return None
    *earlier, last = _written_messages(cell)
    assert isinstance(last, dict), "it was read as a message"
    keys = ("content", "value", "parts")
    texts: dict[str, JsonValue] = {key: mark + as_text(last.get(key)) for key in keys}
    marked: JsonValue = [*earlier, last | texts]
    whole = _from_text(cell) if isinstance(cell, str) else cell
    if isinstance(whole, dict):
        marked = whole | {"messages": marked}
    return as_text(marked) if isinstance(cell, str) else marked


def read_chat(cell: JsonValue) -> list[ChatMessage] | None:
    """From OpenAI's shape, ShareGPT's, Gemini's, LangChain's or OpenCompass's, or else None."""
    messages = _written_messages(cell)
    if not messages:
        return None
    with suppress(ValidationError):
        return _CHAT.validate_python(list(map(_in_openais_shape, messages, range(len(messages)))))
    return None


def _written_messages(cell: JsonValue) -> list[JsonValue]:
    """The list that a cell holds, be it as text or, as in a logged request, under `messages`."""
    value = _from_text(cell) if isinstance(cell, str) else cell
    if isinstance(value, dict) and value.keys() <= _KEYS_OF_A_REQUEST:
        value = value.get("messages")
    return value if isinstance(value, list) else []


def _from_text(cell: str) -> JsonValue:
    """A spreadsheet has JSON, and pandas saves a list as Python prints it."""
    if not (cell.lstrip().startswith(("[", "{")) and _MESSAGE_KEY.search(cell)):
        return None
    if (parsed := from_cell(cell)) is not cell:
        return parsed
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return _JSON.validate_python(ast.literal_eval(_NO_COMMA.sub("}, {", cell.strip())))
    return None


def _in_openais_shape(message: JsonValue, number: int) -> JsonValue:
    match message:
        case {"role": _, "content": _}:
            return message
        case {"from": "function_call", "value": value} if call := _call_in(value, number):
            return {"role": "assistant", "tool_calls": [call.model_dump()]}
        case {"from": "observation", "value": value}:
            return {"role": "tool", "tool_call_id": f"call_{number - 1}", "content": value}
        case {"from": str(speaker), "value": content}:
            return {"role": _role_of(speaker), "content": content}
        case {"role": str(speaker), "prompt": content}:
            return {"role": _role_of(speaker), "content": content}
        case {"type": "human" | "ai" | "system" as speaker, "content": content}:
            return {"role": _role_of(speaker), "content": content}
        case {"role": str(speaker), "parts": list(parts)} if all(map(text_in, parts)):
            return {"role": _role_of(speaker), "content": as_text(list(map(text_in, parts)))}
    return message


def _role_of(speaker: str) -> str:
    return _ROLES.get(speaker.casefold(), speaker.casefold())


def _call_in(value: JsonValue, number: int) -> ToolCall | None:
    call = from_cell(value)
    if not (isinstance(call, dict) and call.get("name")):
        return None
    return ToolCall.of(f"call_{number}", as_text(call["name"]), as_text(call.get("arguments")))

"""A conversation's messages: read from a log, cut into turns, and laid out to be read."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_shared.domain.chat import SYSTEM_ROLES, ChatMessage, Line, ToolCall
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Conversation
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.chat_shapes import read_messages
from evalbus_shared.domain.text.prompting import text_of
from evalbus_shared.domain.text.replies import Reply, as_text, read_reply
from evalbus_shared.domain.text.tools import from_cell, read_tool_calls


class Turn(NamedTuple):
    """All that the model did between two of the user's messages, and all that came `before`."""

    before: list[ChatMessage]
    messages: list[ChatMessage]

    @property
    def reply(self) -> Reply:
        return reply_in(last_reply(self.messages))


def read_transcript(cell: JsonValue) -> Conversation:
    """Raises `InvalidInputError` for what would be misread."""
    return as_recorded(read_messages(cell))


def as_recorded(messages: list[ChatMessage]) -> Conversation:
    roles = [message.role for message in messages]
    if "assistant" not in roles:
        raise InvalidInputError(say("chat.without_reply"))
    asked = roles.index("user") if "user" in roles else 0
    # A greeting answers nothing, so it belongs to the opening, unless it acts.
    opening = roles.index("assistant", asked if "assistant" in roles[asked:] else 0)
    opening = next((n for n in range(opening) if messages[n].extra("tool_calls")), opening)
    return Conversation(messages=messages, opening=opening, is_recorded=True)


def calls_in(messages: Sequence[ChatMessage]) -> list[ToolCall]:
    return [call for each in messages for call in read_tool_calls(each.extra("tool_calls"))]


def last_reply(messages: Sequence[ChatMessage]) -> ChatMessage:
    return next(message for message in reversed(messages) if message.role == "assistant")


def reply_in(message: ChatMessage) -> Reply:
    """What is scored: its tool calls if it has any, and otherwise its text."""
    return read_reply(message.extra("tool_calls") or text_of(message))


def last_words(reply: Reply, messages: Sequence[ChatMessage]) -> str:
    """What the last of the messages says, if `reply` is its tool calls."""
    last = next((each for each in reversed(messages) if each.role == "assistant"), None)
    if last is None or not last.extra("tool_calls") or reply_in(last).text != reply.text:
        return ""
    return read_reply(text_of(last)).text


def is_empty(answer: Answer) -> bool:
    """Whether it has neither words nor tool calls: in a conversation, in any of its replies."""
    if answer.text.strip():
        return False
    held = answer.conversation
    messages = held.messages[held.opening :] if held else []
    return not any(reply_in(each).text.strip() for each in messages if each.role == "assistant")


def turns_of(conversation: Conversation) -> list[Turn]:
    messages, turns = conversation.messages, list[Turn]()
    is_answering = False
    for index in range(conversation.opening, len(messages)):
        role = messages[index].role
        if role == "assistant" and not is_answering:
            turns.append(Turn(messages[:index], []))
        is_answering = role == "assistant" or (is_answering and role != "user")
        if is_answering:
            turns[-1].messages.append(messages[index])
    return turns


def reference_of_turn(reference: JsonValue, turn: int) -> JsonValue:
    """A list has one for each turn, counted from 1. Anything else serves them all."""
    listed = from_cell(reference)
    if not isinstance(listed, list):
        return reference
    return listed[turn - 1] if turn <= len(listed) and listed[turn - 1] != "" else None


def unfitting_references(
    reference: JsonValue, conversation: Conversation, turns: int
) -> str | None:
    """Why a list of references cannot be paired with the turns. A user may go on past its end."""
    listed = from_cell(reference)
    if not isinstance(listed, list) or len(listed) == turns:
        return None
    if len(listed) < turns and not conversation.is_recorded:
        return None
    return say("row.references_for_turns", turns=turns, references=len(listed))


def after_the_input(conversation: Conversation, sample: Sample) -> list[ChatMessage]:
    """What a judge or a reviewer sees. A model's own prompt would tell which model it is."""
    is_opened_by_the_input = sample.input is not None and not conversation.is_recorded
    shown = conversation.messages[conversation.opening if is_opened_by_the_input else 0 :]
    return [message for message in shown if message.role not in SYSTEM_ROLES]


def lines_of(messages: Sequence[ChatMessage]) -> list[Line]:
    lines, names = [], dict[str, str]()
    for message in messages:
        calls = calls_in([message])
        names |= {call.id: call.function.name for call in calls}
        line = Line(role=message.role, text=text_of(message))
        if message.role == "assistant":
            line.text, thoughts, _ = read_reply(line.text)
            given = message.extra("reasoning") or message.extra("reasoning_content")
            line.reasoning = as_text(given) or thoughts
            line.tool_calls = [call.function for call in calls]
        elif message.role == "tool":
            line.tool = names.get(as_text(message.extra("tool_call_id")))
            line.is_error = message.extra("is_error") is True
        lines.append(line)
    return lines

"""What counts as the answer in a reply, whether it came from an endpoint or from a file."""

import re
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_shared.domain.chat import Completion
from evalbus_shared.domain.outputs import Answer, RecordId, Usage
from evalbus_shared.domain.text.call_shapes import as_json_text
from evalbus_shared.domain.text.chat_shapes import lone_reply

_THINKING_STARTS, _THINKING_ENDS = "<think>", "</think>"

# gpt-oss writes in channels. A server that drops its special tokens leaves the channels' names
# glued to the text: "analysisThe user asks…assistantfinalOslo".
_FINAL_CHANNEL = re.compile(
    r"""
      <\|channel\|> final (?: [ ]? <\|constrain\|> [ ]? \w{1,20} | [ ]json )? \s? <\|message\|>
    | (?<![\s(][`"'“]) (?<![ ]) assistantfinal    # as a word of its own, it is being talked about
    | (?<=[.!?][ ]) assistantfinal | assistantfinal (?=\w)
    """,
    re.VERBOSE,
)
_ANALYSIS_CHANNEL = re.compile(
    r"""
    \s*+ (?: (?:<\|start\|>assistant)? <\|channel\|> analysis (?:<\|message\|>)?
           | analysis <\|message\|>
           | (?:assistant)? analysis
             (?! (?:Results?|Type|Data|Id|Report)\b )               # a name from a program
             (?= [A-Z][a-z]*+ (?: [,:'’] | [ ][^=(] ) | 用户 | 我们 | 我需要 | 首先 ) )
    """,
    re.VERBOSE,
)
_END_OF_MESSAGE = re.compile(r"<\|(?:return|end|call|start|endoftext)\|>")


class Reply(NamedTuple):
    """`value` is the reply as it came, when that was not text."""

    text: str
    reasoning: str | None = None
    value: JsonValue = None


def answer_of(id: RecordId, reply: Completion, usage: Usage | None) -> Answer:
    text, inline_reasoning, value = read_reply(reply.answer)
    if reply.is_plain and inline_reasoning is None:
        return Answer(position=id.position, repeat=id.repeat, text=text, usage=usage, finish="stop")
    words = None
    if reply.tool_calls:
        words, inline_reasoning, _ = read_reply(reply.text)
    return Answer(
        position=id.position,
        repeat=id.repeat,
        text=text,
        value=value,
        reasoning=reply.reasoning or inline_reasoning,
        truncated=reply.finish == "length",
        usage=usage,
        finish="stop" if reply.finish == "unknown" else reply.finish,
        unknown_finish=reply.unknown_finish,
        tool_calls=reply.tool_calls,
        words=words,
        captured=reply.captured,
    )


def words_beside_calls(answer: Answer) -> str | None:
    """None unless its text is its tool calls, and not what an adapter made of them."""
    if not (answer.words and answer.tool_calls):
        return None
    calls = read_reply([call.model_dump() for call in answer.tool_calls])
    return answer.words if answer.text == calls.text else None


def read_reply(reply: JsonValue) -> Reply:
    if reply is None or isinstance(reply, str):
        return _without_reasoning(reply or "")
    if _is_lines(reply):
        return _without_reasoning(as_text(reply))._replace(value=reply)
    return (_unwrapped(reply) or Reply(as_text(reply)))._replace(value=reply)


def _unwrapped(reply: JsonValue) -> Reply | None:
    """The text of an assistant's message or of a content's parts, which is how logs keep it."""
    if (message := lone_reply(reply)) is None:
        return None
    read = _without_reasoning(as_text(message.content))
    return read._replace(reasoning=as_text(message.extra("reasoning")) or read.reasoning)


def as_text(value: JsonValue) -> str:
    """Text stays as it is, a list of strings is its lines, and anything else is JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and _is_lines(value):
        return "\n".join(map(str, value))
    return as_json_text(value)


def _is_lines(value: JsonValue) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _without_reasoning(reply: str) -> Reply:
    if not ("think>" in reply or "final" in reply or "analysis" in reply):
        return Reply(reply)
    return _final_channel(reply) or _without_thinking(reply)


def _final_channel(reply: str) -> Reply | None:
    """None for a reply that is not written in gpt-oss's channels."""
    *earlier, answer = _FINAL_CHANNEL.split(reply)
    opening = _ANALYSIS_CHANNEL.match(reply)
    if earlier:
        analysis = earlier[0][opening.end() :] if opening else earlier[0].removeprefix("analysis")
    elif opening:
        analysis, answer = reply[opening.end() :], ""
    else:
        return None
    return Reply(_first_message(answer), _first_message(analysis) or None)


def _first_message(text: str) -> str:
    return _END_OF_MESSAGE.split(text, maxsplit=1)[0].strip()


def _without_thinking(reply: str) -> Reply:
    # Many chat templates put the opening tag in the prompt, so the closing one is enough.
    reasoning, closed, answer = reply.rpartition(_THINKING_ENDS)
    if _THINKING_STARTS in answer:
        reasoning, answer = reply, ""
    elif not closed:
        return Reply(reply)
    reasoning = reasoning.strip().removeprefix(_THINKING_STARTS).strip()
    return Reply(answer.lstrip(), reasoning or None)

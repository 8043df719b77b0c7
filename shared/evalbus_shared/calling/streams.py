"""Puts a streamed response together from its server-sent events."""

import time
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass, field

from pydantic import JsonValue

from evalbus_shared.calling.failures import CallError, Fault
from evalbus_shared.calling.responses import (
    MAX_REPLY_BYTES,
    Mapped,
    Response,
    first,
    mapping,
    parse_json,
    read_openai,
    read_tgi,
    reasoning_of,
    refuse_error,
    text_of,
    too_large,
)
from evalbus_shared.text.replies import as_text

# Each token comes wrapped in some 250 bytes of JSON.
_MAX_STREAM_BYTES = 32 * MAX_REPLY_BYTES


async def read_stream(protocol: str, chunks: AsyncIterable[bytes]) -> Response:
    stream = _TgiStream() if protocol == "tgi" else _OpenAiStream()
    first_token_at = None
    async for data in _events(chunks):
        if data.strip() == b"[DONE]":
            stream.is_whole = True
            break
        event = mapping(parse_json(data))
        refuse_error(event)
        stream.add(event)
        if stream.size > MAX_REPLY_BYTES:
            raise too_large()
        if stream.size and first_token_at is None:
            first_token_at = time.monotonic()
    if not stream.is_whole:
        raise CallError(Fault.PASSING, "connection broken", "the stream ended before the answer")
    response = stream.response()
    response.first_token_at = first_token_at
    response.size = stream.size
    return response


async def _events(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """The data of each event. Comments and the other fields are dropped."""
    data = bytearray()
    async for line in _lines(chunks):
        if line.startswith(b"data:"):
            data += line[5:] + b"\n"
            if len(data) > MAX_REPLY_BYTES:
                raise too_large()
        elif not line and data:
            if data.strip():
                yield bytes(data)
            data.clear()
    if data.strip():
        yield bytes(data)


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Split as bytes, where only CR and LF end a line: text would also split at U+2028."""
    line = bytearray()
    received = 0
    after_cr = False
    async for chunk in chunks:
        received += len(chunk)
        if received > _MAX_STREAM_BYTES or len(line) > MAX_REPLY_BYTES:
            raise too_large()
        unread = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        for piece in unread.splitlines(keepends=True):
            line += piece
            if piece.endswith((b"\r", b"\n")):
                yield bytes(line).rstrip(b"\r\n")
                line.clear()
    yield bytes(line)


@dataclass
class _ToolCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def whole(self) -> JsonValue:
        function: Mapped = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


class _OpenAiStream:
    def __init__(self) -> None:
        self.size = 0
        self.is_whole = False
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._tool_calls: dict[str, _ToolCall] = {}
        self._finish_reason: JsonValue = None
        self._usage: JsonValue = None
        self._has_choice = False

    def add(self, event: Mapped) -> None:
        self._usage = event.get("usage") or self._usage
        choice = first(event.get("choices"))
        if not choice or choice.get("index"):  # with `n`, only the first choice is the answer
            return
        self._has_choice = True
        delta = mapping(choice.get("delta"))
        self._content.append(self._counted(text_of(delta.get("content") or delta.get("refusal"))))
        self._reasoning.append(self._counted(reasoning_of(delta)))
        if isinstance(pieces := delta.get("tool_calls"), list):
            for piece in pieces:
                self._add_to_tool_call(mapping(piece))
        if finish_reason := choice.get("finish_reason"):
            self._finish_reason = finish_reason
            self.is_whole = True

    def response(self) -> Response:
        message: Mapped = {
            "content": "".join(self._content),
            "reasoning": "".join(self._reasoning),
            "tool_calls": [call.whole() for call in self._tool_calls.values()],
        }
        choice: Mapped = {"message": message, "finish_reason": self._finish_reason}
        return read_openai({"choices": [choice] if self._has_choice else [], "usage": self._usage})

    def _add_to_tool_call(self, piece: Mapped) -> None:
        call = self._tool_calls.setdefault(as_text(piece.get("index")), _ToolCall())
        function = mapping(piece.get("function"))
        call.id = call.id or self._counted(as_text(piece.get("id")))
        call.name = call.name or self._counted(as_text(function.get("name")))
        call.arguments.append(self._counted(as_text(function.get("arguments"))))

    def _counted(self, text: str) -> str:
        self.size += len(text.encode())
        return text


class _TgiStream:
    """There is no [DONE]: the last event is the one that has the whole text."""

    def __init__(self) -> None:
        self.size = 0
        self.is_whole = False
        self._last: Mapped = {}

    def add(self, event: Mapped) -> None:
        self.size += len(as_text(mapping(event.get("token")).get("text")).encode())
        if event.get("generated_text") is not None:
            self._last = event
            self.size = len(as_text(event["generated_text"]).encode())
            self.is_whole = True

    def response(self) -> Response:
        return read_tgi(self._last)

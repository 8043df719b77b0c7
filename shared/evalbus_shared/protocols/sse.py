"""Server-sent events, read into the whole reply that they spell out."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_shared.protocols.base import WireProtocol
from evalbus_shared.protocols.failures import CallError, Fault
from evalbus_shared.protocols.loose_json import MAX_REPLY_BYTES, mapping, parse_json, too_large

# Each token comes wrapped in some 250 bytes of JSON.
_MAX_STREAM_BYTES = 32 * MAX_REPLY_BYTES


class Streamed(NamedTuple):
    reply: JsonValue
    size: int
    first_token_at: float | None


async def read_stream(protocol: WireProtocol, chunks: AsyncIterable[bytes]) -> Streamed:
    assert protocol.stream, "only a protocol that streams is read as a stream"
    stream = protocol.stream()
    first_token_at = None
    async for data in events(chunks):
        if data == b"[DONE]":
            return Streamed(stream.reply(), stream.size, first_token_at)
        event = mapping(parse_json(data))
        protocol.refuse_error(event)
        stream.add(event)
        if stream.size > MAX_REPLY_BYTES:
            raise too_large()
        if stream.size and first_token_at is None:
            first_token_at = time.monotonic()
    if not stream.is_whole:
        raise CallError(Fault.TRANSIENT, "connection broken", "the stream ended before the answer")
    return Streamed(stream.reply(), stream.size, first_token_at)


async def events(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """The data of each."""
    parser = _EventParser()
    async for chunk in chunks:
        for data in parser.feed(chunk):
            yield data
    for data in parser.feed(b"\n\n\n"):  # The last event may lack its empty line.
        yield data


class _EventParser:
    """Works on bytes, where only CR and LF end a line: text would also split at U+2028."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._received = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that is now whole. Comments and the other fields are dropped."""
        self._received += len(chunk)
        longest = max(len(self._line), len(self._data))
        if self._received > _MAX_STREAM_BYTES or longest > MAX_REPLY_BYTES:
            raise too_large()
        for line in self._lines(chunk):
            if line.startswith(b"data:"):
                self._data += line[5:] + b"\n"
            elif not line:
                if data := bytes(self._data).strip():
                    yield data
                self._data.clear()

    def _lines(self, chunk: bytes) -> Iterator[bytes]:
        unread = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in unread.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\r", b"\n")):
                yield bytes(self._line).rstrip(b"\r\n")
                self._line.clear()

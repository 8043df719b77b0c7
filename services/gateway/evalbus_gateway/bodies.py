"""Reading a request's body within its limits."""

import asyncio
from collections.abc import AsyncIterator

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import JsonValue

from evalbus_gateway.call import Upload
from evalbus_gateway.problems import UnreadableError
from evalbus_shared.errors import InvalidInputError, TooLargeError
from evalbus_shared.messages import say

MAX_JSON_BYTES = 1_000_000
MAX_JSON_DEPTH = 40

_SILENCE_SECONDS = 60


def upload_of(request: web.Request) -> Upload:
    return Upload(_chunks(request), request.content_length)


async def within_limit(upload: Upload, most: int) -> AsyncIterator[bytes]:
    """Counts what arrives too, since a chunked or compressed body does not announce its size."""
    too_large = TooLargeError(say("request.too_large", limit=most), "body")
    if upload.size is not None and upload.size > most:
        raise too_large
    received = 0
    async for chunk in upload.chunks:
        received += len(chunk)
        if received > most:
            raise too_large
        yield chunk


async def read_body(request: web.Request) -> bytes:
    return b"".join([chunk async for chunk in within_limit(upload_of(request), MAX_JSON_BYTES)])


def decode_json(body: bytes) -> dict[str, JsonValue]:
    """No body means `{}`. orjson refuses NaN, infinity and lone surrogates."""
    try:
        value: JsonValue = orjson.loads(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except orjson.JSONDecodeError as error:
        raise UnreadableError(say("request.not_json", cause=error)) from None
    if not isinstance(value, dict):
        raise InvalidInputError(say("request.not_an_object"), "body")
    for key, inner in value.items():
        if _is_deeper(inner, MAX_JSON_DEPTH - 1):
            raise InvalidInputError(say("request.too_deep", limit=MAX_JSON_DEPTH), key)
    return value


def _is_deeper(value: JsonValue, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


async def _chunks(request: web.Request) -> AsyncIterator[bytes]:
    try:
        while chunk := await asyncio.wait_for(request.content.readany(), _SILENCE_SECONDS):
            yield chunk
    except (ConnectionError, TimeoutError, HttpProcessingError, web.RequestPayloadError):
        raise UnreadableError(say("request.incomplete")) from None

"""One try of one call over HTTP."""

import asyncio
from contextlib import suppress

import aiohttp
from pydantic import JsonValue

from evalbus_shared.calling.credentials import Target
from evalbus_shared.calling.failures import CallError, Fault, http_error
from evalbus_shared.calling.responses import (
    MAX_REPLY_BYTES,
    Response,
    parse_json,
    read_response,
    too_large,
)
from evalbus_shared.calling.streams import read_stream
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.security.addresses import DeniedAddressError


async def send(
    session: aiohttp.ClientSession, endpoint: Endpoint, target: Target, body: bytes
) -> Response:
    """Raises `CallError`. The deadline is total, as keep-alive lines defeat a read timeout."""
    try:
        async with (
            asyncio.timeout(endpoint.limits.timeout),
            session.post(
                target.url, data=body, headers=target.headers, allow_redirects=False
            ) as reply,
        ):
            return await _read(endpoint, reply)
    except aiohttp.ClientConnectorError as error:
        raise _not_connected(error) from None
    except TimeoutError:
        detail = f"no whole answer within {endpoint.limits.timeout:g} s"
        raise CallError(Fault.PASSING, "timeout", detail) from None
    except ValueError as error:
        raise CallError(Fault.LASTING, "cannot use the URL or a header", str(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        raise CallError(Fault.PASSING, "connection broken", str(error)) from None
    except RecursionError:
        raise CallError(Fault.REPLY, "reply nested too deeply") from None


async def _read(endpoint: Endpoint, reply: aiohttp.ClientResponse) -> Response:
    if not 200 <= reply.status < 300:
        raise http_error(reply.status, reply.headers, await _error_body(reply))
    if endpoint.protocol != "custom" and _is_stream(endpoint, reply):
        return await read_stream(endpoint.protocol, reply.content.iter_any())
    data = await _whole_body(reply)
    response = read_response(endpoint, reply.headers, parse_json(data))
    response.size = len(data)
    return response


def _is_stream(endpoint: Endpoint, reply: aiohttp.ClientResponse) -> bool:
    """Some servers stream whatever they are asked, and some never do."""
    content_type = reply.headers.get("Content-Type", "")
    return "event-stream" in content_type or (endpoint.stream and "json" not in content_type)


async def _whole_body(reply: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    while chunk := await reply.content.readany():
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            raise too_large()
    return bytes(data)


async def _error_body(reply: aiohttp.ClientResponse) -> JsonValue:
    """The status stands, whatever is wrong with the body."""
    data = b""
    with suppress(CallError, aiohttp.ClientError):
        data = await _whole_body(reply)
        return parse_json(data)
    return data.decode(errors="replace")


def _not_connected(error: aiohttp.ClientConnectorError) -> CallError:
    place = f"{error.host}:{error.port}"
    if isinstance(error.os_error, DeniedAddressError):
        detail = f"{place} may not be called: {error.os_error}"
        return CallError(Fault.LASTING, "address denied", detail)
    return CallError(Fault.PASSING, "cannot connect", f"{place}: {error.os_error}")

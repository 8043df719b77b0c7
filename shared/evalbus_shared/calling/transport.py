"""One try of one call over HTTP."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import aiohttp
from pydantic import JsonValue

from evalbus_shared.calling.credentials import Target
from evalbus_shared.contracts.chat import Completion
from evalbus_shared.process.settings import Settings
from evalbus_shared.protocols.base import WireProtocol
from evalbus_shared.protocols.failures import CallError, Fault, fault_of
from evalbus_shared.protocols.loose_json import MAX_REPLY_BYTES, parse_json, too_large
from evalbus_shared.protocols.sse import read_stream
from evalbus_shared.security.addresses import AddressGuard, DeniedAddressError


class Received(NamedTuple):
    completion: Completion
    size: int
    first_token_at: float | None = None


@dataclass(frozen=True)
class Transport:
    guard: AddressGuard
    http: aiohttp.ClientSession

    async def send(self, protocol: WireProtocol, target: Target, body: bytes) -> Received:
        """Raises `CallError`. The deadline is total, as keep-alive lines defeat a read timeout."""
        seconds = protocol.endpoint.limits.timeout
        if target.proxy:
            await self._check_behind_proxy(target)
        try:
            async with self.http.post(
                target.url,
                data=aiohttp.BytesPayload(body),
                headers=target.headers,
                proxy=target.proxy,
                allow_redirects=False,
                timeout=deadline(seconds),
            ) as response:
                return await _read(protocol, response)
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            raise as_call_error(error, seconds) from None

    async def _check_behind_proxy(self, target: Target) -> None:
        host, port = target.url.raw_host or "", target.url.port or 0
        if refusal := await self.guard.refusal_behind_proxy(host, port):
            raise _denied(f"{host}:{port}", refusal)


@asynccontextmanager
async def open_transport(settings: Settings) -> AsyncIterator[Transport]:
    guard = AddressGuard(settings)
    async with guard.session() as http:
        yield Transport(guard, http)


@lru_cache
def deadline(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, ceil_threshold=math.inf)


async def _read(protocol: WireProtocol, response: aiohttp.ClientResponse) -> Received:
    headers = response.headers
    if not 200 <= response.status < 300:
        raise protocol.classify_failure(response.status, headers, await _error_body(response))
    if protocol.stream and _is_stream(protocol.endpoint.stream, headers.get("Content-Type", "")):
        reply, size, first_token_at = await read_stream(protocol, response.content.iter_any())
        return Received(protocol.read(reply, headers), size, first_token_at)
    data = await whole_body(response)
    return Received(protocol.read(parse_json(data), headers), len(data))


def _is_stream(was_asked_for: bool, content_type: str) -> bool:
    """Some servers stream whatever they are asked, and some never do."""
    return "event-stream" in content_type or (was_asked_for and "json" not in content_type)


async def whole_body(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    while not response.content.at_eof():
        data += await response.content.readany()
        if len(data) > MAX_REPLY_BYTES:
            raise too_large()
    return bytes(data)


async def _error_body(response: aiohttp.ClientResponse) -> JsonValue:
    """The status stands, whatever is wrong with the body."""
    data = b""
    with suppress(CallError, aiohttp.ClientError):
        data = await whole_body(response)
        return parse_json(data)
    return data.decode(errors="replace")


def as_call_error(error: Exception, seconds: float) -> CallError:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            advice = "for a private CA, set EVALBUS_CA_FILE"
            detail = f"{error.host}:{error.port}: {error.certificate_error}; {advice}"
            return CallError(Fault.FATAL, "certificate not trusted", detail)
        case aiohttp.ClientConnectorError(os_error=DeniedAddressError() as refusal):
            return _denied(f"{error.host}:{error.port}", str(refusal))
        case aiohttp.ClientConnectorError():
            detail = f"{error.host}:{error.port}: {error.os_error}"
            return CallError(Fault.TRANSIENT, "cannot connect", detail)
        case aiohttp.ClientHttpProxyError():
            return CallError(fault_of(error.status), f"HTTP {error.status} from the proxy")
        case TimeoutError():
            return CallError(Fault.TRANSIENT, "timeout", f"no whole answer within {seconds:g} s")
        case ValueError():
            return CallError(Fault.FATAL, "cannot use the URL or a header", str(error))
        case RecursionError():
            return CallError(Fault.REFUSED, "reply nested too deeply")
    return CallError(Fault.TRANSIENT, "connection broken", str(error))


def _denied(place: str, refusal: str) -> CallError:
    return CallError(Fault.FATAL, "address denied", f"{place} may not be called: {refusal}")

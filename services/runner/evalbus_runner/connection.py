"""The connection test: one real call to a model."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
import orjson
from pydantic import JsonValue

from evalbus_shared.calling.credentials import fetch_target
from evalbus_shared.calling.failures import CallError
from evalbus_shared.calling.requests import build_request
from evalbus_shared.calling.transport import send
from evalbus_shared.contracts.calling import CheckConnection, ConnectionResult
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.samples import ChatMessage
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.text.replies import read_reply

_LONGEST_WAIT_SECONDS = 60
_LONGEST_ANSWER = 10_000


@dataclass(frozen=True)
class ConnectionChecker:
    backends: Backends
    session: aiohttp.ClientSession

    async def check(self, request: CheckConnection) -> ConnectionResult:
        endpoint = request.endpoint
        endpoint.limits.timeout = min(endpoint.limits.timeout, _LONGEST_WAIT_SECONDS)
        target = await fetch_target(self.backends, endpoint)
        try:
            body = _request_body(endpoint, request.prompt)
        except InvalidInputError as error:
            return ConnectionResult(ok=False, error=f"cannot build the request: {error}")
        started = time.monotonic()
        try:
            response = await send(self.session, endpoint, target, body)
        except CallError as error:
            return ConnectionResult(ok=False, error=str(target.failure(error)))
        answer = target.scrub(read_reply(response.value).text)[:_LONGEST_ANSWER]
        return ConnectionResult(ok=True, answer=answer, latency=time.monotonic() - started)


def _request_body(endpoint: Endpoint, prompt: str) -> bytes:
    variables: Mapping[str, JsonValue] = {"id": "connection-test", "input": prompt}
    messages = [ChatMessage(role="user", content=prompt)]
    return orjson.dumps(build_request(endpoint, messages, variables))

"""The connection test: one real call to a model."""

import time
from dataclasses import dataclass

from evalbus_shared.calling.credentials import fetch_target
from evalbus_shared.calling.step_calls import Calling
from evalbus_shared.contracts.calling import CheckConnection, ConnectionResult
from evalbus_shared.contracts.chat import ChatMessage, ChatRequest
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.protocols import protocol_for
from evalbus_shared.protocols.failures import CallError
from evalbus_shared.text.prompting import with_session
from evalbus_shared.text.replies import read_reply

_ID = "connection-test"
_LONGEST_WAIT_SECONDS = 60
_LONGEST_ANSWER = 10_000


@dataclass(frozen=True)
class ConnectionChecker:
    calling: Calling

    async def check(self, request: CheckConnection) -> ConnectionResult:
        endpoint = request.endpoint
        endpoint.limits.timeout = min(endpoint.limits.timeout, _LONGEST_WAIT_SECONDS)
        protocol = protocol_for(endpoint)
        target = await fetch_target(self.calling.backends, protocol)
        try:
            body = protocol.body(_request(request.prompt))
        except InvalidInputError as error:
            return ConnectionResult(ok=False, error=say("call.cannot_build", cause=error))
        started = time.monotonic()
        try:
            received = await self.calling.transport.send(protocol, target, body)
        except CallError as error:
            return ConnectionResult(ok=False, error=str(target.failure(error)))
        answer = target.scrub(read_reply(received.completion.answer).text)[:_LONGEST_ANSWER]
        return ConnectionResult(ok=True, answer=answer, latency=time.monotonic() - started)


def _request(prompt: str) -> ChatRequest:
    variables = with_session({"id": _ID, "input": prompt}, session=_ID)
    return ChatRequest([ChatMessage(role="user", content=prompt)], variables)

"""The connection test: one real call to a model."""

import time
from dataclasses import dataclass

from evalbus_shared.calling.credentials import fetch_target
from evalbus_shared.calling.step_calls import Calling
from evalbus_shared.contracts.calling import CheckConnection, ConnectionResult
from evalbus_shared.contracts.chat import ChatRequest
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.protocols import protocol_for
from evalbus_shared.protocols.failures import CallError
from evalbus_shared.text import prompting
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
            body = protocol.body(_request(request))
        except InvalidInputError as error:
            problem = say("call.cannot_build", cause=error)
            if request.sample is None:
                problem = say("library.try_a_row", problem=problem)
            return ConnectionResult(ok=False, error=problem)
        started = time.monotonic()
        try:
            received = await self.calling.transport.send(protocol, target, body)
        except CallError as error:
            return ConnectionResult(ok=False, error=str(target.failure(error)))
        answer = target.scrub(read_reply(received.completion.answer).text)[:_LONGEST_ANSWER]
        return ConnectionResult(ok=True, answer=answer, latency=time.monotonic() - started)


def _request(check: CheckConnection) -> ChatRequest:
    sample = check.sample or Sample(position=0, id=_ID, input=check.prompt)
    messages = prompting.render_messages(check.templates, sample)
    return ChatRequest(messages, prompting.with_session(prompting.variables(sample), session=_ID))

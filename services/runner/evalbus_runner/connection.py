"""The connection test: one real call to a model."""

import time
from dataclasses import dataclass
from functools import partial

from evalbus_shared.calling.budget import metering
from evalbus_shared.calling.credentials import Target, fetch_target
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.calling.protocols.base import WireProtocol
from evalbus_shared.calling.protocols.failures import CallError
from evalbus_shared.calling.resources import Calling
from evalbus_shared.calling.tokens import NoTokenError
from evalbus_shared.calling.transport import UnansweredError
from evalbus_shared.domain.calling import CheckConnection, ConnectionResult
from evalbus_shared.domain.chat import ChatRequest, Completion, Tokens
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import edited, say
from evalbus_shared.domain.outputs import Failure, Spent
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text import prompting
from evalbus_shared.domain.text.replies import read_reply
from evalbus_shared.domain.text.tokens import estimated_tokens
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.security import sandbox

_ID = "connection-test"
_LONGEST_WAIT_SECONDS = 60
_LONGEST_ANSWER = 10_000


@dataclass
class _OneCall:
    """Its claim on the workspace's month. It reserves nothing."""

    in_flight: int = 0
    waiting: int = 0


@dataclass(frozen=True)
class ConnectionChecker:
    calling: Calling

    async def check(self, request: CheckConnection) -> ConnectionResult:
        endpoint = request.endpoint
        endpoint.limits.timeout = min(endpoint.limits.timeout, _LONGEST_WAIT_SECONDS)
        endpoint.price = endpoint.price and endpoint.price.charged(in_batches=False)
        protocol = protocol_for(endpoint)
        fetch = partial(fetch_target, self.calling.backends, self.calling.tokens, protocol)
        try:
            target = await fetch()
            result = await self._check_at(target, request, protocol)
            if target.token and target.token.is_given_up:
                result = await self._check_at(await fetch(), request, protocol)
        except NoTokenError as error:
            return ConnectionResult(ok=False, error=str(error.failure))
        return result

    async def _check_at(
        self, target: Target, request: CheckConnection, protocol: WireProtocol
    ) -> ConnectionResult:
        try:
            asked = _request(request)
            body = target.body(asked, protocol.body(asked))
        except InvalidInputError as error:
            problem = say("call.cannot_build", cause=error)
            if request.sample is None:
                problem = say("library.try_a_row", problem=problem)
            return ConnectionResult(ok=False, error=problem)
        return await self._send_within_the_cap(request, protocol, target, body)

    async def _send_within_the_cap(
        self, request: CheckConnection, protocol: WireProtocol, target: Target, body: bytes
    ) -> ConnectionResult:
        month, price = self.calling.scheduler.months.get(request.workspace), request.endpoint.price
        line = month.line_for(request.actor, request.endpoint)
        month.join(claim := _OneCall())
        try:
            await month.renew()
            if reason := month.spent_reason(line):
                return ConnectionResult(ok=False, error=reason)
            month.start_call(line)
            spent = Spent(task=0, model=None)
            started = time.monotonic()
            reply, tokens = await self._send(protocol, target, body, spent)
            latency = time.monotonic() - started
            cost = metering.charge_for(tokens, price, is_estimate=spent.is_incomplete)
            month.end_call(line, tokens.total, cost)
            await month.save()
        finally:
            month.leave(claim)
        if isinstance(reply, Failure):
            return ConnectionResult(ok=False, error=str(reply))
        return await _result_of(request, target, reply, latency)

    async def _send(
        self, protocol: WireProtocol, target: Target, body: bytes, spent: Spent
    ) -> tuple[Completion | Failure, Tokens]:
        """With the tokens to charge."""
        started, asked = time.monotonic(), estimated_tokens(body)
        try:
            completion = (await self.calling.transport.send(protocol, target, body)).completion
        except CallError as error:
            seconds = time.monotonic() - started
            if error.status == 401 and target.token:
                target.token.give_up()
            if isinstance(error, UnansweredError):
                tokens = metering.meter_unanswered(spent, asked, protocol.output_limit(), seconds)
            else:
                tokens = metering.meter_failure(spent, error, asked, seconds)
            return target.failure(error), tokens
        latency = time.monotonic() - started
        return completion, metering.meter_success(spent, completion, asked, latency)


async def _result_of(
    check: CheckConnection, target: Target, completion: Completion, latency: float
) -> ConnectionResult:
    text, _, value = read_reply(completion.answer)
    problem = None
    if check.adapter:
        given = (text if value is None else value, prompting.visible_row(_sample(check)))
        adapt = partial(sandbox.call_each, check.adapter.source, "adapt_answer", [given])
        [adapted] = await compute(adapt, heavy=False)
        if isinstance(adapted, Failure):
            problem = say("library.adapter_fails", problem=edited(str(adapted), target.scrub))
        else:
            text = read_reply(adapted).text
    if problem and check.sample is None:
        problem = say("library.adapt_a_row", problem=problem)
    answer = target.scrub(text)[:_LONGEST_ANSWER]
    return ConnectionResult(ok=problem is None, answer=answer, latency=latency, error=problem)


def _sample(check: CheckConnection) -> Sample:
    return check.sample or Sample(position=0, id=_ID, input=check.prompt)


def _request(check: CheckConnection) -> ChatRequest:
    sample = _sample(check)
    messages = prompting.render_messages(check.templates, sample)
    return ChatRequest(messages, prompting.with_session(prompting.variables(sample), session=_ID))

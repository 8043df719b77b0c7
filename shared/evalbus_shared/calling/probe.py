"""The one call that settles whether a model's failures are its samples' or its own."""

from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from evalbus_shared.calling.backlog import PendingCall
from evalbus_shared.calling.channel import Channel
from evalbus_shared.calling.session import HaltedError
from evalbus_shared.contracts.calling import PLAIN_PROMPT
from evalbus_shared.contracts.chat import ChatMessage, ChatRequest
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.text.tokens import estimated_tokens


async def probe(channel: Channel) -> None:
    """Its reply is used for nothing else."""
    call = _call_that_should_succeed(channel)
    if call is None:
        channel.breaker.close()
        return
    with suppress(HaltedError):
        await channel.make(call, on_end=lambda result, size: None)


def _call_that_should_succeed(channel: Channel) -> PendingCall | None:
    """One that was answered before, or else the plainest. None if there is no telling."""
    breaker = channel.breaker
    earlier = breaker.last_answered or breaker.last_failed
    assert earlier, "a circuit opens only after a failure"
    request, body = earlier.request, earlier.body
    if breaker.last_answered is None:
        messages = [ChatMessage(role="user", content=PLAIN_PROMPT)]
        request = ChatRequest(
            messages, {**request.variables, "input": PLAIN_PROMPT}, request.images
        )
        with suppress(InvalidInputError):
            body = channel.route.protocol.body(request)
        # A custom body may be made of columns alone.
        if body == earlier.body and breaker.has_answered and not breaker.is_stalled:
            return None
    if "session" in request.variables:  # It must not become a turn of a sample's conversation.
        request = replace(request, variables={**request.variables, "session": str(uuid4())})
        with suppress(InvalidInputError):
            body = channel.route.protocol.body(request)
    return PendingCall("probe", request, body, estimated_tokens(body), is_probe=True)

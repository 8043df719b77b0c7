"""`Idempotency-Key`: a POST that is sent again is answered again, and not carried out again."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import structlog

from evalbus_gateway.call import Call
from evalbus_gateway.signing_in import keyed_digest
from evalbus_shared.domain.access import Claim, ClaimRequest, SettleRequest
from evalbus_shared.domain.errors import (
    ConflictError,
    EvalbusError,
    InvalidInputError,
    UnavailableError,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.background import in_background

HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 255

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.1

ReplyT = TypeVar("ReplyT", bound=str | None)

log = structlog.get_logger()


async def once(
    call: Call, key: str, request: bytes, work: Callable[[Call], Awaitable[ReplyT]]
) -> ReplyT | str:
    """The reply that `work` gave, or now gives, for this key. A failure or None is forgotten."""
    if not (0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise InvalidInputError(say("request.bad_idempotency_key", limit=MAX_KEY_LENGTH), HEADER)
    # Digests under the caller's token keep callers apart, and hide a password in the body.
    wanted = ClaimRequest(
        key=keyed_digest(call.token, b"key:" + key.encode()),
        fingerprint=keyed_digest(call.token, request),
        holder=secrets.token_hex(8),
        workspace=call.workspace,
    )
    claim = await _wait_for_turn(call, wanted)
    if claim.state == "done":
        return claim.reply
    reply = None
    try:
        async with in_background(_keep_claim(call, wanted)):
            reply = await work(replace(call, request_id=wanted.key[:32] + wanted.fingerprint[:32]))
        return reply
    finally:
        await _settle(call, SettleRequest(key=wanted.key, holder=wanted.holder, reply=reply))


async def _wait_for_turn(call: Call, wanted: ClaimRequest) -> Claim:
    for _ in range(round(_WAIT_SECONDS / _POLL_SECONDS)):
        claim = await call.ask(wanted)
        if claim.state != "busy":
            return claim
        await asyncio.sleep(_POLL_SECONDS)
    raise ConflictError(say("request.under_way"), HEADER)


async def _keep_claim(call: Call, wanted: ClaimRequest) -> None:
    while True:
        await asyncio.sleep(call.backends.settings.lease_seconds / 3)
        with suppress(UnavailableError):
            await call.ask(wanted)


async def _settle(call: Call, outcome: SettleRequest) -> None:
    """The caller is told the true outcome even if it cannot be kept."""
    try:
        await call.ask(outcome)
    except EvalbusError as error:
        log.warning("idempotency key left to expire", cause=str(error))

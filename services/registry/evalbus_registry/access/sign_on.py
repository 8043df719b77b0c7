"""A sign-in through the identity provider, from the first redirect to the session.

What it must remember in between is encrypted as a ticket, which the browser keeps. So any replica
can finish a sign-in, only the browser that began it can, and beginning one stores nothing.
"""

import hmac
from datetime import datetime, timedelta

import structlog

from evalbus_registry.access.accounts import digest, new_secret
from evalbus_registry.access.expiry import Expiring, has_passed
from evalbus_registry.access.oidc import Attempt, Provider
from evalbus_registry.access.people import People
from evalbus_registry.access.sessions import Sessions
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import (
    ConflictError,
    EvalbusError,
    NotFoundError,
    UnauthorizedError,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.sign_on import (
    SIGN_ON_SECONDS,
    FinishSignOn,
    SignOnEnd,
    SignOnStart,
    StartSignOn,
)
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.security.crypto import seal, unseal
from evalbus_shared.platform.store.collection import Collection

log = structlog.get_logger()


class Ticket(Attempt):
    destination: str
    expires_at: datetime


class UsedTicket(Expiring):
    state_hash: str

    def key(self) -> str:
        return self.state_hash


class SignOn:
    def __init__(self, backends: Backends, people: People, sessions: Sessions) -> None:
        self.used = Collection(backends.documents, "used_sign_ons", UsedTicket)
        self._settings = backends.settings
        self._provider = Provider(backends.settings)
        self._people = people
        self._sessions = sessions

    async def start(self, request: StartSignOn) -> SignOnStart:
        self._check_is_set_up()
        ticket = Ticket(
            redirect_uri=request.redirect_uri,
            state=new_secret(),
            nonce=new_secret(),
            verifier=new_secret(),
            destination=request.destination,
            expires_at=now() + timedelta(seconds=SIGN_ON_SECONDS),
        )
        return SignOnStart(
            url=await self._provider.authorization_url(ticket),
            state=ticket.state,
            ticket=seal(self._settings, ticket.model_dump_json()),
        )

    async def finish(self, request: FinishSignOn) -> SignOnEnd:
        self._check_is_set_up()
        try:
            return await self._finish(self._ticket_of(request), request.code)
        except EvalbusError as error:
            log.warning("single sign-on refused", cause=error.detail)
            raise

    async def _finish(self, ticket: Ticket, code: str) -> SignOnEnd:
        identity = await self._provider.identify(ticket, code)
        used = UsedTicket(state_hash=digest(ticket.state), expires_at=ticket.expires_at)
        if not await self.used.add(used):
            raise UnauthorizedError(say("sign_on.used"))
        is_administrator = self._settings.oidc_administrator_group in identity.groups
        person, caller = await self._people.admit(identity, is_administrator)
        session = await self._sessions.open_for(person, caller)
        return SignOnEnd(session=session, destination=ticket.destination)

    def _ticket_of(self, request: FinishSignOn) -> Ticket:
        try:
            ticket = Ticket.model_validate_json(unseal(self._settings, request.ticket))
        except (ConflictError, ValueError):
            raise UnauthorizedError(say("sign_on.wrong_state")) from None
        is_own = hmac.compare_digest(digest(ticket.state), digest(request.state))
        if not is_own or has_passed(ticket.expires_at):
            raise UnauthorizedError(say("sign_on.wrong_state"))
        return ticket

    def _check_is_set_up(self) -> None:
        if not self._settings.oidc_issuer:
            raise NotFoundError(say("sign_on.not_set_up"))

"""Telling who holds a token, and the console's sign-in sessions."""

import hmac
from datetime import timedelta

from evalbus_registry.access.accounts import (
    Account,
    Accounts,
    account_key,
    digest,
    new_secret,
    no_such_member,
)
from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.expiry import Expiring, has_passed
from evalbus_registry.access.passwords import Passwords
from evalbus_registry.access.people import People, StoredPerson
from evalbus_registry.access.token_use import TokenUse
from evalbus_shared.domain.access import (
    FIRST_ADMINISTRATOR,
    AuditEntry,
    Authenticate,
    Caller,
    ChangePassword,
    EndSessions,
    RecordChange,
    Session,
    SignInWithPassword,
    SignInWithToken,
    SignOut,
)
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import InvalidInputError, UnauthorizedError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.store.collection import Collection

SESSION_LIFETIME = timedelta(days=7)

_SESSION_PREFIX = "evs_"
_PERSON_PREFIX = "@/"  # no workspace can be called `@`
_FIRST_ADMINISTRATOR_KEY = account_key(None, FIRST_ADMINISTRATOR)


class StoredSession(Expiring):
    """`proof` ties the session to the stamp of its account or person, and gives away no secret."""

    token_hash: str
    account: str
    proof: str

    def key(self) -> str:
        return self.token_hash

    def tags(self) -> tuple[str, ...]:
        return (self.account,)


class Sessions:
    def __init__(
        self,
        backends: Backends,
        people: People,
        passwords: Passwords,
        token_use: TokenUse,
        audit: AuditTrail,
    ) -> None:
        self.stored = Collection(backends.documents, "sessions", StoredSession)
        self._settings = backends.settings
        self._accounts = Accounts(backends.documents)
        self._people = people
        self._passwords = passwords
        self._token_use = token_use
        self._audit = audit
        admin_token = backends.settings.admin_token
        self._first = _first_administrator(admin_token.get_secret_value()) if admin_token else None

    async def authenticate(self, request: Authenticate) -> Caller:
        holder = await self._token_holder(request.token) or await self._signed_in(request.token)
        if isinstance(holder, Account):
            _check_has_not_expired(holder, "Authorization")
            if holder.token_hash and not request.is_recheck:
                await self._token_use.count(holder)
            return holder.as_caller()
        if holder and (caller := await self._people.as_caller(holder)):
            return caller
        raise UnauthorizedError(say("access.unknown_session"), "Authorization")

    async def sign_in_with_password(self, request: SignInWithPassword) -> Session:
        workspace, name = request.workspace, request.name.strip(" \t")
        account = await self._accounts.known_in(workspace, name)
        # Counted by account, or each workspace named would buy more guesses at an administrator.
        key = account.key() if account else account_key(workspace, name)
        is_right = await self._passwords.attempt(key, account, request.password)
        if account is None or not is_right:
            raise UnauthorizedError(say("access.wrong_password"), "password")
        return await self._open(account.key(), account.stamp, account.as_caller(), SESSION_LIFETIME)

    async def sign_in_with_token(self, request: SignInWithToken) -> Session:
        account = await self._token_holder(request.token)
        if account is None:
            raise UnauthorizedError(say("access.wrong_token"), "token")
        _check_has_not_expired(account, "token")
        return await self._open(account.key(), account.stamp, account.as_caller(), SESSION_LIFETIME)

    async def open_for(self, person: StoredPerson, caller: Caller) -> Session:
        lifetime = timedelta(hours=self._settings.oidc_session_hours)
        return await self._open(
            _PERSON_PREFIX + person.key(), self._stamp(person), caller, lifetime
        )

    async def sign_out(self, request: SignOut) -> None:
        await self.stored.delete(digest(request.token))

    async def end_all(self, request: EndSessions) -> None:
        async for session in self.stored.scan(Selection(tag=await self._holder_key(request))):
            await self.stored.delete(session.key())

    async def change_password(self, request: ChangePassword) -> None:
        if request.caller.single_sign_on:
            raise InvalidInputError(say("access.password_is_the_providers"), "current")
        key = account_key(request.caller.workspace, request.caller.name)
        account = await self._accounts.get(key)
        if account is None or account.password_hash is None:
            raise InvalidInputError(say("access.you_have_no_password"), "current")
        if not await self._passwords.attempt(key, account, request.current):
            raise InvalidInputError(say("access.not_your_password"), "current")
        password_hash = await self._passwords.hash(request.new)
        await self._accounts.update(key, lambda stored: stored.set_password(password_hash))

    async def _holder_key(self, request: EndSessions) -> str:
        key = account_key(request.workspace, request.name)
        if key == _FIRST_ADMINISTRATOR_KEY or await self._accounts.get(key):
            return key
        if request.workspace is None or await self._people.member(request.workspace, request.name):
            return _PERSON_PREFIX + request.name
        raise no_such_member(request.workspace, request.name)

    async def _token_holder(self, token: str) -> Account | None:
        token = token.strip()
        if self._first and hmac.compare_digest(self._first.stamp, digest(token)):
            return self._first
        return await self._accounts.with_token(token)

    async def _signed_in(self, token: str) -> Account | StoredPerson | None:
        session = await self.stored.get(digest(token))
        if session is None or session.is_expired:
            return None
        if session.account.startswith(_PERSON_PREFIX):
            person = await self._people.stored.get(session.account.removeprefix(_PERSON_PREFIX))
            return (
                person if person and session.proof == _proof(token, self._stamp(person)) else None
            )
        is_first = session.account == _FIRST_ADMINISTRATOR_KEY
        account = self._first if is_first else await self._accounts.get(session.account)
        if account is None or (account.password_hash and not self._passwords.are_allowed):
            return None
        return account if session.proof == _proof(token, account.stamp) else None

    def _stamp(self, person: StoredPerson) -> str:
        """It follows the settings that a sign-in relied on, so changing one ends the session."""
        settings = self._settings
        return ascii((person.stamp, settings.oidc_issuer, settings.oidc_administrator_group))

    async def _open(self, holder: str, stamp: str, caller: Caller, lifetime: timedelta) -> Session:
        token = new_secret(_SESSION_PREFIX)
        session = StoredSession(
            token_hash=digest(token),
            account=holder,
            proof=_proof(token, stamp),
            expires_at=now() + lifetime,
        )
        entry = AuditEntry(actor=caller.name, action="sign_in", target="me/sessions")
        for workspace in {caller.workspace, *caller.roles}:
            await self._audit.record(RecordChange(workspace=workspace, entry=entry))
        await self.stored.add(session)
        return Session(token=token, caller=caller, expires_at=session.expires_at)


def _first_administrator(admin_token: str) -> Account:
    """It is never stored, and its stamp follows the token, so a new token ends its sessions."""
    stamp = digest(admin_token.strip() or admin_token)
    return Account(workspace=None, name=FIRST_ADMINISTRATOR, role="administrator", stamp=stamp)


def _check_has_not_expired(account: Account, field: str) -> None:
    if has_passed(account.expires_at):
        time = f"{account.expires_at:%Y-%m-%d %H:%M} UTC"
        raise UnauthorizedError(say("access.token_expired", time=time), field)


def _proof(token: str, stamp: str) -> str:
    return digest(token + stamp)

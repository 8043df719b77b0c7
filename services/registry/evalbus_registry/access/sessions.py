"""Telling who holds a token, and the console's sign-in sessions."""

import hmac
from datetime import timedelta

from evalbus_registry.access.accounts import Account, Accounts, account_key, digest, new_secret
from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.expiry import Expiring
from evalbus_registry.access.passwords import Passwords
from evalbus_shared.contracts.access import (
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
from evalbus_shared.contracts.base import now
from evalbus_shared.errors import InvalidInputError, UnauthorizedError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.documents import Selection
from evalbus_shared.store.collection import Collection

SESSION_LIFETIME = timedelta(days=7)

_SESSION_PREFIX = "evs_"
_FIRST_ADMINISTRATOR_KEY = account_key(None, FIRST_ADMINISTRATOR)


class StoredSession(Expiring):
    """`proof` ties the session to its account's stamp, and gives away no secret."""

    token_hash: str
    account: str
    proof: str

    def key(self) -> str:
        return self.token_hash

    def tags(self) -> tuple[str, ...]:
        return (self.account,)


class Sessions:
    def __init__(
        self, backends: Backends, accounts: Accounts, passwords: Passwords, audit: AuditTrail
    ) -> None:
        self.stored = Collection(backends.documents, "sessions", StoredSession)
        self._accounts = accounts
        self._passwords = passwords
        self._audit = audit
        admin_token = backends.settings.admin_token
        self._first = _first_administrator(admin_token.get_secret_value()) if admin_token else None

    async def authenticate(self, request: Authenticate) -> Caller:
        account = await self._token_holder(request.token) or await self._signed_in(request.token)
        if account is None:
            raise UnauthorizedError("this token is wrong, revoked or expired", "Authorization")
        return account.as_caller()

    async def sign_in_with_password(self, request: SignInWithPassword) -> Session:
        account = await self._accounts.known_in(request.workspace, request.name)
        # Counted by account, or each workspace named would buy more guesses at an administrator.
        key = account.key() if account else account_key(request.workspace, request.name)
        password_hash = account.password_hash if account else None
        is_right = await self._passwords.attempt(key, password_hash, request.password)
        if account is None or not is_right:
            raise UnauthorizedError("the workspace, name or password is wrong", "password")
        return await self._open(account)

    async def sign_in_with_token(self, request: SignInWithToken) -> Session:
        account = await self._token_holder(request.token)
        if account is None:
            raise UnauthorizedError("this token is wrong or revoked", "token")
        return await self._open(account)

    async def sign_out(self, request: SignOut) -> None:
        await self.stored.delete(digest(request.token))

    async def end_all(self, request: EndSessions) -> None:
        key = account_key(request.workspace, request.name)
        if key != _FIRST_ADMINISTRATOR_KEY:
            await self._accounts.existing(request.workspace, request.name)
        async for session in self.stored.scan(Selection(tag=key)):
            await self.stored.delete(session.key())

    async def change_password(self, request: ChangePassword) -> None:
        key = account_key(request.caller.workspace, request.caller.name)
        account = await self._accounts.get(key)
        if account is None or account.password_hash is None:
            raise InvalidInputError("you sign in by token, and have no password", "current")
        if not await self._passwords.attempt(key, account.password_hash, request.current):
            raise InvalidInputError("this is not your present password", "current")
        password_hash = await self._passwords.hash(request.new)
        await self._accounts.update(key, lambda stored: stored.set_password(password_hash))

    async def _token_holder(self, token: str) -> Account | None:
        if self._first and hmac.compare_digest(self._first.stamp, digest(token)):
            return self._first
        return await self._accounts.with_token(token)

    async def _signed_in(self, token: str) -> Account | None:
        session = await self.stored.get(digest(token))
        if session is None or session.is_expired:
            return None
        is_first = session.account == _FIRST_ADMINISTRATOR_KEY
        account = self._first if is_first else await self._accounts.get(session.account)
        return account if account and session.proof == _proof(token, account) else None

    async def _open(self, account: Account) -> Session:
        token = new_secret(_SESSION_PREFIX)
        session = StoredSession(
            token_hash=digest(token),
            account=account.key(),
            proof=_proof(token, account),
            expires_at=now() + SESSION_LIFETIME,
        )
        entry = AuditEntry(actor=account.name, action="sign_in", target="me/sessions")
        await self._audit.record(RecordChange(workspace=account.workspace, entry=entry))
        await self.stored.add(session)
        return Session(token=token, caller=account.as_caller(), expires_at=session.expires_at)


def _first_administrator(admin_token: str) -> Account:
    """It is never stored, and its stamp follows the token, so a new token ends its sessions."""
    return Account(
        workspace=None, name=FIRST_ADMINISTRATOR, role="administrator", stamp=digest(admin_token)
    )


def _proof(token: str, account: Account) -> str:
    return digest(token + account.stamp)

"""An account is one member of one workspace, or one administrator of the installation.

Two workspaces' members share nothing, whatever their names, so the admin of one has no way into
the other.
"""

import hashlib
import secrets
from datetime import datetime

from pydantic import Field

from evalbus_shared.domain.access import Caller, Member
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.access import Rank
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

HAS_TOKEN = "token"


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """Enough for tokens, which are too random to guess. Passwords get argon2."""
    return hashlib.sha256(secret.encode()).hexdigest()


def scope_prefix(workspace: str | None) -> str:
    """No workspace can be called `*`."""
    return "*/" if workspace is None else f"{workspace}/"


def account_key(workspace: str | None, name: str) -> str:
    return scope_prefix(workspace) + name


def no_such_member(workspace: str | None, name: str) -> NotFoundError:
    if workspace is None:
        return NotFoundError(say("access.no_administrator", name=name), "name")
    return NotFoundError(say("access.no_member", name=name), "name")


class Account(Document):
    """Sessions carry the `stamp` that the account had at sign-in. A new stamp ends them all."""

    workspace: str | None
    name: str
    role: Rank
    password_hash: str | None = None
    token_hash: str | None = None
    stamp: str = Field(default_factory=new_secret)
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime | None = None
    rpm: int | None = None

    def key(self) -> str:
        return account_key(self.workspace, self.name)

    def tags(self) -> tuple[str, ...]:
        by_token = (HAS_TOKEN, f"token:{self.token_hash}") if self.token_hash else ()
        return (f"name:{self.name}", *by_token)

    def set_password(self, password_hash: str) -> None:
        self.password_hash = password_hash
        self.stamp = new_secret()

    def as_caller(self) -> Caller:
        return Caller(name=self.name, workspace=self.workspace, role=self.role)

    def as_member(self) -> Member:
        member = Member(
            name=self.name,
            role=self.role,
            signs_in_by=None,
            created_at=self.created_at,
            expires_at=self.expires_at,
            rpm=self.rpm,
        )
        if self.token_hash or self.password_hash:
            member.signs_in_by = "token" if self.token_hash else "password"
        return member


class Accounts(Collection[Account]):
    def __init__(self, documents: Documents) -> None:
        super().__init__(documents, "accounts", Account)

    async def known_in(self, workspace: str, name: str) -> Account | None:
        """The workspace's member of that name, or else the administrator."""
        member = await self.get(account_key(workspace, name))
        return member or await self.get(account_key(None, name))

    async def with_token(self, token: str) -> Account | None:
        return next(iter(await self.tagged(f"token:{digest(token)}")), None)

    async def anywhere(self, name: str) -> Account | None:
        page = await self.page(Selection(tag=f"name:{name}"), 1)
        return page.items[0] if page.items else None

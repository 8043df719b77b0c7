"""Adding, changing and removing members, tokens and administrators."""

from datetime import datetime
from typing import Any

from evalbus_registry.access.accounts import (
    HAS_TOKEN,
    Account,
    Accounts,
    account_key,
    digest,
    new_secret,
    no_such_member,
    scope_prefix,
)
from evalbus_registry.access.expiry import has_passed
from evalbus_registry.access.passwords import Passwords
from evalbus_registry.access.people import People
from evalbus_registry.access.token_use import TokenUse
from evalbus_shared.domain.access import (
    ADMINISTRATORS,
    FIRST_ADMINISTRATOR,
    MEMBERS,
    TOKENS,
    Member,
    NewToken,
)
from evalbus_shared.domain.base import Page, WorkspaceRequest
from evalbus_shared.domain.errors import ConflictError, InvalidInputError, NotFoundError
from evalbus_shared.domain.kinds import (
    AnyKind,
    DeleteEntry,
    EntryHandlers,
    GetEntry,
    ListEntries,
    SaveEntry,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.revisions import check_revision
from evalbus_shared.domain.specs.access import Rank, TokenSpec
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.paging import fit_page

_TOKEN_PREFIX = "evb_"


async def can_review(documents: Documents, workspace: str, name: str) -> bool:
    if name == FIRST_ADMINISTRATOR:
        return True
    account = await Accounts(documents).known_in(workspace, name)
    caller = account.as_caller() if account else await People(documents).caller_named(name)
    return caller is not None and caller.within(workspace).may("reviewer", workspace)


class Members(EntryHandlers):
    """A workspace's members are its accounts, and the people whose groups have a role in it."""

    kind: AnyKind = MEMBERS
    _tag: str | None = None

    def __init__(
        self, accounts: Accounts, people: People, passwords: Passwords, token_use: TokenUse
    ) -> None:
        self._accounts = accounts
        self._people = people
        self._passwords = passwords
        self._token_use = token_use

    async def save(self, request: SaveEntry[Any, Any]) -> Member:
        return await self._save(request, request.spec.role)

    async def get(self, request: GetEntry[Any]) -> Member:
        scope = self._scope(request)
        if account := await self._accounts.get(account_key(scope, request.name)):
            return (await self._token_use.shown([account]))[0]
        if member := await self._person(scope, request.name):
            return member
        raise no_such_member(scope, request.name)

    async def page(self, request: ListEntries[Any]) -> Page[Member]:
        scope, most = self._scope(request), request.limit + 1
        prefix = scope_prefix(scope)
        after = request.cursor and prefix + request.cursor
        accounts = await self._accounts.page(Selection(prefix, self._tag, after), most)
        members = await self._token_use.shown(accounts.items)
        if scope is not None and self._tag is None:
            members += await self._people.members(scope, request.cursor, most)
        members.sort(key=lambda member: member.name)
        has_more = len(members) > request.limit
        return fit_page(members[: request.limit], has_more, lambda member: member.name)

    async def delete(self, request: DeleteEntry) -> None:
        account = await self._account(self._scope(request), request.name)
        await self._accounts.delete(account.key())
        await self._token_use.forget(account)

    def _scope(self, request: WorkspaceRequest[Any]) -> str | None:
        return request.workspace

    async def _save(self, request: SaveEntry[Any, Any], role: Rank) -> Member:
        password = request.spec.password
        password_hash = await self._passwords.hash(password) if password else None
        if request.replace:
            return await self._change(request, role, password_hash)
        self._passwords.check_allowed()
        scope, name = self._scope(request), request.name
        account = Account(workspace=scope, name=name, role=role, password_hash=password_hash)
        await self._add(account)
        return account.as_member()

    async def _account(self, workspace: str | None, name: str) -> Account:
        if account := await self._accounts.get(account_key(workspace, name)):
            return account
        if member := await self._person(workspace, name):
            raise ConflictError(say("access.from_groups", name=name, groups=member.groups), "name")
        raise no_such_member(workspace, name)

    async def _person(self, workspace: str | None, name: str) -> Member | None:
        return await self._people.member(workspace, name) if workspace else None

    async def _add(self, account: Account) -> None:
        if await self._is_reserved(account) or not await self._accounts.add(account):
            raise ConflictError(say("access.name_taken", name=account.name), "name")

    async def _is_reserved(self, account: Account) -> bool:
        """Administrators and people act in many workspaces, where a name must still mean one."""
        if account.name == FIRST_ADMINISTRATOR or await self._people.stored.get(account.name):
            return True
        if account.workspace is None:
            return await self._accounts.anywhere(account.name) is not None
        return await self._accounts.get(account_key(None, account.name)) is not None

    async def _change(
        self, request: SaveEntry[Any, Any], role: Rank, password_hash: str | None
    ) -> Member:
        def change(account: Account) -> Account:
            check_revision(request.revision, account.as_member(), self.kind.spec)
            if password_hash and account.token_hash:
                raise InvalidInputError(say("access.signs_in_by_token"), "password")
            account.role = role
            if password_hash:
                account.set_password(password_hash)
            return account

        key = (await self._account(self._scope(request), request.name)).key()
        [member] = await self._token_use.shown([await self._accounts.update(key, change)])
        if password_hash:
            await self._passwords.forget_attempts(key)
        return member


class Administrators(Members):
    """The members of the installation itself."""

    kind = ADMINISTRATORS

    async def save(self, request: SaveEntry[Any, Any]) -> Member:
        return await self._save(request, "administrator")

    def _scope(self, request: WorkspaceRequest[Any]) -> None:
        return None


class Tokens(Members):
    """The members that sign in by token."""

    kind = TOKENS
    _tag = HAS_TOKEN

    async def save(self, request: SaveEntry[Any, Any]) -> Member:
        if request.replace:
            return await self._change_limits(request)
        _check_is_ahead(request.spec.expires_at)
        token = new_secret(_TOKEN_PREFIX)
        account = Account(
            workspace=request.workspace, token_hash=digest(token), **dict(request.spec)
        )
        await self._add(account)
        return NewToken(token=token, **account.as_member().model_dump())

    async def get(self, request: GetEntry[Any]) -> Member:
        member = await super().get(request)
        if member.signs_in_by != "token":
            raise NotFoundError(say("access.no_token", name=request.name), "name")
        return member

    async def delete(self, request: DeleteEntry) -> None:
        await self.get(TOKENS.get(workspace=request.workspace, name=request.name))
        await super().delete(request)

    async def _change_limits(self, request: SaveEntry[Any, Any]) -> Member:
        spec: TokenSpec = request.spec

        def change(account: Account) -> Account:
            if account.token_hash is None:
                raise NotFoundError(say("access.no_token", name=spec.name), "name")
            check_revision(request.revision, account.as_member(), TokenSpec)
            if spec.expires_at != account.expires_at:
                _check_is_ahead(spec.expires_at)
            account.role, account.expires_at, account.rpm = spec.role, spec.expires_at, spec.rpm
            return account

        key = (await self._account(request.workspace, spec.name)).key()
        [member] = await self._token_use.shown([await self._accounts.update(key, change)])
        return member


def _check_is_ahead(expires_at: datetime | None) -> None:
    if has_passed(expires_at):
        raise InvalidInputError(say("access.expiry_has_passed"), "expires_at")

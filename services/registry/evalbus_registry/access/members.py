"""Adding, changing and removing members, tokens and administrators."""

from evalbus_registry.access.accounts import (
    HAS_TOKEN,
    Account,
    Accounts,
    account_key,
    digest,
    new_secret,
    scope_prefix,
)
from evalbus_registry.access.passwords import Passwords
from evalbus_shared.contracts.access import (
    FIRST_ADMINISTRATOR,
    CreateToken,
    DeleteMember,
    GetMember,
    ListMembers,
    Member,
    NewToken,
    SaveMember,
)
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.revisions import check_revision
from evalbus_shared.errors import ConflictError, InvalidInputError
from evalbus_shared.ports.documents import Documents, Selection
from evalbus_shared.specs.access import MemberSpec

_TOKEN_PREFIX = "evb_"


async def can_review(documents: Documents, workspace: str, name: str) -> bool:
    if name == FIRST_ADMINISTRATOR:
        return True
    account = await Accounts(documents).known_in(workspace, name)
    return account is not None and account.as_caller().may("reviewer", workspace)


class Members:
    def __init__(self, accounts: Accounts, passwords: Passwords) -> None:
        self._accounts = accounts
        self._passwords = passwords

    async def save(self, request: SaveMember) -> Member:
        password_hash = await self._passwords.hash(request.password) if request.password else None
        if request.replace:
            return await self._change(request, password_hash)
        account = Account(
            workspace=request.workspace,
            name=request.name,
            role=request.role,
            password_hash=password_hash,
        )
        await self._add(account)
        return account.as_member()

    async def create_token(self, request: CreateToken) -> NewToken:
        token = new_secret(_TOKEN_PREFIX)
        account = Account(
            workspace=request.workspace,
            name=request.name,
            role=request.role,
            token_hash=digest(token),
        )
        await self._add(account)
        return NewToken(token=token, **account.as_member().model_dump())

    async def get(self, request: GetMember) -> Member:
        return (await self._accounts.existing(request.workspace, request.name)).as_member()

    async def page(self, request: ListMembers) -> Page[Member]:
        prefix = scope_prefix(request.workspace)
        tag = HAS_TOKEN if request.only_tokens else None
        after = request.cursor and prefix + request.cursor
        page = await self._accounts.page(Selection(prefix, tag, after), request.limit)
        members = [account.as_member() for account in page.items]
        return Page(items=members, next=page.next and page.next.removeprefix(prefix))

    async def delete(self, request: DeleteMember) -> None:
        account = await self._accounts.existing(request.workspace, request.name)
        await self._accounts.delete(account.key())

    async def _add(self, account: Account) -> None:
        if await self._is_reserved(account) or not await self._accounts.add(account):
            raise ConflictError(f"the name '{account.name}' is taken", "name")

    async def _is_reserved(self, account: Account) -> bool:
        """Administrators act in every workspace, where a name must still mean one person."""
        if account.name == FIRST_ADMINISTRATOR:
            return True
        if account.workspace is None:
            return await self._accounts.anywhere(account.name) is not None
        return await self._accounts.get(account_key(None, account.name)) is not None

    async def _change(self, request: SaveMember, password_hash: str | None) -> Member:
        def change(account: Account) -> Member:
            check_revision(request.revision, account.as_member(), MemberSpec)
            if password_hash and account.token_hash:
                raise InvalidInputError("this member signs in by token", "password")
            account.role = request.role
            if password_hash:
                account.set_password(password_hash)
            return account.as_member()

        key = (await self._accounts.existing(request.workspace, request.name)).key()
        member = await self._accounts.update(key, change)
        if password_hash:
            await self._passwords.forget_attempts(key)
        return member

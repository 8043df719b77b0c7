"""The people who come in by single sign-on.

A person is known by issuer and subject, and has one name in the whole installation, which no
account shares. Their roles are never stored: each request works them out from their groups.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count

from pydantic import Field

from evalbus_registry.access.accounts import Accounts, digest, new_secret
from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.groups import Groups, highest
from evalbus_registry.access.oidc import Identity
from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    FIRST_ADMINISTRATOR,
    RANKS,
    AuditEntry,
    Caller,
    Change,
    Member,
    RecordChange,
)
from evalbus_shared.domain.base import Page, now
from evalbus_shared.domain.errors import ForbiddenError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.sign_on import DeletePerson, ListPeople, Person
from evalbus_shared.domain.specs.access import Rank, Role
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

_LONGEST_NAME = 190  # leaves room for a number


class StoredPerson(Document):
    """Like an account's, the `stamp` ties sessions to this person and not to a later namesake."""

    shown: Person
    stamp: str = Field(default_factory=new_secret)
    created_at: datetime = Field(default_factory=now)

    def key(self) -> str:
        return self.shown.name

    def tags(self) -> tuple[str, ...]:
        return (_identity_tag(self.shown), *map(_group_tag, self.shown.groups))

    def as_member(self, roles: Mapping[str, Role]) -> Member | None:
        """Of the workspace that gives these roles to groups."""
        if not (groups := [group for group in self.shown.groups if group in roles]):
            return None
        return Member(
            name=self.shown.name,
            role=highest(roles[group] for group in groups),
            signs_in_by=None,
            created_at=self.created_at,
            groups=groups,
        )


class People:
    def __init__(self, documents: Documents) -> None:
        self.stored = Collection(documents, "people", StoredPerson)
        self._accounts = Accounts(documents)
        self._groups = Groups(documents)
        self._audit = AuditTrail(documents)

    async def admit(
        self, identity: Identity, is_administrator: bool
    ) -> tuple[StoredPerson, Caller]:
        """Someone who is known gets their new groups even if these leave them with no role."""
        shown = Person(
            name=_usable(identity.name),
            issuer=identity.issuer,
            subject=identity.subject,
            groups=identity.groups,
            is_administrator=is_administrator,
            signed_in_at=now(),
        )
        if known := await self.stored.tagged(_identity_tag(shown)):
            person = await self._renew(known[0].key(), shown)
            await self._audit_roles(known[0].shown, person.shown, actor=person.shown.name)
        else:
            person = StoredPerson(shown=shown)
            if await self.as_caller(person):
                person = await self._add(shown)
        if (caller := await self.as_caller(person)) is None:
            raise ForbiddenError(
                identity.no_groups or say("sign_on.no_role", count=len(identity.groups))
            )
        return person, caller

    async def as_caller(self, person: StoredPerson) -> Caller | None:
        """None for someone with no role anywhere."""
        name = person.shown.name
        if person.shown.is_administrator:
            return Caller(name=name, workspace=None, role="administrator", single_sign_on=True)
        if not (roles := await self._groups.roles_of(person.shown.groups)):
            return None
        home = DEFAULT_WORKSPACE if DEFAULT_WORKSPACE in roles else min(roles)
        return Caller(name=name, workspace=home, role=roles[home], single_sign_on=True, roles=roles)

    async def caller_named(self, name: str) -> Caller | None:
        person = await self.stored.get(name)
        return await self.as_caller(person) if person else None

    async def member(self, workspace: str, name: str) -> Member | None:
        person = await self.stored.get(name)
        return person.as_member(await self._groups.in_workspace(workspace)) if person else None

    async def members(self, workspace: str, after: str | None, most: int) -> list[Member]:
        """In any order. The first `most` by name are among them."""
        roles = await self._groups.in_workspace(workspace)
        found: dict[str, StoredPerson] = {}
        for group in roles:
            page = await self.stored.page(Selection(tag=_group_tag(group), after=after), most)
            found |= {person.key(): person for person in page.items}
        return [member for person in found.values() if (member := person.as_member(roles))]

    async def page(self, request: ListPeople) -> Page[Person]:
        return await self.stored.listed(request, Selection(), lambda person: person.shown)

    async def delete(self, request: DeletePerson) -> None:
        if (person := await self.stored.get(request.name)) is None:
            raise NotFoundError(say("sign_on.no_person", name=request.name), "name")
        await self.stored.delete(request.name)
        await self._audit_roles(person.shown, None, request.actor)

    async def reviewing_only_by(self, workspace: str, group: str) -> list[str]:
        """Those whom no other group lets submit a review there."""
        roles = await self._groups.in_workspace(workspace)
        if not _may_review(roles.pop(group, None)):
            return []
        names = []
        async for person in self.stored.scan(Selection(tag=_group_tag(group))):
            member = person.as_member(roles)
            if not (person.shown.is_administrator or (member and _may_review(member.role))):
                names.append(person.shown.name)
        return names

    async def _audit_roles(self, before: Person, after: Person | None, actor: str) -> None:
        """The provider changes a person's groups, so no route of ours has audited it."""
        old, new = await self._roles_of(before), await self._roles_of(after)
        for workspace in old.keys() | new.keys():
            if old.get(workspace) != new.get(workspace):
                entry = AuditEntry(
                    actor=actor,
                    action="change_role" if workspace in new else "lose_role",
                    target=f"{'members' if workspace else 'people'}/{before.name}",
                    changes=[
                        Change(key="role", before=old.get(workspace), after=new.get(workspace))
                    ],
                )
                await self._audit.record(RecordChange(workspace=workspace, entry=entry))

    async def _roles_of(self, person: Person | None) -> dict[str | None, Rank]:
        """By workspace. An administrator's role is under None."""
        if person is None:
            return {}
        roles: dict[str | None, Rank] = {None: "administrator"} if person.is_administrator else {}
        roles.update((await self._groups.roles_of(person.groups)).items())
        return roles

    async def _renew(self, name: str, shown: Person) -> StoredPerson:
        def renew(person: StoredPerson) -> StoredPerson:
            if _identity_tag(person.shown) != _identity_tag(shown):
                raise NotFoundError(say("sign_on.no_person", name=name))
            person.shown = shown.model_copy(update={"name": name})
            return person

        return await self.stored.update(name, renew)

    async def _add(self, shown: Person) -> StoredPerson:
        """Two first sign-ins at once try the same names in turn, and so end as one person."""
        names = _names_from(shown.name)
        while True:
            name = next(names)
            if name == FIRST_ADMINISTRATOR or await self._accounts.anywhere(name):
                continue
            person = StoredPerson(shown=shown.model_copy(update={"name": name}))
            if await self.stored.add(person):
                return person
            holder = await self.stored.get(name)
            if holder and _identity_tag(holder.shown) == _identity_tag(shown):
                return await self._renew(name, shown)


def _may_review(role: Rank | None) -> bool:
    return role is not None and RANKS.index(role) >= RANKS.index("reviewer")


def _identity_tag(person: Person) -> str:
    return "identity:" + digest(ascii((person.issuer, person.subject)))


def _group_tag(group: str) -> str:
    return f"group:{group}"


def _usable(name: str) -> str:
    """A provider's name for someone can be any text, and a member's name cannot."""
    printable = "".join(filter(str.isprintable, name))
    return printable.lstrip(". ")[:_LONGEST_NAME].rstrip() or "person"


def _names_from(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in count(2))

"""The identity provider's groups, and the role that each has in a workspace."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from evalbus_shared.domain.access import RANKS
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.kinds import (
    DeleteEntry,
    EntryHandlers,
    GetEntry,
    ListEntries,
    SaveEntry,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.revisions import check_revision
from evalbus_shared.domain.sign_on import GROUPS, Group
from evalbus_shared.domain.specs.access import GroupSpec, Role
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document


def highest(roles: Iterable[Role]) -> Role:
    return max(roles, key=RANKS.index)


class StoredGroup(Document):
    """It has the roles of all workspaces, so that one read gives all of a person's."""

    name: str
    roles: dict[str, Role] = {}

    def key(self) -> str:
        return self.name

    def tags(self) -> tuple[str, ...]:
        return tuple(self.roles)

    def shown_in(self, workspace: str) -> Group:
        if workspace not in self.roles:
            raise NotFoundError(say("access.no_group", name=self.name), "name")
        return Group(name=self.name, role=self.roles[workspace])


class Groups(EntryHandlers):
    kind = GROUPS

    def __init__(self, documents: Documents) -> None:
        self._stored = Collection(documents, "groups", StoredGroup)

    async def save(self, request: SaveEntry[Any, Any]) -> Group:
        workspace, name = request.workspace, request.name

        def change(group: StoredGroup) -> Group:
            if request.replace:
                check_revision(request.revision, group.shown_in(workspace), GroupSpec)
            elif workspace in group.roles:
                raise ConflictError(say("access.group_exists", name=name), "name")
            group.roles[workspace] = request.spec.role
            return group.shown_in(workspace)

        return await self._stored.update(name, change, lambda: StoredGroup(name=name))

    async def get(self, request: GetEntry[Any]) -> Group:
        group = await self._stored.get(request.name) or StoredGroup(name=request.name)
        return group.shown_in(request.workspace)

    async def page(self, request: ListEntries[Any]) -> Page[Group]:
        here = request.workspace
        return await self._stored.listed(request, Selection(tag=here), lambda g: g.shown_in(here))

    async def delete(self, request: DeleteEntry) -> None:
        def remove(group: StoredGroup) -> None:
            group.shown_in(request.workspace)
            del group.roles[request.workspace]

        await self._stored.update(request.name, remove, lambda: StoredGroup(name=request.name))
        await self._stored.delete_if(request.name, lambda group: not group.roles)

    async def forget(self, workspace: str) -> None:
        for group in await self._stored.tagged(workspace):
            with suppress(NotFoundError):  # Another registry was quicker.
                await self.delete(DeleteEntry(workspace=workspace, name=group.name))

    async def in_workspace(self, workspace: str) -> dict[str, Role]:
        """The roles there, by group."""
        return {each.name: each.roles[workspace] for each in await self._stored.tagged(workspace)}

    async def roles_of(self, groups: Sequence[str]) -> dict[str, Role]:
        """By workspace, the highest role that any of these groups has there."""
        roles: dict[str, Role] = {}
        for group in await self._stored.get_many(groups):
            for workspace, role in group.roles.items():
                roles[workspace] = highest([role, roles.get(workspace, role)])
        return dict(sorted(roles.items()))

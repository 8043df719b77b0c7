"""Workspaces. The default one always exists."""

from datetime import datetime, timedelta

from pydantic import Field

from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    CreateWorkspace,
    GetWorkspace,
    ListWorkspaces,
    Workspace,
)
from evalbus_shared.domain.base import Page, now
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

# Far longer than a worker or a request goes on writing to a workspace that has been deleted.
NAME_HELD = timedelta(hours=1)

_DELETED = "deleted"


class StoredWorkspace(Document):
    """A deleted one holds its name, so that no late write lands in a successor."""

    name: str
    held_until: datetime | None = Field(None, description="Only once it is deleted.")

    def key(self) -> str:
        return self.name

    def tags(self) -> tuple[str, ...]:
        return (_DELETED,) if self.held_until else ()

    def shown(self) -> Workspace | None:
        return None if self.held_until else Workspace(name=self.name)

    @property
    def is_held(self) -> bool:
        return self.held_until is not None and now() < self.held_until


class Workspaces:
    def __init__(self, documents: Documents) -> None:
        self.stored = Collection(documents, "workspaces", StoredWorkspace)

    async def create(self, request: CreateWorkspace) -> Workspace:
        name = request.name
        if name != DEFAULT_WORKSPACE and await self.stored.add(StoredWorkspace(name=name)):
            return Workspace(name=name)
        holder = await self.stored.get(name)
        if holder and holder.held_until:
            time = f"{holder.held_until:%Y-%m-%d %H:%M} UTC"
            raise ConflictError(say("access.name_is_held", name=name, time=time), "name")
        raise ConflictError(say("access.workspace_exists", name=name), "name")

    async def get(self, request: GetWorkspace) -> Workspace:
        if request.name != DEFAULT_WORKSPACE:
            workspace = await self.stored.get(request.name)
            if workspace is None or workspace.held_until:
                raise _no_such_workspace(request.name)
        return Workspace(name=request.name)

    async def page(self, request: ListWorkspaces) -> Page[Workspace]:
        # Only a listing needs it stored, so the registry can start while the store is away.
        await self.stored.add(StoredWorkspace(name=DEFAULT_WORKSPACE))
        return await self.stored.listed(request, Selection(), StoredWorkspace.shown)

    async def mark_deleted(self, name: str) -> None:
        def mark(workspace: StoredWorkspace) -> None:
            workspace.held_until = workspace.held_until or now() + NAME_HELD

        try:
            await self.stored.update(name, mark)
        except NotFoundError:
            raise _no_such_workspace(name) from None

    async def deleted(self) -> list[StoredWorkspace]:
        return await self.stored.tagged(_DELETED)


def _no_such_workspace(name: str) -> NotFoundError:
    return NotFoundError(say("access.no_workspace", name=name), "workspace")

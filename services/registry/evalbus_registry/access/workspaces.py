"""Workspaces, and deleting one with all that it stored. The default one always exists."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

from pydantic import Field

from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.groups import Groups
from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    AuditEntry,
    CreateWorkspace,
    DeleteWorkspace,
    GetWorkspace,
    ListWorkspaces,
    RecordChange,
    Workspace,
)
from evalbus_shared.domain.base import Page, now
from evalbus_shared.domain.errors import ConflictError, ForbiddenError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document
from evalbus_shared.platform.store.ownership import OF_WORKSPACES
from evalbus_shared.platform.store.storage import workspace_prefix

# Far longer than a worker or a request goes on writing to a workspace that has been deleted.
NAME_HELD = timedelta(hours=1)

_DELETED = "deleted"
_ACTOR = "evalbus"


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


class WorkspaceDeletion:
    """One write marks the workspace as deleted. Any registry then erases it, also after a crash.

    Workers and requests that were under way may still write to it. So it is erased again and
    again for as long as its name is held, and once more before the mark is removed.
    """

    def __init__(
        self, backends: Backends, workspaces: Workspaces, groups: Groups, audit: AuditTrail
    ) -> None:
        self.begun = asyncio.Event()
        self._backends = backends
        self._workspaces = workspaces
        self._groups = groups
        self._audit = audit

    async def begin(self, request: DeleteWorkspace) -> None:
        if not self._backends.settings.workspace_deletion:
            raise ForbiddenError(say("access.deletion_is_off"))
        if request.name == DEFAULT_WORKSPACE:
            raise ConflictError(say("access.default_stays", name=request.name), "workspace")
        await self._workspaces.mark_deleted(request.name)
        self.begun.set()
        # A member's request does not look the workspace up, so the members go before the reply.
        await self._groups.forget(request.name)
        await self._erase_collection("accounts", request.name)

    async def carry_on(self) -> None:
        for workspace in await self._workspaces.deleted():
            is_last_time = not workspace.is_held
            await self._erase(workspace)
            if is_last_time and await self._has_no_blobs(workspace.name):
                await self._finish(workspace)

    async def _erase(self, workspace: StoredWorkspace) -> None:
        for step in self._steps(workspace.name):
            # Another registry may have finished, and the name may be someone else's by now.
            if await self._workspaces.stored.get(workspace.name) != workspace:
                return
            await step()

    def _steps(self, name: str) -> list[Callable[[], Awaitable[None]]]:
        return [
            partial(self._groups.forget, name),
            *(partial(self._erase_collection, collection, name) for collection in OF_WORKSPACES),
            partial(self._backends.blobs.delete_prefix, workspace_prefix(name)),
            partial(self._backends.bus.forget_events, name),
        ]

    async def _erase_collection(self, collection: str, name: str) -> None:
        await OF_WORKSPACES[collection](self._backends.documents, collection, name)

    async def _has_no_blobs(self, name: str) -> bool:
        """A folder's files that cannot be deleted are passed over without an error."""
        return await anext(self._backends.blobs.scan(workspace_prefix(name)), None) is None

    async def _finish(self, workspace: StoredWorkspace) -> None:
        if await self._workspaces.stored.delete_if(workspace.name, lambda now: now == workspace):
            target = f"workspaces/{workspace.name}"
            entry = AuditEntry(actor=_ACTOR, action="erase_workspace", target=target)
            await self._audit.record(RecordChange(workspace=None, entry=entry))

"""Deletes a workspace, with all that it stored."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.groups import Groups
from evalbus_registry.access.workspaces import StoredWorkspace, Workspaces
from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    AuditEntry,
    DeleteWorkspace,
    RecordChange,
)
from evalbus_shared.domain.errors import ConflictError, ForbiddenError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.ownership import OF_WORKSPACES
from evalbus_shared.platform.store.storage import workspace_prefix

_ACTOR = "evalbus"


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

"""The trail of who changed what. It holds names, never the bodies of requests."""

import secrets

from pydantic import Field

from evalbus_registry.access.accounts import scope_prefix
from evalbus_shared.domain.access import AuditEntry, ListAudit, RecordChange
from evalbus_shared.domain.base import Page
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document


class StoredEntry(Document):
    workspace: str | None
    entry: AuditEntry
    tiebreak: str = Field(default_factory=lambda: secrets.token_hex(4))

    def key(self) -> str:
        return f"{scope_prefix(self.workspace)}{self.entry.time:%Y%m%d%H%M%S%f}-{self.tiebreak}"


class AuditTrail:
    def __init__(self, documents: Documents) -> None:
        self._entries = Collection(documents, "audit", StoredEntry)

    async def record(self, request: RecordChange) -> None:
        await self._entries.add(StoredEntry(workspace=request.workspace, entry=request.entry))

    async def record_once(self, workspace: str, entry: AuditEntry, id: str) -> None:
        """A repeat with the same time and `id` adds nothing."""
        await self._entries.add(StoredEntry(workspace=workspace, entry=entry, tiebreak=id))

    async def page(self, request: ListAudit) -> Page[AuditEntry]:
        selection = Selection(scope_prefix(request.workspace), descending=True)
        return await self._entries.listed(request, selection, lambda stored: stored.entry)

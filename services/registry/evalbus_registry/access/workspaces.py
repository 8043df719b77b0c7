"""Workspaces. The default one always exists."""

from evalbus_shared.contracts.access import (
    DEFAULT_WORKSPACE,
    CreateWorkspace,
    GetWorkspace,
    ListWorkspaces,
    Workspace,
)
from evalbus_shared.contracts.base import Page
from evalbus_shared.errors import ConflictError, NotFoundError
from evalbus_shared.messages import say
from evalbus_shared.ports.documents import Documents, Selection
from evalbus_shared.store.collection import Collection, Document


class StoredWorkspace(Document):
    name: str

    def key(self) -> str:
        return self.name


class Workspaces:
    def __init__(self, documents: Documents) -> None:
        self._stored = Collection(documents, "workspaces", StoredWorkspace)

    async def create(self, request: CreateWorkspace) -> Workspace:
        workspace = StoredWorkspace(name=request.name)
        if request.name == DEFAULT_WORKSPACE or not await self._stored.add(workspace):
            raise ConflictError(say("access.workspace_exists", name=request.name), "name")
        return Workspace(name=request.name)

    async def get(self, request: GetWorkspace) -> Workspace:
        if request.name != DEFAULT_WORKSPACE and await self._stored.get(request.name) is None:
            raise NotFoundError(say("access.no_workspace", name=request.name), "workspace")
        return Workspace(name=request.name)

    async def page(self, request: ListWorkspaces) -> Page[Workspace]:
        # Only a listing needs it stored, so the registry can start while the store is away.
        await self._stored.add(StoredWorkspace(name=DEFAULT_WORKSPACE))
        page = await self._stored.page(Selection(after=request.cursor), request.limit)
        return Page(items=[Workspace(name=each.name) for each in page.items], next=page.next)

"""Workspaces, administrators, and the people who come in by single sign-on."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import INSTALLATION, Routes
from evalbus_shared.contracts.access import (
    AuditEntry,
    CreateWorkspace,
    DeleteMember,
    ListAudit,
    ListMembers,
    ListWorkspaces,
    Member,
    SaveMember,
    Workspace,
)
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.sign_on import DeletePerson, ListPeople, Person
from evalbus_shared.specs.access import AdministratorSpec, WorkspaceSpec
from evalbus_shared.specs.base import Name

routes = Routes("Installation", INSTALLATION)


@routes.post("/workspaces", "administrator", status=201)
async def create_workspace(call: Call, body: WorkspaceSpec) -> Workspace:
    """Make a workspace."""
    return await call.ask(CreateWorkspace(name=body.name))


@routes.get("/workspaces", "viewer")
async def list_workspaces(call: Call, query: Paging) -> Page[Workspace]:
    """List the workspaces that you may use."""
    if call.caller.workspace is not None:
        names = [*call.caller.roles] or [call.caller.workspace]
        return Page(items=[Workspace(name=name) for name in names])
    return await call.ask(ListWorkspaces(cursor=query.cursor, limit=query.limit))


@routes.post("/administrators", "administrator", status=201)
async def create_administrator(call: Call, body: AdministratorSpec) -> Member:
    """Add an administrator of the whole installation."""
    return await call.ask(_saving(body, replace=False))


@routes.get("/administrators", "administrator")
async def list_administrators(call: Call, query: Paging) -> Page[Member]:
    """List the administrators, besides the holder of the admin token."""
    return await call.ask(ListMembers(workspace=None, cursor=query.cursor, limit=query.limit))


@routes.put("/administrators/{name}", "administrator")
async def update_administrator(call: Call, name: Name, body: AdministratorSpec) -> Member:
    """Give an administrator a new password. This ends their sessions."""
    check_same_name(name, body.name)
    return await call.ask(_saving(body, replace=True))


@routes.delete("/administrators/{name}", "administrator")
async def delete_administrator(call: Call, name: Name) -> None:
    """Remove an administrator."""
    await call.ask(DeleteMember(workspace=None, name=name))


@routes.get("/people", "administrator")
async def list_people(call: Call, query: Paging) -> Page[Person]:
    """List the people who have come in by single sign-on."""
    return await call.ask(ListPeople(cursor=query.cursor, limit=query.limit))


@routes.delete("/people/{name}", "administrator")
async def delete_person(call: Call, name: Name) -> None:
    """Forget a person, and end their sessions. Only the provider can keep them from coming back."""
    await call.ask(DeletePerson(name=name))


@routes.get("/audit", "administrator")
async def list_installation_audit(call: Call, query: Paging) -> Page[AuditEntry]:
    """List the changes to workspaces and administrators, newest first."""
    return await call.ask(ListAudit(workspace=None, cursor=query.cursor, limit=query.limit))


def _saving(spec: AdministratorSpec, replace: bool) -> SaveMember:
    return SaveMember(
        workspace=None,
        name=spec.name,
        role="administrator",
        password=spec.password,
        replace=replace,
    )

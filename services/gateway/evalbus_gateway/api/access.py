"""Who may do what: accounts, members, tokens, groups, workspaces and the audit trail."""

from evalbus_gateway.api.entries import EntryRoutes
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.call import Call
from evalbus_gateway.routes import INSTALLATION, Routes
from evalbus_shared.domain.access import (
    ADMINISTRATORS,
    MEMBERS,
    TOKENS,
    AuditEntry,
    Caller,
    ChangePassword,
    CreateWorkspace,
    DeleteWorkspace,
    EndSessions,
    ListAudit,
    ListWorkspaces,
    Workspace,
)
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.sign_on import GROUPS, DeletePerson, ListPeople, Person
from evalbus_shared.domain.specs.access import PasswordChange, WorkspaceDeletionSpec, WorkspaceSpec
from evalbus_shared.domain.specs.base import Name

account = Routes("Your account", INSTALLATION)
workspace = Routes("Workspace")
members = EntryRoutes(MEMBERS)
tokens = EntryRoutes(TOKENS, deleting="revoke")
groups = EntryRoutes(GROUPS)
installation = Routes("Installation", INSTALLATION)
administrators = EntryRoutes(ADMINISTRATORS, INSTALLATION)


@workspace.get("", "viewer")
async def get_workspace(call: Call) -> Workspace:
    """Get a workspace."""
    return Workspace(name=call.workspace)


@workspace.delete("", "administrator")
async def delete_workspace(call: Call, query: WorkspaceDeletionSpec) -> None:
    """Delete a workspace with all that it stored, if the operator allows it. Its runs stop."""
    if query.confirm != call.workspace:
        raise InvalidInputError(say("access.not_its_name", name=call.workspace), "confirm")
    await call.ask(DeleteWorkspace(name=call.workspace))


@members.routes.delete("/members/{name}/sessions", "admin")
async def end_member_sessions(call: Call, name: Name) -> None:
    """Sign a member out of the console everywhere."""
    await call.ask(EndSessions(workspace=call.workspace, name=name))


@workspace.get("/audit", "admin")
async def list_audit(call: Call, query: Paging) -> Page[AuditEntry]:
    """List who changed what, newest first."""
    return await call.ask(ListAudit(workspace=call.workspace, **query.model_dump()))


@account.get("/me", "viewer")
async def who_am_i(call: Call) -> Caller:
    """Tell whose token this is."""
    return call.caller


@account.put("/me/password", "viewer")
async def change_password(call: Call, body: PasswordChange) -> None:
    """Change your password. This signs you out everywhere."""
    await call.ask(ChangePassword(caller=call.caller, current=body.current, new=body.new))


@account.delete("/me/sessions", "viewer")
async def end_my_sessions(call: Call) -> None:
    """Sign out of the console everywhere."""
    await call.ask(EndSessions(workspace=call.caller.workspace, name=call.caller.name))


@installation.post("/workspaces", "administrator", status=201)
async def create_workspace(call: Call, body: WorkspaceSpec) -> Workspace:
    """Make a workspace."""
    return await call.ask(CreateWorkspace(name=body.name))


@installation.get("/workspaces", "viewer")
async def list_workspaces(call: Call, query: Paging) -> Page[Workspace]:
    """List the workspaces that you may use."""
    if call.caller.workspace is not None:
        names = [*call.caller.roles] or [call.caller.workspace]
        return Page(items=[Workspace(name=name) for name in names])
    return await call.ask(ListWorkspaces(cursor=query.cursor, limit=query.limit))


@installation.get("/people", "administrator")
async def list_people(call: Call, query: Paging) -> Page[Person]:
    """List the people who have come in by single sign-on."""
    return await call.ask(ListPeople(cursor=query.cursor, limit=query.limit))


@installation.delete("/people/{name}", "administrator")
async def delete_person(call: Call, name: Name) -> None:
    """Forget a person, and end their sessions. Only the provider can keep them from coming back."""
    await call.ask(DeletePerson(name=name, actor=call.caller.name))


@installation.get("/audit", "administrator")
async def list_installation_audit(call: Call, query: Paging) -> Page[AuditEntry]:
    """List the changes to workspaces and administrators, newest first."""
    return await call.ask(ListAudit(workspace=None, cursor=query.cursor, limit=query.limit))

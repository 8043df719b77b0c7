"""A workspace's members, tokens and audit trail."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.access import (
    AuditEntry,
    CreateToken,
    DeleteMember,
    DeleteWorkspace,
    EndSessions,
    GetMember,
    ListAudit,
    ListMembers,
    Member,
    NewToken,
    SaveMember,
    UpdateToken,
    Workspace,
)
from evalbus_shared.contracts.base import Page
from evalbus_shared.errors import InvalidInputError, NotFoundError
from evalbus_shared.messages import say
from evalbus_shared.specs.access import MemberSpec, TokenSpec, WorkspaceDeletionSpec
from evalbus_shared.specs.base import Name

routes = Routes("Members")


@routes.get("", "viewer")
async def get_workspace(call: Call) -> Workspace:
    """Get a workspace."""
    return Workspace(name=call.workspace)


@routes.delete("", "administrator")
async def delete_workspace(call: Call, query: WorkspaceDeletionSpec) -> None:
    """Delete a workspace with all that it stored, if the operator allows it. Its runs stop."""
    if query.confirm != call.workspace:
        raise InvalidInputError(say("access.not_its_name", name=call.workspace), "confirm")
    await call.ask(DeleteWorkspace(name=call.workspace))


@routes.post("/members", "admin", status=201)
async def create_member(call: Call, body: MemberSpec) -> Member:
    """Add a member who signs in to the console with a password."""
    return await call.ask(SaveMember(workspace=call.workspace, **body.model_dump()))


@routes.get("/members", "viewer")
async def list_members(call: Call, query: Paging) -> Page[Member]:
    """List the members, with tokens and with the people who have come in by single sign-on."""
    return await call.ask(ListMembers(workspace=call.workspace, **query.model_dump()))


@routes.get("/members/{name}", "viewer", revised=MemberSpec)
async def get_member(call: Call, name: Name) -> Member:
    """Get a member."""
    return await call.ask(GetMember(workspace=call.workspace, name=name))


@routes.put("/members/{name}", "admin", revised=MemberSpec)
async def update_member(call: Call, name: Name, body: MemberSpec) -> Member:
    """Change a member's role or password. A new password ends their sessions."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveMember(
            workspace=call.workspace, replace=True, revision=call.revision, **body.model_dump()
        )
    )


@routes.delete("/members/{name}", "admin")
async def delete_member(call: Call, name: Name) -> None:
    """Remove a member, with their token and sessions."""
    await call.ask(DeleteMember(workspace=call.workspace, name=name))


@routes.delete("/members/{name}/sessions", "admin")
async def end_member_sessions(call: Call, name: Name) -> None:
    """Sign a member out of the console everywhere."""
    await call.ask(EndSessions(workspace=call.workspace, name=name))


@routes.post("/tokens", "admin", status=201)
async def create_token(call: Call, body: TokenSpec) -> NewToken:
    """Add a member that signs in by token. The reply shows the token this once."""
    return await call.ask(CreateToken(workspace=call.workspace, **body.model_dump()))


@routes.get("/tokens", "admin")
async def list_tokens(call: Call, query: Paging) -> Page[Member]:
    """List the members that sign in by token."""
    listing = ListMembers(workspace=call.workspace, only_tokens=True, **query.model_dump())
    return await call.ask(listing)


@routes.get("/tokens/{name}", "admin", revised=TokenSpec)
async def get_token(call: Call, name: Name) -> Member:
    """Get a token's role, limits and last use."""
    member = await call.ask(GetMember(workspace=call.workspace, name=name))
    if member.signs_in_by != "token":
        raise NotFoundError(say("access.no_token", name=name), "name")
    return member


@routes.put("/tokens/{name}", "admin", revised=TokenSpec)
async def update_token(call: Call, name: Name, body: TokenSpec) -> Member:
    """Replace a token's role, expiry and rate. The token itself stays."""
    check_same_name(name, body.name)
    return await call.ask(UpdateToken(workspace=call.workspace, spec=body, revision=call.revision))


@routes.delete("/tokens/{name}", "admin")
async def revoke_token(call: Call, name: Name) -> None:
    """Revoke a token at once, and remove its member."""
    await get_token(call, name)
    await call.ask(DeleteMember(workspace=call.workspace, name=name))


@routes.get("/audit", "admin")
async def list_audit(call: Call, query: Paging) -> Page[AuditEntry]:
    """List who changed what, newest first."""
    return await call.ask(ListAudit(workspace=call.workspace, **query.model_dump()))

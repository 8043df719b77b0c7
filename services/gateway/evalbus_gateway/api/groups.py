"""The roles that the identity provider's groups have in a workspace."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.sign_on import DeleteGroup, GetGroup, Group, ListGroups, SaveGroup
from evalbus_shared.specs.access import GroupSpec
from evalbus_shared.specs.base import Name

routes = Routes("Groups")


@routes.post("/groups", "admin", status=201)
async def create_group(call: Call, body: GroupSpec) -> Group:
    """Give a role to everyone in a group who comes in by single sign-on."""
    return await call.ask(SaveGroup(workspace=call.workspace, spec=body))


@routes.get("/groups", "admin")
async def list_groups(call: Call, query: Paging) -> Page[Group]:
    """List the groups that have a role here."""
    return await call.ask(ListGroups(workspace=call.workspace, **query.model_dump()))


@routes.get("/groups/{name}", "admin", revised=GroupSpec)
async def get_group(call: Call, name: Name) -> Group:
    """Get a group's role."""
    return await call.ask(GetGroup(workspace=call.workspace, name=name))


@routes.put("/groups/{name}", "admin", revised=GroupSpec)
async def update_group(call: Call, name: Name, body: GroupSpec) -> Group:
    """Change a group's role. It holds from its people's next request."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveGroup(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/groups/{name}", "admin")
async def delete_group(call: Call, name: Name) -> None:
    """Take a group's role away."""
    await call.ask(DeleteGroup(workspace=call.workspace, name=name))

"""Registered Python adapters."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.catalogue import DeleteEntry, GetAdapter, ListAdapters, SaveAdapter
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.prompts import AdapterSpec

routes = Routes("Adapters")


@routes.post("/adapters", "developer", status=201)
async def create_adapter(call: Call, body: AdapterSpec) -> AdapterSpec:
    """Register an adapter, from its `name` and `source`."""
    return await call.ask(SaveAdapter(workspace=call.workspace, spec=body))


@routes.get("/adapters", "viewer")
async def list_adapters(call: Call, query: Paging) -> Page[AdapterSpec]:
    """List the adapters, by name."""
    return await call.ask(ListAdapters(workspace=call.workspace, **query.model_dump()))


@routes.get("/adapters/{name}", "viewer", revised=AdapterSpec)
async def get_adapter(call: Call, name: Name) -> AdapterSpec:
    """Get an adapter."""
    return await call.ask(GetAdapter(workspace=call.workspace, name=name))


@routes.put("/adapters/{name}", "developer", revised=AdapterSpec)
async def update_adapter(call: Call, name: Name, body: AdapterSpec) -> AdapterSpec:
    """Change an adapter."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveAdapter(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/adapters/{name}", "developer")
async def delete_adapter(call: Call, name: Name) -> None:
    """Delete an adapter that nothing depends on."""
    await call.ask(DeleteEntry(workspace=call.workspace, kind="adapter", name=name))

"""Registered models, and their connection test."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.calling import CheckConnection, ConnectionResult
from evalbus_shared.contracts.catalogue import (
    DeleteEntry,
    GetModel,
    GetModelEndpoint,
    ListModels,
    SaveModel,
)
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.models import ModelSpec

routes = Routes("Models")


@routes.post("/models", "developer", status=201)
async def create_model(call: Call, body: ModelSpec) -> ModelSpec:
    """Register a model. Its secrets read as `***` from then on."""
    return await call.ask(SaveModel(workspace=call.workspace, spec=body))


@routes.get("/models", "viewer")
async def list_models(call: Call, query: Paging) -> Page[ModelSpec]:
    """List the models, by name."""
    return await call.ask(ListModels(workspace=call.workspace, **query.model_dump()))


@routes.get("/models/{name}", "viewer", revised=ModelSpec)
async def get_model(call: Call, name: Name) -> ModelSpec:
    """Get a model."""
    return await call.ask(GetModel(workspace=call.workspace, name=name))


@routes.put("/models/{name}", "developer", revised=ModelSpec)
async def update_model(call: Call, name: Name, body: ModelSpec) -> ModelSpec:
    """Change a model. `***` keeps a secret, unless the URL changes."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveModel(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/models/{name}", "developer")
async def delete_model(call: Call, name: Name) -> None:
    """Delete a model that nothing depends on."""
    await call.ask(DeleteEntry(workspace=call.workspace, kind="model", name=name))


@routes.post("/models/{name}/test", "developer")
async def test_model(call: Call, name: Name) -> ConnectionResult:
    """Make one real call, and give its answer and latency, or the cause of its failure."""
    endpoint = await call.ask(GetModelEndpoint(workspace=call.workspace, name=name))
    return await call.ask(CheckConnection(endpoint=endpoint))

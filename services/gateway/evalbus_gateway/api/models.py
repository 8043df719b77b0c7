"""Registered models, and their connection test."""

from typing import Self

from pydantic import Field, model_validator

from evalbus_gateway.api.datasets import visible_files
from evalbus_gateway.api.prompts import templates_of
from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.problems import blaming
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.api import RowChoice
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.calling import CheckConnection, ConnectionResult
from evalbus_shared.contracts.catalogue import (
    DeleteEntry,
    GetModel,
    GetModelEndpoint,
    ListModels,
    SavedModel,
    SaveModel,
)
from evalbus_shared.contracts.previews import PreviewSample
from evalbus_shared.messages import say
from evalbus_shared.specs.base import Name, mistake
from evalbus_shared.specs.models import ModelSpec

routes = Routes("Models")


class ConnectionTestSpec(RowChoice):
    dataset: Name | None = Field(None, description="Without one, a plain question is asked.")

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.dataset is None and self.model_dump(exclude_defaults=True):
            raise mistake("dataset", say("library.row_needs_a_dataset"))
        if self.fields.images:
            raise mistake("fields.images", say("library.test_without_images"))
        return self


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
async def update_model(call: Call, name: Name, body: ModelSpec) -> SavedModel:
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
async def test_model(call: Call, name: Name, body: ConnectionTestSpec) -> ConnectionResult:
    """Make one real call, and give its answer and latency, or the cause of its failure.

    With a `dataset`, the call is made of one of its rows and the model's own prompt.
    """
    endpoint = await call.ask(GetModelEndpoint(name=name))
    check = CheckConnection(endpoint=endpoint, workspace=call.workspace, member=call.caller.name)
    if body.dataset is not None:
        with blaming("dataset"):
            files = await visible_files(call, body.dataset, body.version)
        check.sample = await call.ask(PreviewSample(files=files, row=body.row, fields=body.fields))
        if prompt := (await get_model(call, name)).prompt:
            check.templates = await templates_of(call, prompt)
    return await call.ask(check)

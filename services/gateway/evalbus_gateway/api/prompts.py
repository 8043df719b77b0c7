"""Registered prompt templates, and their preview."""

from evalbus_gateway.api.datasets import visible_files
from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.problems import blaming
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.api import PromptPreviewSpec
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.catalogue import DeleteEntry, GetPrompt, ListPrompts, SavePrompt
from evalbus_shared.contracts.plan import Prompt
from evalbus_shared.contracts.previews import PreviewPrompt, PromptPreview
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.prompts import PromptSpec

routes = Routes("Prompts")


@routes.post("/prompts", "developer", status=201)
async def create_prompt(call: Call, body: PromptSpec) -> PromptSpec:
    """Register a prompt."""
    return await call.ask(SavePrompt(workspace=call.workspace, spec=body))


@routes.get("/prompts", "viewer")
async def list_prompts(call: Call, query: Paging) -> Page[PromptSpec]:
    """List the prompts, by name."""
    return await call.ask(ListPrompts(workspace=call.workspace, **query.model_dump()))


@routes.get("/prompts/{name}", "viewer", revised=PromptSpec)
async def get_prompt(call: Call, name: Name) -> PromptSpec:
    """Get a prompt."""
    return await call.ask(GetPrompt(workspace=call.workspace, name=name))


@routes.put("/prompts/{name}", "developer", revised=PromptSpec)
async def update_prompt(call: Call, name: Name, body: PromptSpec) -> PromptSpec:
    """Change a prompt."""
    check_same_name(name, body.name)
    return await call.ask(
        SavePrompt(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/prompts/{name}", "developer")
async def delete_prompt(call: Call, name: Name) -> None:
    """Delete a prompt that nothing depends on."""
    await call.ask(DeleteEntry(workspace=call.workspace, kind="prompt", name=name))


@routes.post("/prompts/preview", "viewer", changes=False)
async def preview_prompt(call: Call, body: PromptPreviewSpec) -> PromptPreview:
    """Show the messages that a prompt makes of one row of a dataset."""
    with blaming("prompt.name"):
        prompt = await templates_of(call, body.prompt)
    with blaming("dataset"):
        files = await visible_files(call, body.dataset, body.version)
    return await call.ask(
        PreviewPrompt(prompt=prompt, files=files, row=body.row, fields=body.fields)
    )


async def templates_of(call: Call, choice: str | PromptSpec) -> Prompt:
    if isinstance(choice, str):
        return Prompt(user=choice)
    if choice.is_reference and choice.name:
        choice = await get_prompt(call, choice.name)
    return Prompt(system=choice.system, user=choice.user)

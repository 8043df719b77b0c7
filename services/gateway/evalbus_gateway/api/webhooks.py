"""Webhooks, which get a workspace's result events."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.webhooks import (
    DeleteWebhook,
    GetWebhook,
    ListWebhooks,
    SaveWebhook,
    Webhook,
)
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.webhooks import WebhookSpec

routes = Routes("Webhooks")


@routes.post("/webhooks", "developer", status=201)
async def create_webhook(call: Call, body: WebhookSpec) -> Webhook:
    """Register a webhook. The reply shows its signing secret this once."""
    return await call.ask(SaveWebhook(workspace=call.workspace, spec=body))


@routes.get("/webhooks", "developer")
async def list_webhooks(call: Call, query: Paging) -> Page[Webhook]:
    """List the webhooks, by name."""
    return await call.ask(ListWebhooks(workspace=call.workspace, **query.model_dump()))


@routes.get("/webhooks/{name}", "developer", revised=WebhookSpec)
async def get_webhook(call: Call, name: Name) -> Webhook:
    """Get a webhook."""
    return await call.ask(GetWebhook(workspace=call.workspace, name=name))


@routes.put("/webhooks/{name}", "developer", revised=WebhookSpec)
async def update_webhook(call: Call, name: Name, body: WebhookSpec) -> Webhook:
    """Change a webhook."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveWebhook(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/webhooks/{name}", "developer")
async def delete_webhook(call: Call, name: Name) -> None:
    """Delete a webhook."""
    await call.ask(DeleteWebhook(workspace=call.workspace, name=name))

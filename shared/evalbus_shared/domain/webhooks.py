"""Webhooks as users see them. The reporter owns them."""

from datetime import datetime
from operator import not_

from pydantic import Field

from evalbus_shared.domain.base import HasMessages, Message, Text
from evalbus_shared.domain.kinds import Kind
from evalbus_shared.domain.specs.webhooks import EventType, WebhookSpec


class WebhookAttempt(HasMessages):
    time: datetime
    event: str = Field(description="The event's id.")
    error: Text | None = Field(None, description="Null when the receiver took the event.")


class Webhook(Message):
    name: str
    description: str = ""
    url: str = Field(description="Its login, path and query values read as `***`.")
    types: list[EventType] = []
    secret: str | None = Field(None, repr=False, description="Shown once, on creation.")
    last_attempt: WebhookAttempt | None = None
    proxy: str | None = Field(None, description="A password in it reads as `***`.")
    stopped_at: datetime | None = Field(
        None,
        exclude_if=not_,
        description="When the receiver replied 410 Gone. Saving the webhook starts it again.",
    )


WEBHOOKS = Kind(
    "webhook",
    WebhookSpec,
    Webhook,
    reader="developer",
    columns=("url", "types"),
    summaries={
        "create": "Register a webhook. The reply shows its signing secret this once.",
        "delete": "Delete a webhook.",
    },
)

"""A webhook: where a workspace's result events are sent."""

from pydantic import Field

from evalbus_shared.contracts.events import EventType
from evalbus_shared.specs.base import Description, Name, Spec


class WebhookSpec(Spec):
    name: Name
    description: Description = ""
    url: str = Field(max_length=4000, repr=False)
    types: list[EventType] = Field([], max_length=50, description="By default, all of them.")

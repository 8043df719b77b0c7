"""Toolboxes: what carries out a model's tool calls. A new kind is a module with this shape."""

from typing import NamedTuple, Protocol

from pydantic import JsonValue

from evalbus_shared.domain.chat import ChatMessage, Tool, ToolResult
from evalbus_shared.domain.samples import Sample


class ToolRequest(NamedTuple):
    """`session` and `number` are the same when the request is repeated after a crash."""

    name: str
    arguments: dict[str, JsonValue]
    session: str
    number: int
    sample: Sample
    history: list[ChatMessage]


class Toolbox(Protocol):
    """One serves all the samples of a step. It raises `CallFailedError` if it cannot be used."""

    has_effects: bool

    async def list_tools(self) -> list[Tool] | None:
        """None if it has no list, and takes the task's or the row's."""

    async def call(self, request: ToolRequest) -> ToolResult: ...

"""Tools that the user's own Python plays, in the sandbox."""

import asyncio

from pydantic import JsonValue

from evalbus_runner.tools import ToolRequest
from evalbus_shared.domain.chat import ToolResult
from evalbus_shared.domain.outputs import Failure
from evalbus_shared.domain.plan import Adapter
from evalbus_shared.domain.text.replies import as_text
from evalbus_shared.platform.security import sandbox


class MockedTools:
    """An interpreter is slow to start, so the calls of one moment share one."""

    has_effects = False

    def __init__(self, adapter: Adapter) -> None:
        self._source = adapter.source
        self._waiting: list[list[JsonValue]] = []
        self._next_batch: asyncio.Task[list[sandbox.Returned]] | None = None
        self._interpreter = asyncio.Lock()

    async def list_tools(self) -> None:
        return None

    async def call(self, request: ToolRequest) -> ToolResult:
        history: JsonValue = [message.model_dump() for message in request.history]
        place = len(self._waiting)
        self._waiting.append([request.name, request.arguments, request.sample.row, history])
        self._next_batch = self._next_batch or asyncio.create_task(self._run_batch())
        returned = (await self._next_batch)[place]
        if isinstance(returned, Failure):
            return ToolResult(text=f"Error: {returned.detail}", is_error=True)
        return ToolResult(text=as_text(returned), structured=returned)

    async def _run_batch(self) -> list[sandbox.Returned]:
        async with self._interpreter:
            calls, self._waiting, self._next_batch = self._waiting, [], None
            return await asyncio.to_thread(sandbox.call_each, self._source, "call_tool", calls)

"""Digests the chunks of large runs while those go on, so that their reports are soon ready."""

import asyncio
from collections import deque
from contextlib import suppress

from evalbus_shared.domain.errors import EvalbusError
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.samples import Layout
from evalbus_shared.domain.steps import DigestChunk
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.store.storage import BlobCache

_AT_ONCE = 2
_MOST_HINTS = 1000


class HeadStart:
    """Whatever it drops, or fails at, the report step does itself."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._plans = BlobCache(blobs, Plan)
        self._layouts = BlobCache(blobs, Layout)
        self._hints: deque[DigestChunk] = deque(maxlen=_MOST_HINTS)
        self._under_way: dict[asyncio.Task[None], DigestChunk] = {}

    async def take_hint(self, request: DigestChunk) -> None:
        self._hints.append(request)
        self._start_more()

    async def end_for(self, plan_key: str) -> None:
        """The report step takes over from here."""
        others = (hint for hint in self._hints if hint.plan != plan_key)
        self._hints = deque(others, _MOST_HINTS)
        if own := [task for task, hint in self._under_way.items() if hint.plan == plan_key]:
            await asyncio.wait(own)

    async def stop(self) -> None:
        self._hints.clear()
        for task in self._under_way:
            task.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)

    def _start_more(self) -> None:
        while self._hints and len(self._under_way) < _AT_ONCE:
            hint = self._hints.popleft()
            task = asyncio.create_task(self._digest(hint))
            self._under_way[task] = hint
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._under_way[task]
        self._start_more()

    async def _digest(self, hint: DigestChunk) -> None:
        from evalbus_reporter.report.digesting import Digests
        from evalbus_reporter.report.gathering.joining import Joiner

        with suppress(EvalbusError, OSError):
            plan, layout = await self._plans.read(hint.plan), await self._layouts.read(hint.layout)
            joiner = Joiner(plan, plan.tasks[layout.task_of(hint.chunk)], halts=[], cases=[])
            await Digests(self._blobs, hint.plan, layout, joiner).store(hint.chunk, hint.outputs)

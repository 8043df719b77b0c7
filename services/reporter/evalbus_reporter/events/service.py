"""The part of the reporter that records result events and sends them on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalbus_reporter.events.log import EventLog
from evalbus_shared.backends import Backends
from evalbus_shared.contracts.events import EventBatch, ListEvents, RecordEvents
from evalbus_shared.rpc import answering


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    log = EventLog(backends.documents)

    async def record_events(request: RecordEvents) -> None:
        for event in request.events:
            await log.append(event)

    async def list_events(request: ListEvents) -> EventBatch:
        return await log.read(request.workspace, request.after)

    async with answering(backends.bus, record_events, list_events):
        yield

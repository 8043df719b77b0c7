"""The part of the reporter that records result events and sends them on."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta

from evalbus_reporter.events.courier import Courier
from evalbus_reporter.events.deliveries import Deliveries
from evalbus_reporter.events.log import Entry, EventLog
from evalbus_reporter.events.webhooks import Webhooks
from evalbus_shared.contracts.base import now
from evalbus_shared.contracts.events import EventBatch, ListEvents, RecordEvents, event_subject
from evalbus_shared.ports.backends import Backends
from evalbus_shared.process.background import every, in_background, patiently
from evalbus_shared.runtime.rpc import answering

_SEND_SECONDS = 0.25
_EXPIRE_SECONDS = 3600


class _Events:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._log = EventLog(backends.documents)
        self._deliveries = Deliveries(backends.documents)
        self._arrivals: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.webhooks = Webhooks(backends)
        self.courier = Courier(backends.settings, self._log, self.webhooks, self._deliveries)

    async def record(self, request: RecordEvents) -> None:
        for event in request.events:
            await self._log.append(event)
            if arrival := self._arrivals.pop(event.workspace, None):
                arrival.set()

    async def read(self, request: ListEvents) -> EventBatch:
        """What another replica records is found when the wait is over."""
        arrival = self._arrivals[request.workspace]
        batch = await self._log.read(request.workspace, request.after)
        if batch.events or not request.wait:
            return batch
        with suppress(TimeoutError):
            await asyncio.wait_for(arrival.wait(), request.wait)
        return await self._log.read(request.workspace, batch.cursor)

    def end_waits(self) -> None:
        for arrival in self._arrivals.values():
            arrival.set()

    async def send_to_bus(self) -> None:
        await self._log.hand_over("bus", self._publish)

    async def send_to_webhooks(self) -> None:
        await self._log.hand_over("webhooks", self.courier.accept)
        await self.courier.start_rounds()

    async def expire(self) -> None:
        before = now() - timedelta(days=self._backends.settings.event_days)
        await self._log.expire(before)
        await self._deliveries.expire(before)

    async def _publish(self, entry: Entry) -> None:
        event = entry.event
        subject = event_subject(event.workspace, event.type)
        await self._backends.bus.publish_event(subject, event.id, event.model_dump_json().encode())


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    """Whatever is unsent when this ends stays owed in the log, for the next reporter."""
    events = _Events(backends)
    hooks = events.webhooks
    if backends.settings.old_secret_keys:
        await patiently(hooks.reseal_all)
    jobs = [
        every(_SEND_SECONDS, events.send_to_bus),
        every(_SEND_SECONDS, events.send_to_webhooks),
        every(_EXPIRE_SECONDS, events.expire),
    ]
    handlers = (events.record, events.read, hooks.save, hooks.get, hooks.page, hooks.delete)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(events.courier.stop)
        for job in jobs:
            await stack.enter_async_context(in_background(job))
        await stack.enter_async_context(answering(backends.bus, *handlers))
        stack.callback(events.end_waits)
        yield

"""Events wait in the document whose change caused them, until the reporter has logged them."""

import asyncio
from contextlib import suppress
from typing import Any

from evalbus_shared.contracts.events import Event, RecordEvents
from evalbus_shared.errors import NotFoundError
from evalbus_shared.ports.bus import Bus
from evalbus_shared.ports.documents import Selection
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.store.collection import Collection, Document

_HAS_EVENTS = "outbox"


class WithOutbox(Document):
    outbox: list[Event] = []

    def tags(self) -> tuple[str, ...]:
        return (_HAS_EVENTS,) if self.outbox else ()


class Outbox:
    def __init__(self, bus: Bus, pause: float) -> None:
        self._bus = bus
        self._pause = pause
        self._nudged = asyncio.Event()

    def nudge(self) -> None:
        self._nudged.set()

    async def forward_forever(self, *collections: Collection[Any]) -> None:
        """When nudged, and after each pause for what a crashed replica left."""
        while True:
            self._nudged.clear()
            for collection in collections:
                async for document in collection.scan(Selection(tag=_HAS_EVENTS)):
                    await self.forward(collection, document)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause):
                    await self._nudged.wait()

    async def forward(self, collection: Collection[Any], document: WithOutbox) -> None:
        for event in document.outbox:
            await ask(self._bus, RecordEvents(events=[event]))
        logged = {event.id for event in document.outbox}

        def drop_logged(stored: WithOutbox) -> None:
            stored.outbox = [event for event in stored.outbox if event.id not in logged]

        with suppress(NotFoundError):
            await collection.update(document.key(), drop_logged)

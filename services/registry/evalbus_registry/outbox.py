"""Events wait in the document whose change caused them, until the reporter has logged them."""

import asyncio
from contextlib import suppress
from typing import Any

from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.events import Event, RecordEvents
from evalbus_shared.platform.ports.bus import Bus
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.collection import Collection, Document
from evalbus_shared.platform.store.paging import fitting

_HAS_EVENTS = "outbox"
_GATHERING_SECONDS = 0.1  # A short run's events then go together.


class WithOutbox(Document):
    outbox: list[Event] = []

    def tags(self) -> tuple[str, ...]:
        return (_HAS_EVENTS,) if self.outbox else ()


class Outbox:
    def __init__(self, bus: Bus) -> None:
        self.filled = asyncio.Event()
        self._bus = bus

    def nudge(self) -> None:
        self.filled.set()

    async def forward_all(self, *collections: Collection[Any]) -> None:
        """With what a crashed replica left."""
        await asyncio.sleep(_GATHERING_SECONDS)
        for collection in collections:
            async for document in collection.scan(Selection(tag=_HAS_EVENTS)):
                await self.forward(collection, document)

    async def forward(self, collection: Collection[Any], document: WithOutbox) -> None:
        unsent = document.outbox
        while events := fitting(unsent):
            await ask(self._bus, RecordEvents(events=events))
            unsent = unsent[len(events) :]
        logged = {event.id for event in document.outbox}

        def drop_logged(stored: WithOutbox) -> None:
            stored.outbox = [event for event in stored.outbox if event.id not in logged]

        with suppress(NotFoundError):
            await collection.update(document.key(), drop_logged)

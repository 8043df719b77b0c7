"""What each webhook is still owed. It is stored, so retries outlive a restart."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime, timedelta

from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

# The pauses after each failure: ten attempts in about a day.
RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, 7200, 21_600, 57_600)


class Delivery(Document):
    """A webhook's deliveries sort by when they are due."""

    webhook: str
    entry: str
    due: datetime
    failures: int = 0
    held_until: datetime | None = None

    def key(self) -> str:
        return f"{self.webhook}/{self.due:%Y%m%d%H%M%S%f}/{self.entry}"

    @property
    def ready_at(self) -> datetime:
        return max(self.due, self.held_until or self.due)

    def retry(self, failed_at: datetime) -> "Delivery | None":
        """The next attempt, unless this was the last."""
        if self.failures >= len(RETRY_SECONDS):
            return None
        due = failed_at + timedelta(seconds=RETRY_SECONDS[self.failures])
        return Delivery(webhook=self.webhook, entry=self.entry, due=due, failures=self.failures + 1)


class Deliveries:
    def __init__(self, documents: Documents) -> None:
        self._stored = Collection(documents, "deliveries", Delivery)

    async def add(self, delivery: Delivery) -> None:
        await self._stored.add(delivery)

    async def first_of_each(self) -> AsyncIterator[Delivery]:
        """A webhook that is owed nothing costs no read."""
        after = None
        while firsts := (await self._stored.page(Selection(after=after), 1)).items:
            yield firsts[0]
            after = f"{firsts[0].webhook}/~"

    async def claim(self, webhook: str, seconds: float) -> Delivery | None:
        """The webhook's first delivery, if it is due and no other reporter is making it."""

        def hold(stored: Delivery) -> Delivery | None:
            if stored.held_until and stored.held_until > now():
                return None
            stored.held_until = now() + timedelta(seconds=seconds)
            return stored

        page = await self._stored.page(Selection(prefix=f"{webhook}/"), 1)
        if page.items and page.items[0].due <= now():
            with suppress(NotFoundError):
                return await self._stored.update(page.items[0].key(), hold)
        return None

    async def release(self, delivery: Delivery) -> None:
        def release(stored: Delivery) -> None:
            stored.held_until = None

        with suppress(NotFoundError):
            await self._stored.update(delivery.key(), release)

    async def remove(self, delivery: Delivery) -> None:
        await self._stored.delete(delivery.key())

    async def expire(self, before: datetime) -> None:
        """Drop what nobody came for, as when the webhook was deleted."""
        async for delivery in self._stored.scan(Selection()):
            if delivery.due < before:
                await self.remove(delivery)

"""What a process holds in the store while it has calls to make: a share of a pool or a budget."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, TypeVar

import structlog

from evalbus_shared.errors import UnavailableError

if TYPE_CHECKING:
    from evalbus_shared.calling.batch import Batch

_SHORTEST_PAUSE_SECONDS = 0.002
_HAND_BACK_SECONDS = 2

log = structlog.get_logger()


class Holding(ABC):
    """It is renewed a few times a second, never per call, and handed back when no batch uses it."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self._hurried = asyncio.Event()

    @abstractmethod
    async def renew(self) -> None:
        """Tell the store what is used and wanted, and take what it grants."""

    def join(self, batch: "Batch") -> None:
        self.batches.append(batch)
        self.hurry()

    def leave(self, batch: "Batch") -> None:
        self.batches.remove(batch)
        self.hurry()

    def hurry(self) -> None:
        self._hurried.set()

    async def keep(self, seconds: float, on_renewal: Callable[[], None]) -> None:
        while True:
            self._hurried.clear()
            was_idle = not self.batches
            if not await self._try_to_renew():
                await asyncio.sleep(seconds)
                continue
            if was_idle and not self.batches:
                return
            on_renewal()
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            await wait_briefly(self._hurried, seconds)

    async def _try_to_renew(self) -> bool:
        try:
            await self.renew()
        except UnavailableError:
            return False
        except Exception:
            log.exception("renewal failed", holding=type(self).__name__)
            return False
        return True


HoldingT = TypeVar("HoldingT", bound=Holding)


class Holdings(Generic[HoldingT]):
    """Makes each holding when it is first needed, and keeps it renewed until it is idle."""

    def __init__(
        self, make: Callable[[str], HoldingT], seconds: float, on_renewal: Callable[[], None]
    ) -> None:
        self.held: dict[str, HoldingT] = {}
        self._make = make
        self._seconds = seconds
        self._on_renewal = on_renewal
        self._keepers: dict[str, asyncio.Task[None]] = {}

    def get(self, key: str) -> HoldingT:
        if key not in self.held:
            self.held[key] = self._make(key)
            self._keepers[key] = asyncio.create_task(self._keep(key))
        return self.held[key]

    async def hand_back(self) -> None:
        """If the store is away, the leases lapse instead."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                await asyncio.gather(*self._keepers.values())

    async def _keep(self, key: str) -> None:
        await self.held[key].keep(self._seconds, self._on_renewal)
        del self.held[key], self._keepers[key]


async def wait_briefly(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

"""A process's share of something in the store, which it keeps for as long as it has calls."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

import structlog

from evalbus_shared.errors import UnavailableError
from evalbus_shared.process.background import wait_briefly

_SHORTEST_PAUSE_SECONDS = 0.002
_HAND_BACK_SECONDS = 2

log = structlog.get_logger()


class Claimant(Protocol):
    """What has calls to make under a share."""

    in_flight: int

    @property
    def waiting(self) -> int:
        """The calls that it would start if the limits let it."""


ClaimantT = TypeVar("ClaimantT", bound=Claimant)


class RenewedShare(ABC, Generic[ClaimantT]):
    """It is renewed a few times a second, never per call, and handed back when nothing uses it."""

    def __init__(self) -> None:
        self.claimants: list[ClaimantT] = []
        self._hurried = asyncio.Event()

    @abstractmethod
    async def renew(self) -> None:
        """Tell the store what is used and wanted, and take what it grants."""

    @property
    def waiting(self) -> int:
        return sum(claimant.waiting for claimant in self.claimants)

    def join(self, claimant: ClaimantT) -> None:
        self.claimants.append(claimant)
        self.hurry()

    def leave(self, claimant: ClaimantT) -> None:
        self.claimants.remove(claimant)
        self.hurry()

    def hurry(self) -> None:
        self._hurried.set()

    async def keep(self, seconds: float, on_renewal: Callable[[], None]) -> None:
        while True:
            self._hurried.clear()
            was_idle = not self.claimants
            if not await self._try_to_renew():
                await asyncio.sleep(seconds)
                continue
            if was_idle and not self.claimants:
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
            log.exception("renewal failed", share=type(self).__name__)
            return False
        return True


ShareT = TypeVar("ShareT", bound=RenewedShare[Any])


class RenewedShares(Generic[ShareT]):
    """Makes each share when it is first needed, and keeps it renewed until it is idle."""

    def __init__(
        self, make: Callable[[str], ShareT], seconds: float, on_renewal: Callable[[], None]
    ) -> None:
        self.held: dict[str, ShareT] = {}
        self._make = make
        self._seconds = seconds
        self._on_renewal = on_renewal
        self._keepers: dict[str, asyncio.Task[None]] = {}

    def get(self, key: str) -> ShareT:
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

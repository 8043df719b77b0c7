"""A process's share of something in the store, which it keeps for as long as it has calls."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import structlog

from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.background import wait_briefly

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
    """It is renewed a few times a second, never per call, and handed back when nothing uses it.

    While no call starts or ends, it rests for longer. `trouble` is why the last renewal failed.
    """

    def __init__(self) -> None:
        self.claimants: list[ClaimantT] = []
        self.trouble: str | None = None
        self._hurried = asyncio.Event()
        self._was_used = False
        self._is_resting = False

    @abstractmethod
    async def renew(self) -> None:
        """Tell the store what is used and wanted, and take what it grants."""

    @abstractmethod
    def rest_seconds(self) -> float:
        """How long it can do without a renewal, if it is not used meanwhile."""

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

    def note_use(self) -> None:
        self._was_used = True
        if self._is_resting:
            self.hurry()

    async def keep(self, seconds: float, on_renewal: Callable[[], None]) -> None:
        while True:
            self._hurried.clear()
            self._was_used = False
            was_idle = not self.claimants
            if not await self.try_to_renew():
                await asyncio.sleep(seconds)
                continue
            if was_idle and not self.claimants:
                return
            on_renewal()
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            await wait_briefly(self._hurried, seconds)
            if not self._was_used and (rest := self.rest_seconds()) > 0:
                self._is_resting = True
                await wait_briefly(self._hurried, rest)
                self._is_resting = False

    async def try_to_renew(self) -> bool:
        try:
            await self.renew()
        except UnavailableError as error:
            self.trouble = str(error)
        except Exception as error:
            log.exception("renewal failed", share=type(self).__name__)
            self.trouble = say("system.failed_with", kind=type(error).__name__)
        else:
            self.trouble = None
        return self.trouble is None


ShareT = TypeVar("ShareT", bound=RenewedShare[Any])


class RenewedShares(Generic[ShareT]):
    """Makes each share when it is first needed, and keeps it renewed until it is idle."""

    def __init__(
        self, make: Callable[[str], ShareT], seconds: float, on_renewal: Callable[[ShareT], None]
    ) -> None:
        self.held: dict[str, ShareT] = {}
        self._make = make
        self._seconds = seconds
        self._on_renewal = on_renewal
        self._keepers: dict[str, asyncio.Task[None]] = {}

    def get(self, key: str) -> ShareT:
        if key not in self.held:
            self.held[key] = self._make(key)
            self._keepers[key] = asyncio.create_task(self._keep(key), context=Context())
        return self.held[key]

    async def hand_back(self) -> None:
        """If the store is away, the leases lapse instead."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                await asyncio.gather(*self._keepers.values())

    async def _keep(self, key: str) -> None:
        share = self.held[key]
        await share.keep(self._seconds, partial(self._on_renewal, share))
        del self.held[key], self._keepers[key]

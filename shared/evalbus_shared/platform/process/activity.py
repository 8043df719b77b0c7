"""How a piece of work is going, and the ways in which it can leave off unfinished."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import datetime

from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.waits import Waits


class DrainedError(Exception):
    """The work was left unfinished because the service is stopping."""


class AsleepError(Exception):
    """The work has nothing to do `until` then. It is run again from its start, perhaps sooner."""

    def __init__(self, until: datetime, reason: str) -> None:
        super().__init__(reason)
        self.until = until
        self.reason = reason


@dataclass(kw_only=True)
class Activity:
    """Work that calls endpoints counts finished records in `done`, sets `all_started` once its
    last call is under way, and starts no call once `draining` is set.
    """

    done: int = 0
    all_started: asyncio.Event = field(default_factory=asyncio.Event)
    draining: asyncio.Event = field(default_factory=asyncio.Event)
    waits: Waits = field(default_factory=Waits)
    failing: str | None = None  # why its last call failed
    silent_since: float | None = None  # while it waits for a reply

    def trouble(self, patience: float) -> str | None:
        if self.failing:
            return say("progress.calls_fail", cause=self.failing)
        if self.silent_since and time.monotonic() - self.silent_since > patience:
            return say("progress.no_reply", seconds=patience)
        return None

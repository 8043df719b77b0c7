"""What a step, or a whole process, is waiting for. A run's log and the probes tell it."""

import time
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Wait:
    """A wait for a limit is as it should be. One that `is_a_fault` needs an operator."""

    cause: str
    is_a_fault: bool = True
    since: float = field(default_factory=time.monotonic)


class Waits:
    """At most one for each waiter."""

    def __init__(self) -> None:
        self._by_waiter: dict[Hashable, Wait] = {}

    def set(self, waiter: Hashable, wait: Wait | None) -> None:
        """A wait that goes on keeps its start. None ends it."""
        earlier = self._by_waiter.pop(waiter, None)
        if wait and earlier and earlier.is_a_fault == wait.is_a_fault:
            wait = Wait(wait.cause, wait.is_a_fault, earlier.since)
        if wait:
            self._by_waiter[waiter] = wait

    def longer_than(self, seconds: float) -> Wait | None:
        """A fault before any other."""
        began_by = time.monotonic() - seconds
        long_waits = (wait for wait in self._by_waiter.values() if wait.since <= began_by)
        return min(long_waits, key=lambda wait: (not wait.is_a_fault, wait.since), default=None)


# Those of the step that the running task works for.
CURRENT_WAITS: ContextVar[Waits | None] = ContextVar("waits", default=None)

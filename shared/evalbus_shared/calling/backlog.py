"""The jobs of one batch that are not in flight."""

import asyncio
from collections import deque
from collections.abc import Callable

from evalbus_shared.calling.jobs import Job


class Backlog:
    """A job is `fresh` until its first try. A failed one rests, with no slot, until it is `due`."""

    def __init__(self, jobs: list[Job], on_due: Callable[[], None]) -> None:
        self.fresh = deque(jobs)
        self.due: deque[Job] = deque()
        self._resting: dict[Job, asyncio.TimerHandle] = {}
        self._on_due = on_due

    @property
    def has_retries(self) -> bool:
        return bool(self.due or self._resting)

    def take(self, fresh_first: bool) -> Job:
        if self.fresh and (fresh_first or not self.due):
            return self.fresh.popleft()
        return self.due.popleft()

    def rest(self, job: Job, seconds: float) -> None:
        self._resting[job] = asyncio.get_running_loop().call_later(seconds, self._wake, job)

    def abandon(self) -> None:
        for timer in self._resting.values():
            timer.cancel()
        self._resting.clear()
        self.fresh.clear()
        self.due.clear()

    def _wake(self, job: Job) -> None:
        del self._resting[job]
        self.due.append(job)
        self._on_due()

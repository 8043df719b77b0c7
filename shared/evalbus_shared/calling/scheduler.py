"""Gives free slots to the calls of all the steps in this process."""

import secrets
import time
from functools import partial

from evalbus_shared.calling.budget import metering
from evalbus_shared.calling.budget.run_budget import RunBudget
from evalbus_shared.calling.journal import Journal
from evalbus_shared.calling.limits.pool import Pool
from evalbus_shared.calling.limits.turns import Turns
from evalbus_shared.calling.renewal import RenewedShares
from evalbus_shared.ports.backends import Backends
from evalbus_shared.runtime.telemetry import CALLS_IN_FLIGHT

_RENEWAL_SECONDS = 0.2


class Scheduler:
    """Holds the process to `max_calls`, and starts no call while the journal is behind."""

    def __init__(self, backends: Backends, journal: Journal) -> None:
        holder = secrets.token_hex(8)
        seconds = min(_RENEWAL_SECONDS, backends.settings.lease_seconds / 10)
        wake = self.start_calls
        self.pools = RenewedShares(partial(Pool, backends, holder, wake), seconds, wake)
        self.budgets = RenewedShares(partial(RunBudget, backends, holder), seconds, wake)
        self._journal = journal
        self._free_slots = self._slots = backends.settings.max_calls
        self._turns = Turns()

    def start_calls(self) -> None:
        if self._journal.is_behind:
            return
        while self._free_slots:
            now = time.time()
            nominees = [each for pool in self.pools.held.values() if (each := pool.nominee(now))]
            if not nominees:
                return
            chosen = self._turns.next_of(nominees)
            self._turns.note(chosen)
            self._free_slots -= 1
            chosen.start_next()

    def call_ended(self) -> None:
        self._free_slots += 1
        self.start_calls()

    async def publish_metrics(self) -> None:
        CALLS_IN_FLIGHT.set(self._slots - self._free_slots)
        metering.publish()

    def forget_idle_turns(self) -> None:
        self._turns.keep_only(
            [each for pool in self.pools.held.values() for each in pool.claimants]
        )

"""Starts calls, of all the batches in this process, whenever the limits have room."""

import secrets
import time
from functools import partial

import aiohttp

from evalbus_shared.calling.account import Account
from evalbus_shared.calling.batch import Batch
from evalbus_shared.calling.calls import Made
from evalbus_shared.calling.holding import Holdings
from evalbus_shared.calling.journal import Journal
from evalbus_shared.calling.pool import Pool
from evalbus_shared.calling.turns import Turns
from evalbus_shared.ports.backends import Backends
from evalbus_shared.runtime.telemetry import CALLS_IN_FLIGHT

_RENEWAL_SECONDS = 0.2


class Dispatcher:
    def __init__(self, backends: Backends, session: aiohttp.ClientSession) -> None:
        holder = secrets.token_hex(8)
        seconds = min(_RENEWAL_SECONDS, backends.settings.lease_seconds / 10)
        wake = self.start_calls
        self.session = session
        self.journal = Journal(backends.documents)
        self.pools = Holdings(partial(Pool, backends, holder, wake), seconds, wake)
        self.accounts = Holdings(partial(Account, backends, holder), seconds, wake)
        self._free_slots = backends.settings.max_calls
        self._turns = Turns()

    async def carry_out(self, batch: Batch) -> Made:
        batch.pool.join(batch)
        batch.account.join(batch)
        try:
            self.start_calls()
            return await batch.finished()
        finally:
            try:
                await batch.abandon()
            finally:
                self._release(batch)

    def start_calls(self) -> None:
        if self.journal.is_behind:
            return
        while self._free_slots:
            now = time.time()
            nominees = [batch for pool in self.pools.held.values() if (batch := pool.nominee(now))]
            if not nominees:
                return
            chosen = self._turns.next_of(nominees)
            self._turns.note(chosen)
            self._free_slots -= 1
            CALLS_IN_FLIGHT.inc()
            chosen.start()

    def call_ended(self) -> None:
        self._free_slots += 1
        CALLS_IN_FLIGHT.dec()
        self.start_calls()

    async def save_journal(self) -> None:
        await self.journal.flush()
        self.start_calls()

    def _release(self, batch: Batch) -> None:
        batch.pool.leave(batch)
        batch.account.leave(batch)
        self._turns.keep_only([each for pool in self.pools.held.values() for each in pool.batches])

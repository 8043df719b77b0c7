"""This process's part of one run's ledger."""

import secrets
import time
from dataclasses import replace
from functools import partial
from operator import attrgetter

from evalbus_shared.calling.budget.ledger import (
    Account,
    Ledger,
    Stop,
    may_reach_a_cap,
    reservation,
    total,
)
from evalbus_shared.calling.circuit import CircuitBreaker
from evalbus_shared.calling.expiry import today
from evalbus_shared.domain.outputs import Spent
from evalbus_shared.domain.specs.evals import Budget
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.receipts import LEDGERS, Receipt, Receipts

_RECEIPT_SECONDS = 1
_REST_SECONDS = 30
_SUBJECT = attrgetter("task", "model", "is_user", "judge", "price")


class RunBudget(Account):
    """The calls that this process has reserved for a run, what it spent, and the run's breakers.

    Spending is counted without a budget too, since a resume may set one.
    """

    def __init__(self, backends: Backends, holder: str, run: str) -> None:
        super().__init__()
        self._breakers: dict[tuple[str, int], CircuitBreaker] = {}
        self._ledgers = Collection(backends.documents, LEDGERS, Ledger)
        self._receipts = Receipts(backends.documents)
        self._receipt = Receipt(run=run, writer=secrets.token_hex(8))
        self._holder = holder
        self._run = run
        self._generation = -1
        self._is_open = False
        self._on_receipt = (0, 0)
        self._receipt_is_due_at = 0.0

    def hold_to(self, budget: Budget | None, generation: int) -> None:
        """The latest generation's caps are the ones that count."""
        if generation > self._generation:
            self._generation, self.cap = generation, budget

    def breaker_of(self, model: str, generation: int) -> CircuitBreaker:
        return self._breakers.setdefault((model, generation), CircuitBreaker())

    def line_for(self, wanted: Spent) -> Spent:
        """The line of the receipt on which calls of that task, model and price are counted."""
        for line in self._receipt.spent:
            if _SUBJECT(line) == _SUBJECT(wanted):
                return line
        self._receipt.spent.append(wanted)
        return wanted

    def can_spend(self, line: Spent) -> bool:
        if self.cap is None:
            return self._is_open
        if self._own.calls >= self._reserved_until or self.spent_cap():
            return False
        spent = total([self._own, self._others])
        return not may_reach_a_cap(self.cap, spent, self._in_flight(), line.price)

    async def save_receipt(self) -> None:
        counted = (self._own.calls, self._own.ended)
        if counted != self._on_receipt:
            await self._receipts.save(self._receipt)
            self._on_receipt = counted
            self._receipt_is_due_at = time.monotonic() + _RECEIPT_SECONDS

    def rest_seconds(self) -> float:
        is_unsaved = (self._own.calls, self._own.ended) != self._on_receipt
        wants_more = self.cap and self.waiting and self._own.calls >= self._reserved_until
        return 0 if is_unsaved or wants_more else _REST_SECONDS

    async def renew(self) -> None:
        if not self._is_open and (ledger := await self._ledgers.get(self._run)):
            self._own = ledger.spenders.get(self._holder, self._own)
        missing = partial(Ledger, run=self._run)
        self._take_reservation(await self._ledgers.update(self._run, self._reconcile, missing))
        self._is_open = True
        if not self.claimants or time.monotonic() > self._receipt_is_due_at:
            await self.save_receipt()

    def _reconcile(self, ledger: Ledger) -> int:
        """Returns the number that this process's calls may reach."""
        ledger.day = today()
        for (model, generation), breaker in self._breakers.items():
            _share_breaker(ledger, model, generation, breaker)
        others = (each for holder, each in ledger.spenders.items() if holder != self._holder)
        self._others = total(others)
        reserved_until = self._own.calls
        if self.cap:
            spent = total([self._own, self._others])
            reserved_until += reservation(self.cap, spent, self.waiting)
        # Calls are given back from this moment, and new ones count only once the store has them.
        self._reserved_until = min(self._reserved_until, reserved_until)
        ledger.spenders[self._holder] = replace(self._own, calls=reserved_until)
        return reserved_until


def _share_breaker(ledger: Ledger, model: str, generation: int, breaker: CircuitBreaker) -> None:
    """Processes tell one another, through the ledger, that a model has answered or has stopped."""
    breaker.is_known = True
    if model in ledger.answered:
        breaker.has_answered = True
    elif breaker.has_answered:
        ledger.answered.append(model)
    stop = ledger.stops.get(model)
    if stop and stop.generation == generation:
        breaker.stop(stop.reason)
    elif breaker.stop_reason and (stop is None or stop.generation < generation):
        ledger.stops[model] = Stop(generation=generation, reason=breaker.stop_reason)

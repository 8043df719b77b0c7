"""This process's part of one run's ledger."""

from functools import partial
from typing import TYPE_CHECKING

from evalbus_shared.calling.expiry import today
from evalbus_shared.calling.health import Health
from evalbus_shared.calling.holding import Holding
from evalbus_shared.calling.ledger import (
    LEDGERS,
    Ledger,
    Spending,
    reservation,
    spent_cap,
    total,
)
from evalbus_shared.ports.backends import Backends
from evalbus_shared.specs.evals import Budget
from evalbus_shared.store.collection import Collection

if TYPE_CHECKING:
    from evalbus_shared.calling.batch import Batch


class Account(Holding):
    """Spending is counted without a budget too, since a resume may set one."""

    def __init__(self, backends: Backends, holder: str, run: str) -> None:
        super().__init__()
        self._healths: dict[tuple[str, int], Health] = {}
        self._ledgers = Collection(backends.documents, LEDGERS, Ledger)
        self._holder = holder
        self._run = run
        self._budget: Budget | None = None
        self._generation = -1
        self._is_open = False
        self._own = Spending()
        self._others = Spending()
        self._reserved_until = 0
        self._refill_at = 0

    def join(self, batch: "Batch") -> None:
        if batch.step.ticket.generation > self._generation:
            self._generation = batch.step.ticket.generation
            self._budget = batch.step.plan.budget
        super().join(batch)

    def can_spend(self) -> bool:
        if self._budget is None:
            return self._is_open
        return self._own.calls < self._reserved_until and self.spent_cap() is None

    def spent_cap(self) -> str | None:
        return spent_cap(self._budget, self._own, self._others) if self._budget else None

    def start_call(self) -> None:
        self._own.calls += 1
        self.ask_for_more()

    def ask_for_more(self) -> None:
        if self._budget and self._own.calls >= self._refill_at:
            self.hurry()

    def end_call(self, tokens: int, cost: float) -> None:
        own = self._own
        own.ended += 1
        own.tokens += tokens
        own.cost += cost

    def health_of(self, model: str, generation: int) -> Health:
        return self._healths.setdefault((model, generation), Health(model, generation))

    async def renew(self) -> None:
        if not self._is_open and (ledger := await self._ledgers.get(self._run)):
            self._own = ledger.spenders.get(self._holder, self._own)
        missing = partial(Ledger, run=self._run)
        self._reserved_until = await self._ledgers.update(self._run, self._reconcile, missing)
        self._refill_at = (self._own.calls + self._reserved_until + 1) // 2
        self._is_open = True

    def _reconcile(self, ledger: Ledger) -> int:
        """Returns the number that this process's calls may reach."""
        ledger.day = today()
        for health in self._healths.values():
            health.reconcile(ledger)
        others = (each for holder, each in ledger.spenders.items() if holder != self._holder)
        self._others = total(others)
        reserved_until = self._own.calls
        if self._budget:
            wanted = sum(batch.waiting for batch in self.batches)
            reserved_until += reservation(self._budget, total([self._own, self._others]), wanted)
        # Calls are given back from this moment, and new ones count only once the store has them.
        self._reserved_until = min(self._reserved_until, reserved_until)
        ledger.spenders[self._holder] = self._own.model_copy(update={"calls": reserved_until})
        return reserved_until

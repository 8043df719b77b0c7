"""This process's part of one workspace's ledger for the month."""

import asyncio
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from evalbus_shared.calling.budget.ledger import (
    Account,
    Totals,
    may_reach_a_cap,
    reservation,
    total,
)
from evalbus_shared.calling.renewal import Claimant
from evalbus_shared.domain.costs import Cost
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.evals import Budget
from evalbus_shared.domain.specs.models import Price
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.months import (
    MonthLedger,
    MonthLine,
    Months,
    Spender,
    month_key,
    this_month,
)

_UNCAPPED_RENEWAL_SECONDS = 1
_REST_SECONDS = 30
_FORGET_SPENDER_SECONDS = 86_400
_RESERVATIONS_PER_REMAINDER = 4

_batch_numbers = count(1)


@dataclass(frozen=True)
class _Batch:
    """Spending to be added to a ledger. Its number keeps a repeated write from counting twice."""

    number: int
    month: str
    lines: list[MonthLine]
    own: Totals  # all of this share's, with these lines


class MonthlyBudget(Account):
    """Counts a workspace's calls, and holds them to its cap if it has one.

    Without a cap, a call only adds to counters, which are stored once a second. With one, calls
    are reserved first, as for a run's budget. These reservations are leases, so a killed process
    keeps none of them for the rest of the month.
    """

    def __init__(self, backends: Backends, holder: str, workspace: str) -> None:
        super().__init__()
        self._months = Months(backends.documents)
        self._lease_seconds = backends.settings.lease_seconds
        self._holder = holder
        self._workspace = workspace
        self._month = this_month()
        self._unsaved: dict[tuple[str, str, bool, bool], MonthLine] = {}
        self._unconfirmed: _Batch | None = None
        self._writing = asyncio.Lock()
        self._own_saved = Totals()
        self._others_in_flight = 0
        self._left = Budget()
        self._ceiling = Budget()
        self._lapses_at = self._is_due_at = 0.0
        self.joins = self._joins_known = 0

    @property
    def is_unsaved(self) -> bool:
        return self._own != self._own_saved

    def join(self, claimant: Claimant) -> None:
        self.joins += 1
        super().join(claimant)

    def line_for(self, member: str, endpoint: Endpoint) -> MonthLine:
        line = MonthLine.of(member, endpoint)
        return self._unsaved.setdefault((member, line.model, line.is_priced, line.is_free), line)

    def has_read_cap_since(self, join: int) -> bool:
        """Until then it may hold a cap that was lowered before that claimant's run began."""
        return self._joins_known >= join

    def can_spend(self, price: Price | None) -> bool:
        if self.cap is None:
            return True
        own = self._own
        if own.calls >= self._reserved_until or time.time() >= self._lapses_at:
            return False
        if price is None and self.cap.cost is not None:
            return False
        in_flight = self._in_flight() + self._others_in_flight
        return not may_reach_a_cap(self._left, own, in_flight, price)

    def refusal(self, line: MonthLine) -> str | None:
        """Why no more calls are allowed. Only a cap read since the last join can refuse them,
        since a run is often resumed just after the cap was raised.
        """
        return self.spent_reason(line) if self._joins_known == self.joins else None

    def spent_reason(self, line: MonthLine) -> str | None:
        """As of the last renewal."""
        if self.cap is None:
            return None
        if self.cap.cost is not None and not line.is_priced:
            return say("quota.unpriced", name=line.model)
        if spent := self._spent_of(self._ceiling):  # It goes first: raising the cap would not help.
            return say("quota.ceiling_spent", ceiling=spent, month=self._month)
        if spent := self.spent_cap():
            return say("quota.spent", cap=spent, month=self._month)
        return None

    def end_call(self, line: MonthLine, tokens: int, cost: Cost) -> None:
        self.count_end(tokens, cost.amount)
        line.add(tokens, cost)

    def rest_seconds(self) -> float:
        if self.is_unsaved or (self.cap and self.waiting):
            return 0
        return self._lease_seconds / 3 if self.cap else _REST_SECONDS

    async def renew(self) -> None:
        async with self._writing:
            joins = self.joins
            is_due = not self.claimants or time.monotonic() >= self._is_due_at
            if not (self.cap or is_due or self._joins_known < joins):
                return
            caps = await self._months.caps_of(self._workspace)
            allowed, self._ceiling = caps.allowed(), caps.ceiling
            self.cap = allowed if allowed.is_set else None
            if self.cap or (is_due and self.is_unsaved):
                await self._write()
            if is_due:
                self._is_due_at = time.monotonic() + _UNCAPPED_RENEWAL_SECONDS
            self._joins_known = joins

    async def save(self) -> None:
        async with self._writing:
            if self.is_unsaved:
                await self._write()

    async def _write(self) -> None:
        if self._unconfirmed:
            await self._store(self._unconfirmed)
        lines = []
        for line in self._unsaved.values():
            if line.calls or line.tokens:
                lines.append(replace(line))
                line.clear()
        await self._store(_Batch(next(_batch_numbers), this_month(), lines, replace(self._own)))

    async def _store(self, batch: _Batch) -> None:
        self._unconfirmed = batch
        reserved_until, self._lapses_at = await self._months.ledgers.update(
            month_key(self._workspace, batch.month),
            partial(self._reconcile, batch),
            missing=partial(MonthLedger, workspace=self._workspace, month=batch.month),
        )
        self._take_reservation(reserved_until)
        self._unconfirmed, self._own_saved = None, batch.own

    def _reconcile(self, batch: _Batch, ledger: MonthLedger) -> tuple[int, float]:
        """Returns the number that this process's calls may reach, and until when."""
        now = time.time()
        own = ledger.spenders.setdefault(self._holder, Spender())
        if batch.lines and own.batch < batch.number:
            own.batch = batch.number
            for line in batch.lines:
                ledger.count(line)
        if own.until < now + self._lease_seconds / 2:
            own.until = now + self._lease_seconds
        recent = now - _FORGET_SPENDER_SECONDS
        ledger.spenders = {name: s for name, s in ledger.spenders.items() if s.until > recent}
        live = [each for each in ledger.spenders.values() if each is not own and each.until > now]
        self._month, self._others = ledger.month, _without(batch.own, ledger)
        self._others_in_flight = sum(each.in_flight for each in live)
        reserved_until = self._own.calls
        if self.cap:
            self._left = _left_by(self._others, self.cap)
            reserved_until += self._reservation(self.cap, sum(each.reserved for each in live))
        # Calls are given back from this moment, and new ones count only once the store has them.
        self._reserved_until = min(self._reserved_until, reserved_until)
        own.reserved, own.in_flight = reserved_until - batch.own.calls, self._in_flight()
        return reserved_until, own.until

    def _reservation(self, cap: Budget, reserved_by_others: int) -> int:
        """A call's size is judged by this process's own, since the month's may be quite unlike."""
        wanted = self.waiting
        if cap.calls is not None:
            free = cap.calls - self._own.calls - self._others.calls - reserved_by_others
            wanted = min(wanted, math.ceil(free / _RESERVATIONS_PER_REMAINDER))
        under_way = self._in_flight() + self._others_in_flight + reserved_by_others
        spent = replace(self._own, calls=self._own.ended + under_way)
        return reservation(self._left, spent, wanted)


def _without(own: Totals, ledger: MonthLedger) -> Totals:
    """What was spent before this share, and beside it. It is negative once the month has turned."""
    month = total(Totals(calls=e.calls, tokens=e.tokens, cost=e.cost) for e in ledger.lines)
    return Totals(
        calls=month.calls - own.calls, tokens=month.tokens - own.tokens, cost=month.cost - own.cost
    )


def _left_by(others: Totals, cap: Budget) -> Budget:
    """The tokens and the cost that this process's own totals may reach."""
    return Budget.model_construct(
        tokens=None if cap.tokens is None else cap.tokens - others.tokens,
        cost=None if cap.cost is None else cap.cost - others.cost,
    )

"""A workspace's monthly caps, and what it has spent."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from operator import attrgetter

from evalbus_shared.domain.costs import Cost
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import code_of, say
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.quotas import (
    Amounts,
    CapKind,
    GetMonthlyCap,
    GetMonthlySpending,
    MonthlySpending,
    NamedAmounts,
    SetMonthlyCap,
)
from evalbus_shared.domain.revisions import check_revision
from evalbus_shared.domain.specs.quotas import MonthlyCap
from evalbus_shared.platform.ports.documents import Documents
from evalbus_shared.platform.store.months import (
    MonthLine,
    Months,
    StoredCaps,
    caps_key,
    month_key,
    this_month,
)

_ON_UNCOUNTED = (
    "note.unpriced",
    "note.priced_at_zero",
    "note.input_at_zero",
    "note.output_at_zero",
)


class Spending:
    def __init__(self, documents: Documents) -> None:
        self._months = Months(documents)

    async def of_a_month(self, request: GetMonthlySpending) -> MonthlySpending:
        month = request.month or this_month()
        ledger = await self._months.ledgers.get(month_key(request.workspace, month))
        lines = ledger.lines if ledger else []
        caps, total = await self._months.caps_of(request.workspace), _sum_of(lines)
        return MonthlySpending(
            month=month,
            total=total,
            by_model=_grouped(lines, attrgetter("model")),
            by_member=_grouped(lines, attrgetter("member")),
            allowed=caps.allowed(),
            used_up=_used_up(caps, total) if month == this_month() else None,
        )

    async def get_cap(self, request: GetMonthlyCap) -> MonthlyCap:
        caps = await self._months.caps_of(request.workspace)
        return caps.cap if request.kind == "cap" else caps.ceiling

    async def store_cap(self, change: SetMonthlyCap) -> None:
        def replace(stored: StoredCaps) -> None:
            check_revision(change.revision, getattr(stored, change.kind), MonthlyCap)
            stored.replace(change.kind, change.cap)

        missing = partial(StoredCaps, workspace=change.workspace)
        await self._months.caps.update(caps_key(change.workspace), replace, missing)

    async def has_new_room(self, plan: Plan, since: datetime) -> bool:
        """Whether the plan's calls are allowed, by a limit or a month that has come since then."""
        caps, month = await self._months.caps_of(plan.workspace), this_month()
        is_raised = caps.raised_at is not None and caps.raised_at > since
        if not (is_raised or month > f"{since:%Y-%m}"):
            return False
        if caps.allowed().cost is not None and _unpriced_in(plan):
            return False
        ledger = await self._months.ledgers.get(month_key(plan.workspace, month))
        return _used_up(caps, _sum_of(ledger.lines if ledger else [])) is None

    async def check_prices(self, plan: Plan) -> None:
        """A cap on cost that passed over a model would be no cap."""
        if (unpriced := _unpriced_in(plan)) and await self._limit_on_cost(plan.workspace):
            raise InvalidInputError(say("quota.unpriced", name=unpriced[0]))
        await self.note_uncounted(plan)

    async def note_uncounted(self, plan: Plan) -> None:
        """Brings up to date the plan's notes on what its caps on cost cannot see."""
        plan.notes = [note for note in plan.notes if code_of(note) not in _ON_UNCOUNTED]
        if plan.budget and plan.budget.cost is not None:
            plan.notes += _on_uncounted(plan, say("note.own_cap"))
        if limit := await self._limit_on_cost(plan.workspace):
            plan.notes += _on_uncounted(plan, limit)

    async def _limit_on_cost(self, workspace: str) -> str | None:
        """In words."""
        caps = await self._months.caps_of(workspace)
        if caps.cap.cost is not None:
            return say("note.monthly_cap")
        return None if caps.ceiling.cost is None else say("quota.monthly_ceiling")


def _unpriced_in(plan: Plan) -> list[str]:
    return [name for name, endpoint in plan.billed() if endpoint.price is None]


def _used_up(caps: StoredCaps, spent: Amounts) -> CapKind | None:
    def is_reached(limits: MonthlyCap) -> bool:
        return any(most and (getattr(spent, name) or 0) >= most for name, most in limits)

    if is_reached(caps.ceiling):
        return "ceiling"
    return "cap" if is_reached(caps.cap) else None


def _on_uncounted(plan: Plan, cap: str) -> Iterator[str]:
    for name, endpoint in dict(plan.billed()).items():
        price = endpoint.price
        if price is None:
            yield say("note.unpriced", cap=cap, name=name)
        elif price.is_free:
            yield say("note.priced_at_zero", cap=cap, name=name)
        elif not price.input:
            yield say("note.input_at_zero", cap=cap, name=name)
        elif not price.output and endpoint.protocol != "embeddings":
            yield say("note.output_at_zero", cap=cap, name=name)


def _grouped(lines: list[MonthLine], name_of: Callable[[MonthLine], str]) -> list[NamedAmounts]:
    """The dearest first."""
    groups: defaultdict[str, list[MonthLine]] = defaultdict(list)
    for line in lines:
        groups[name_of(line)].append(line)
    sums = [NamedAmounts(name=name, **dict(_sum_of(own))) for name, own in groups.items()]
    return sorted(sums, key=lambda each: (-(each.cost or 0), -each.tokens, each.name))


def _sum_of(lines: list[MonthLine]) -> Amounts:
    costs = [line.bill for line in lines if line.is_priced]
    cost = Cost.sum(costs)
    return Amounts(
        calls=sum(line.calls for line in lines),
        tokens=sum(line.tokens for line in lines),
        cost=cost.amount if costs else None,
        cost_bounds=cost.bounds,
        unpriced_calls=sum(line.calls for line in lines if not line.is_priced),
        free_calls=sum(line.calls for line in lines if line.is_free),
    )

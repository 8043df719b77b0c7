"""What a run has spent, how many more calls its budget allows, and which models have stopped."""

from collections.abc import Iterable

from pydantic import Field

from evalbus_shared.calling.expiry import Dated
from evalbus_shared.contracts.base import Message
from evalbus_shared.specs.evals import Budget

LEDGERS = "call_ledgers"

# A killed process takes its reserved calls with it, so it never has many.
_RESERVATIONS_PER_CAP = 50
_LARGEST_RESERVATION = 1000
_RESERVATIONS_PER_REMAINDER = 4


class Spending(Message):
    calls: int = Field(0, description="Those sent, and in the store also those reserved.")
    ended: int = 0
    tokens: int = 0
    cost: float = 0


class Stop(Message):
    generation: int
    reason: str


class Ledger(Dated):
    """Each process writes its own totals, so a write that is repeated counts nothing twice."""

    run: str
    spenders: dict[str, Spending] = {}
    answered: list[str] = Field([], description="The models that have had a success.")
    stops: dict[str, Stop] = {}

    def key(self) -> str:
        return self.run


def total(spendings: Iterable[Spending]) -> Spending:
    result = Spending()
    for spending in spendings:
        result.calls += spending.calls
        result.ended += spending.ended
        result.tokens += spending.tokens
        result.cost += spending.cost
    return result


def spent_cap(budget: Budget, own: Spending, others: Spending) -> str | None:
    """The cap that allows no more calls, in words."""
    if budget.calls is not None and own.calls + others.calls >= budget.calls:
        return f"{budget.calls:,} calls"
    if budget.tokens is not None and own.tokens + others.tokens >= budget.tokens:
        return f"{budget.tokens:,} tokens"
    if budget.cost is not None and own.cost + others.cost >= budget.cost:
        return f"{budget.cost:g} in cost"
    return None


def reservation(budget: Budget, spent: Spending, wanted: int) -> int:
    """How many calls one process may send before it must ask again."""
    allowed = [wanted, _LARGEST_RESERVATION]
    if budget.calls is not None:
        allowed += [budget.calls - spent.calls, max(1, budget.calls // _RESERVATIONS_PER_CAP)]
    if budget.tokens is not None:
        allowed.append(_calls_that_surely_fit(budget.tokens, spent.tokens, spent))
    if budget.cost is not None:
        allowed.append(_calls_that_surely_fit(budget.cost, spent.cost, spent))
    return max(0, min(allowed))


def _calls_that_surely_fit(cap: float, used: float, spent: Spending) -> int:
    """Near the cap this is one, so that a process sees the others' spending before each call."""
    if used >= cap:
        return 0
    fitting: float = spent.ended  # an average is trusted only as far as it is founded
    if used:
        calls_left = (cap - used) / used * spent.ended - (spent.calls - spent.ended)
        fitting = min(fitting, calls_left / _RESERVATIONS_PER_REMAINDER)
    return max(1, int(fitting))

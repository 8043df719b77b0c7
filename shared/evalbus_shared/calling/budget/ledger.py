"""What a run has spent, how many more calls its budget allows, and which models have stopped."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import Field

from evalbus_shared.calling.expiry import Dated
from evalbus_shared.calling.renewal import Claimant, RenewedShare
from evalbus_shared.domain.base import HasMessages, Text
from evalbus_shared.domain.chat import Tokens
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Spent
from evalbus_shared.domain.specs.evals import Budget
from evalbus_shared.domain.specs.models import Price
from evalbus_shared.platform.store.months import MonthLine

# A killed process takes its reserved calls with it, so it never has many.
_RESERVATIONS_PER_CAP = 50
_LARGEST_RESERVATION = 1000
_RESERVATIONS_PER_REMAINDER = 4
GUESSED_TOKENS = 2000  # read and written by a call, until one has told


@dataclass(slots=True)
class Totals:
    calls: int = 0  # those sent, and in the store also those reserved
    ended: int = 0
    tokens: int = 0
    cost: float = 0


class Stop(HasMessages):
    generation: int
    reason: Text


class Ledger(Dated):
    """Each process writes its own totals, so a write that is repeated counts nothing twice."""

    run: str
    spenders: dict[str, Totals] = {}
    answered: list[str] = Field([], description="The models that have had a success.")
    stops: dict[str, Stop] = {}

    def key(self) -> str:
        return self.run


class Account(RenewedShare[Claimant]):
    """This process's spending on a ledger that others write too.

    Under a `cap` it reserves calls before it sends them, and asks again when half are used.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cap: Budget | None = None
        self._own = Totals()
        self._others = Totals()
        self._reserved_until = self._refill_at = 0

    def spent_cap(self) -> str | None:
        """The cap that allows no more calls, in words."""
        return self._spent_of(self.cap) if self.cap else None

    def _spent_of(self, cap: Budget) -> str | None:
        own, others = self._own, self._others
        if cap.calls is not None and own.calls + others.calls >= cap.calls:
            return say("call.cap_calls", calls=cap.calls)
        if cap.tokens is not None and own.tokens + others.tokens >= cap.tokens:
            return say("call.cap_tokens", tokens=cap.tokens)
        if cap.cost is not None and own.cost + others.cost >= cap.cost:
            return say("call.cap_cost", cost=cap.cost)
        return None

    def start_call(self, line: Spent | MonthLine) -> None:
        self._own.calls += 1
        line.calls += 1
        self.note_use()
        self.ask_for_more()

    def take_call_back(self, line: Spent | MonthLine) -> None:
        self._own.calls -= 1
        line.calls -= 1

    def ask_for_more(self) -> None:
        if self.cap and self._own.calls >= self._refill_at:
            self.hurry()

    def count_end(self, tokens: int, cost: float) -> None:
        self.note_use()
        own = self._own
        own.ended += 1
        own.tokens += tokens
        own.cost += cost

    def _take_reservation(self, reserved_until: int) -> None:
        self._reserved_until = reserved_until
        self._refill_at = (self._own.calls + reserved_until + 1) // 2

    def _in_flight(self) -> int:
        return sum(each.in_flight for each in self.claimants)


def total(spenders: Iterable[Totals]) -> Totals:
    result = Totals()
    for spender in spenders:
        result.calls += spender.calls
        result.ended += spender.ended
        result.tokens += spender.tokens
        result.cost += spender.cost
    return result


def may_reach_a_cap(budget: Budget, spent: Totals, in_flight: int, price: Price | None) -> bool:
    """Whether the calls in flight will, at the usual size, use up the tokens or the money."""
    tokens: float = 2 * GUESSED_TOKENS
    cost = price.of(Tokens(GUESSED_TOKENS, GUESSED_TOKENS)) if price else 0
    if spent.tokens:
        tokens, cost = spent.tokens / spent.ended, spent.cost / spent.ended
    if budget.tokens is not None and spent.tokens + in_flight * tokens >= budget.tokens:
        return True
    return budget.cost is not None and spent.cost + in_flight * cost >= budget.cost


def reservation(budget: Budget, spent: Totals, wanted: int) -> int:
    """How many calls one process may send before it must ask again."""
    allowed = [wanted, _LARGEST_RESERVATION]
    if budget.calls is not None:
        allowed += [budget.calls - spent.calls, max(1, budget.calls // _RESERVATIONS_PER_CAP)]
    if budget.tokens is not None:
        allowed.append(_calls_that_surely_fit(budget.tokens, spent.tokens, spent))
    if budget.cost is not None:
        allowed.append(_calls_that_surely_fit(budget.cost, spent.cost, spent))
    return max(0, min(allowed))


def _calls_that_surely_fit(cap: float, used: float, spent: Totals) -> int:
    """Near the cap this is one, so that a process sees the others' spending before each call."""
    if used >= cap:
        return 0
    fitting: float = spent.ended  # an average is trusted only as far as it is founded
    if used:
        calls_left = (cap - used) / used * spent.ended - (spent.calls - spent.ended)
        fitting = min(fitting, calls_left / _RESERVATIONS_PER_REMAINDER)
    return max(1, int(fitting))

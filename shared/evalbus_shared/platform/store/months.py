"""What each workspace has spent in each month, and its caps. Both outlive the runs.

Runners and judges write the spending, and the registry writes the caps.
"""

from dataclasses import dataclass
from datetime import datetime
from math import inf

from pydantic import Field

from evalbus_shared.domain.base import now
from evalbus_shared.domain.costs import Cost
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.quotas import CapKind
from evalbus_shared.domain.specs.quotas import MonthlyCap
from evalbus_shared.platform.ports.documents import Documents
from evalbus_shared.platform.store.collection import Collection, Document

MONTHS, CAPS = "call_months", "call_caps"

_MOST_LINES = 2000
_OTHER_MODELS = "…"


def this_month() -> str:
    return f"{now():%Y-%m}"


@dataclass(slots=True)
class MonthLine:
    """What one member has sent to one model."""

    member: str
    model: str
    is_priced: bool
    calls: int = 0
    tokens: int = 0
    cost: float = 0
    is_free: bool = False  # Its price is 0.
    doubtful_cost: float = 0
    may_cost_more: bool = False

    @classmethod
    def of(cls, member: str, endpoint: Endpoint) -> "MonthLine":
        price = endpoint.price
        return cls(member, endpoint.model, price is not None, is_free=bool(price and price.is_free))

    @property
    def bill(self) -> Cost:
        return Cost(self.cost, self.doubtful_cost, self.may_cost_more)

    def add(self, tokens: int, cost: Cost) -> None:
        self.tokens += tokens
        self.cost += cost.amount
        self.doubtful_cost += cost.doubtful
        self.may_cost_more |= cost.may_be_more

    def clear(self) -> None:
        self.calls = self.tokens = 0
        self.cost, self.doubtful_cost, self.may_cost_more = Cost()


@dataclass(slots=True)
class Spender:
    """One process. Its calls in flight and those that it has reserved count `until` a Unix time."""

    batch: int = 0  # the last of its batches that the lines have
    in_flight: int = 0
    reserved: int = 0
    until: float = 0


class MonthLedger(Document):
    workspace: str
    month: str
    lines: list[MonthLine] = []
    spenders: dict[str, Spender] = {}

    def key(self) -> str:
        return month_key(self.workspace, self.month)

    def count(self, more: MonthLine) -> None:
        """Once there are very many lines, further models share one, so the document stays small."""
        line = self._line(more, more.model)
        if line is None:
            model = more.model if len(self.lines) < _MOST_LINES else _OTHER_MODELS
            if (line := self._line(more, model)) is None:
                line = MonthLine(more.member, model, more.is_priced, is_free=more.is_free)
                self.lines.append(line)
        line.calls += more.calls
        line.add(more.tokens, more.bill)

    def _line(self, like: MonthLine, model: str) -> MonthLine | None:
        wanted = (like.member, model, like.is_priced, like.is_free)
        alike = (e for e in self.lines if (e.member, e.model, e.is_priced, e.is_free) == wanted)
        return next(alike, None)


class StoredCaps(Document):
    workspace: str
    cap: MonthlyCap = Field(default_factory=MonthlyCap)
    ceiling: MonthlyCap = Field(default_factory=MonthlyCap)
    raised_at: datetime | None = Field(None, description="When they last came to allow more.")

    def key(self) -> str:
        return caps_key(self.workspace)

    def allowed(self) -> MonthlyCap:
        """The lower of the two, for each of calls, tokens and cost."""
        lowest = {}
        for name in MonthlyCap.model_fields:
            given = (getattr(self.cap, name), getattr(self.ceiling, name))
            lowest[name] = min((each for each in given if each is not None), default=None)
        return MonthlyCap(**lowest)

    def replace(self, kind: CapKind, cap: MonthlyCap) -> None:
        before = self.allowed()
        setattr(self, kind, cap)
        for name, limit in self.allowed():
            if (earlier := getattr(before, name)) is not None and (limit or inf) > earlier:
                self.raised_at = now()


class Months:
    def __init__(self, documents: Documents) -> None:
        self.ledgers = Collection(documents, MONTHS, MonthLedger)
        self.caps = Collection(documents, CAPS, StoredCaps)

    async def caps_of(self, workspace: str) -> StoredCaps:
        return await self.caps.get(caps_key(workspace)) or StoredCaps(workspace=workspace)


def month_key(workspace: str, month: str) -> str:
    return f"{workspace}/{month}"


def caps_key(workspace: str) -> str:
    return f"{workspace}/caps"

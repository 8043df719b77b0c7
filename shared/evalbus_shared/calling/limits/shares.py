"""How a pool's limits are divided among the processes that use it. Times are since 1970."""

from collections.abc import Iterable, Mapping

from pydantic import Field

from evalbus_shared.calling.expiry import Dated
from evalbus_shared.domain.base import Message

POOLS = "call_pools"

_TURN_SECONDS = 3


class PoolLimits(Message):
    concurrency: int
    rpm: int | None = None
    tpm: int | None = None


class Lease(Message):
    process: str
    limits: PoolLimits
    demand: int
    slots: int = Field(0, description="The most calls that its holder may have in flight.")
    expires_at: float


class PoolRecord(Dated):
    name: str
    leases: dict[str, Lease] = {}
    booked_until: float = Field(0, description="Up to here, `rpm` and `tpm` are spoken for.")
    answered_at: float = Field(0, description="About when a call last succeeded.")

    def key(self) -> str:
        return self.name

    def limits(self) -> PoolLimits:
        return lowest(lease.limits for lease in self.leases.values())

    def slots_for(self, holder: str, now: float) -> int:
        """Its fair share, as far as the others have already made room for that."""
        concurrency = self.limits().concurrency
        demands = {name: lease.demand for name, lease in self.leases.items()}
        fair = fair_shares(concurrency, demands, turn=int(now / _TURN_SECONDS))[holder]
        taken = sum(lease.slots for name, lease in self.leases.items() if name != holder)
        return max(0, min(fair, concurrency - taken))


def lowest(limits: Iterable[PoolLimits]) -> PoolLimits:
    listed = list(limits)
    return PoolLimits(
        concurrency=min(each.concurrency for each in listed),
        rpm=min((each.rpm for each in listed if each.rpm), default=None),
        tpm=min((each.tpm for each in listed if each.tpm), default=None),
    )


def fair_shares(total: int, demands: Mapping[str, int], turn: int) -> dict[str, int]:
    """Max-min fairness: equal shares, with what one does not need going to the others.

    What does not divide goes round with `turn`, so that nobody starves when slots are few.
    """
    shares = dict.fromkeys(demands, 0)
    while total and (wanting := sorted(name for name in demands if shares[name] < demands[name])):
        portion = max(1, total // len(wanting))
        first = turn % len(wanting)
        for name in wanting[first:] + wanting[:first]:
            given = min(portion, demands[name] - shares[name], total)
            shares[name] += given
            total -= given
    return shares

"""How full a worker that calls endpoints is."""

from collections import Counter

from evalbus_shared.runtime.step import Step
from evalbus_shared.specs.models import Limits

_MOST_OFFLINE_STEPS = 4
_DEMAND_PER_SLOT = 1.5


def load_of(max_calls: int, steps: list[Step]) -> float:
    """Below 1 if the process could soon start more calls than these steps will give it.

    A long chunk for a narrow pool then keeps no other step waiting, and a process that is full
    leaves the queue to other replicas.
    """
    calls_left: Counter[str] = Counter()
    usable: dict[str, float] = {}
    offline_steps = 0
    for step in steps:
        endpoint = step.endpoint
        if endpoint is None:
            offline_steps += 1
            continue
        records = step.layout.size_of(step.id.chunk) * step.plan.repeats
        calls_left[endpoint.pool] += (records - step.done) * step.id.calls_per_record
        soon = _calls_soon(endpoint.limits)
        usable[endpoint.pool] = min(soon, usable.get(endpoint.pool, soon))
    demand = sum(min(left, usable[pool]) for pool, left in calls_left.items())
    return max(offline_steps / _MOST_OFFLINE_STEPS, demand / (_DEMAND_PER_SLOT * max_calls))


def _calls_soon(limits: Limits) -> float:
    """Those in flight and those that follow them, or ten seconds' worth if `rpm` is tighter."""
    return min(2 * limits.concurrency, limits.rpm / 6) if limits.rpm else 2 * limits.concurrency

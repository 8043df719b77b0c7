"""Whether a failed call is tried again, and when."""

import random

from evalbus_shared.calling.limits.throttle import LONGEST_PAUSE_SECONDS
from evalbus_shared.protocols.failures import CallError, Fault

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_MOST_DOUBLINGS = 10


def may_heal(error: CallError) -> bool:
    return error.fault in (Fault.TRANSIENT, Fault.RATE_LIMITED)


def retry_wait(error: CallError, tries: int) -> float:
    """Exponential backoff. Jitter keeps calls that failed together from coming back together."""
    if error.asked_wait:
        return error.asked_wait + random.uniform(0.01, _FIRST_WAIT_SECONDS / 2)
    is_limited = error.fault is Fault.RATE_LIMITED
    longest = LONGEST_PAUSE_SECONDS if is_limited else _LONGEST_BACKOFF_SECONDS
    backoff = _FIRST_WAIT_SECONDS * 2.0 ** min(tries - 1, _MOST_DOUBLINGS)
    return min(backoff, longest) * random.uniform(0.5, 1)

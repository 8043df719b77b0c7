"""Backing off: when a failed call is tried again, and how a pool slows down after a 429."""

import math
import random

from evalbus_shared.calling.protocols.failures import CallError, Fault

# Well past a minute, which is how long most limits take to clear.
STALL_SECONDS = 90
LONGEST_PAUSE_SECONDS = 10

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_MOST_DOUBLINGS = 10
_FIRST_PAUSE_SECONDS = 0.1
_GROWTH_PER_SUCCESS = 0.1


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


class Throttle:
    """A congestion window, with additive increase.

    A 429 shrinks it to the calls that the endpoint has accepted. At one call, each further 429
    doubles the pause before the next.
    """

    def __init__(self) -> None:
        self.window = math.inf
        self.paused_until = 0.0
        self.answered_at = 0.0  # by this process or, a little late, by any other
        self._accepted = math.inf
        self._pause = _FIRST_PAUSE_SECONDS
        self._refusing_from = math.inf

    def is_probing(self, in_flight: int) -> bool:
        """Whether one more call would go past what the endpoint last put up with."""
        return in_flight >= self._accepted

    def is_stalled(self, now: float) -> bool:
        return now - max(self._refusing_from, self.answered_at) > STALL_SECONDS

    def refused(self, in_flight: int, now: float, asked_wait: float = 0) -> None:
        """`in_flight` still counts this call, and any that were refused at the same moment."""
        if self.window <= 1 and now >= self.paused_until:
            self.paused_until = now + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        self.window = self._accepted = max(1, min(self.window, in_flight) - 1)
        self._refusing_from = min(self._refusing_from, now + asked_wait)

    def succeeded(self, now: float) -> None:
        self.window += max(_GROWTH_PER_SUCCESS, 1 / self.window)
        self.answered_at = now
        self._pause = _FIRST_PAUSE_SECONDS
        self._refusing_from = math.inf

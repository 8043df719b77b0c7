"""Backs off when the endpoint answers 429, and tells when waiting has stopped being of use."""

import math

# Well past a minute, which is how long most limits take to clear.
STALL_SECONDS = 90
LONGEST_PAUSE_SECONDS = 10

_FIRST_PAUSE_SECONDS = 0.1
_GROWTH_PER_SUCCESS = 0.1


class Throttle:
    """A congestion window, with additive increase.

    A 429 shrinks it to the calls that the endpoint has kept. At one call, each further 429 doubles
    the pause before the next.
    """

    def __init__(self) -> None:
        self.window = math.inf
        self.paused_until = 0.0
        self.answered_at = 0.0  # by this process or, a little late, by any other
        self._kept = math.inf
        self._pause = _FIRST_PAUSE_SECONDS
        self._refusing_from = math.inf

    def is_probing(self, in_flight: int) -> bool:
        """Whether one more call would go past what the endpoint last put up with."""
        return in_flight >= self._kept

    def is_stalled(self, now: float) -> bool:
        return now - max(self._refusing_from, self.answered_at) > STALL_SECONDS

    def refused(self, in_flight: int, now: float, asked_wait: float = 0) -> None:
        """`in_flight` still counts this call, and any that were refused at the same moment."""
        if self.window <= 1 and now >= self.paused_until:
            self.paused_until = now + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        self.window = self._kept = max(1, min(self.window, in_flight) - 1)
        self._refusing_from = min(self._refusing_from, now + asked_wait)

    def succeeded(self, now: float) -> None:
        self.window += max(_GROWTH_PER_SUCCESS, 1 / self.window)
        self.answered_at = now
        self._pause = _FIRST_PAUSE_SECONDS
        self._refusing_from = math.inf

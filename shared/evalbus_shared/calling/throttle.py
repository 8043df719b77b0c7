"""Backs off when the endpoint says that it is overloaded."""

import math

_GROWTH_PER_SUCCESS = 0.1
_PAUSE_SECONDS = 0.1


class Throttle:
    """On a 429 the window shrinks to the calls that the endpoint has kept. Successes widen it."""

    def __init__(self) -> None:
        self.window = math.inf
        self.paused_until = 0.0
        self._kept = math.inf

    def is_probing(self, in_flight: int) -> bool:
        """Whether one more call would go past what the endpoint last put up with."""
        return in_flight >= self._kept

    def refused(self, in_flight: int, now: float) -> None:
        """`in_flight` still counts this call, and any that were refused at the same moment."""
        if self.window <= 1:
            self.paused_until = now + _PAUSE_SECONDS
        self.window = self._kept = max(1, min(self.window, in_flight) - 1)

    def succeeded(self) -> None:
        self.window += max(_GROWTH_PER_SUCCESS, 1 / self.window)

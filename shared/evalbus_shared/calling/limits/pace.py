"""Keeps a pool within `rpm` and `tpm`.

The pool has one timeline, on which each call takes up its part of a minute. A process books the
next stretch of it, and gets one permit per call. A permit is good from its time for half a second,
so calls are spread evenly and a process that was frozen has nothing saved up.
"""

from collections import deque
from typing import NamedTuple

from evalbus_shared.calling.limits.shares import PoolLimits

_PERMIT_SECONDS = 0.5
# The endpoint's minute, a permit used late, and as much again for a call that is slow to arrive.
_WINDOW_SECONDS = 60 + 2 * _PERMIT_SECONDS
_BOOKING_SECONDS = 0.3
_WEIGHT_OF_LAST_CALL = 0.2


class Booking(NamedTuple):
    start: float
    spacing: float
    permits: int
    repaid_tokens: float

    @property
    def end(self) -> float:
        return self.start + self.permits * self.spacing


class Pace:
    """A permit pays for a call of typical size. What calls use beyond that is owed."""

    def __init__(self) -> None:
        self._permits: deque[float] = deque()
        self._used_since_booking = 0
        self._typical_tokens = 0.0
        self._has_measured = False
        self._owed_tokens = 0.0

    def expect(self, tokens: int) -> None:
        """A guess at a call's size, for as long as none has ended."""
        if not self._has_measured:
            self._typical_tokens = max(self._typical_tokens, tokens)

    def next_permit(self, now: float) -> float | None:
        while self._permits and self._permits[0] + _PERMIT_SECONDS < now:
            self._permits.popleft()
        return self._permits[0] if self._permits else None

    def use_permit(self, limits: PoolLimits, least_tokens: int) -> float:
        """Returns the tokens that the call has been charged so far."""
        self._permits.popleft()
        self._used_since_booking += 1
        charged = max(self._typical_tokens, least_tokens)
        self._owe(limits, charged - self._typical_tokens)
        return charged

    def settle(self, limits: PoolLimits, charged: float, tokens: int) -> None:
        weight = _WEIGHT_OF_LAST_CALL if self._has_measured else 1
        self._typical_tokens += weight * (tokens - self._typical_tokens)
        self._has_measured = True
        self._owe(limits, tokens - charged)

    def book(
        self, limits: PoolLimits, booked_until: float, now: float, waiting: int, free_slots: int
    ) -> Booking:
        """What to ask of the timeline. It counts once the store has it and it is confirmed."""
        spacing = max(_call_seconds(limits), _token_seconds(limits, self._typical_tokens))
        in_a_booking = int(_BOOKING_SECONDS / spacing) if spacing else waiting
        # A rare permit is booked only for a free slot, or it could lapse unused.
        usable = min(1, free_slots)
        if in_a_booking > 1:
            usable = min(in_a_booking, free_slots + 2 * self._used_since_booking)
        self.next_permit(now)
        permits = max(0, min(waiting, usable) - len(self._permits))
        owed = max(0, self._owed_tokens)
        return Booking(
            max(now, booked_until) + _token_seconds(limits, owed), spacing, permits, owed
        )

    def confirm(self, booking: Booking) -> None:
        self._permits.extend(booking.start + booking.spacing * n for n in range(booking.permits))
        self._owed_tokens -= booking.repaid_tokens
        self._used_since_booking = 0

    def _owe(self, limits: PoolLimits, tokens: float) -> None:
        if limits.tpm:
            small_amount = limits.tpm * _BOOKING_SECONDS / _WINDOW_SECONDS
            self._owed_tokens = max(-small_amount, self._owed_tokens + tokens)
            if self._owed_tokens > small_amount:
                self._permits.clear()  # the next ones come after the debt


def _call_seconds(limits: PoolLimits) -> float:
    return _WINDOW_SECONDS / limits.rpm if limits.rpm else 0


def _token_seconds(limits: PoolLimits, tokens: float) -> float:
    """A minute must also have room for the call that starts just before its end."""
    if not limits.tpm or tokens <= 0:
        return 0
    return _WINDOW_SECONDS * tokens / max(limits.tpm - tokens, tokens)

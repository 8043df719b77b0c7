"""A circuit breaker: whether a model is still worth calling.

A status does not say whose fault a failure is. 403 is a revoked key or one flagged prompt, and 400
is spent credit or one long input. So when several samples fail in a row the circuit opens, no new
sample starts, and one probe is sent that ought to succeed. If that fails too, the model stops.
"""

import asyncio
import time
from dataclasses import dataclass, field

from evalbus_shared.calling.backlog import PendingCall
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Failure

_FIRST_THRESHOLD = 5


@dataclass
class CircuitBreaker:
    """For one model in one generation of a run."""

    is_known: bool = False  # whether the run's ledger has been read
    is_open: bool = False
    is_stalled: bool = False
    has_answered: bool = False
    stop_reason: str | None = None
    calls_under_way: int = 0
    last_answered: PendingCall | None = None
    last_failed: PendingCall | None = None
    probe: asyncio.Task[None] | None = None
    stall_disproved_at: float = 0
    _failed_in_a_row: set[str] = field(default_factory=set)
    _threshold: int = _FIRST_THRESHOLD

    @property
    def needs_probe(self) -> bool:
        """Any call that is still under way may yet close the circuit, at no extra cost."""
        is_probing = self.probe is not None and not self.probe.done()
        return self.is_open and not is_probing and (self.is_stalled or not self.calls_under_way)

    def succeeded(self, call: PendingCall) -> None:
        self.has_answered = True
        if not call.is_follow_up:
            self.last_answered = call
        if self._failed_in_a_row or self.is_open:
            self.close()

    def failed(self, call: PendingCall) -> None:
        self.last_failed = call
        self._failed_in_a_row.add(call.key)
        self.is_open |= len(self._failed_in_a_row) >= self._threshold

    def stalled(self, call: PendingCall) -> None:
        """The endpoint has given nothing but 429 for too long."""
        self.last_failed = call
        self.is_open = self.is_stalled = True

    def close(self) -> None:
        """Each false alarm doubles the threshold, so that they stay few."""
        if self.is_stalled:
            self.stall_disproved_at = time.monotonic()
        elif self.is_open:
            self._threshold *= 2
        self.is_open = self.is_stalled = False
        self._failed_in_a_row.clear()

    def probe_failed(self, failure: Failure) -> None:
        if self.is_stalled:
            self.stop(say("call.still_refused", failure=failure))
        elif self.is_open:
            self.stop(
                say("call.failed_in_a_row", count=len(self._failed_in_a_row), failure=failure)
            )

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

"""This process's share of one endpoint's limits, and who gets its next free slot."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

from evalbus_shared.calling.expiry import today
from evalbus_shared.calling.limits.pace import Booking, Pace
from evalbus_shared.calling.limits.shares import POOLS, Lease, PoolLimits, PoolRecord, lowest
from evalbus_shared.calling.limits.throttle import Throttle
from evalbus_shared.calling.renewal import Claimant, RenewedShare
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.collection import Collection

_THIS_PROCESS = secrets.token_hex(8)
_PROGRESS_SECONDS = 5

# Parts of a lease's time. Sending ends early, to allow for clocks that differ between machines.
_EXTENDED_WITH_LEFT = 2 / 3
_RESTS_UNTIL_LEFT = 1 / 2
_UNUSED_AT_THE_END = 1 / 5

_SHORT_REST_SECONDS = 1


class CallSource(Claimant, Protocol):
    """One job's calls to one endpoint, as a pool and the scheduler see them."""

    workspace: str
    run: str
    rank: int
    limits: PoolLimits
    begun: set[str]

    def is_ready(self) -> bool:
        """Whether it has a call that may start, as far as its own run goes."""

    def start_next(self) -> None: ...


class Turns:
    """Round robin over workspaces, and over the runs of each. A run's lowest rank is first."""

    def __init__(self) -> None:
        self._last_turn: dict[str, int] = {}
        self._turns = count(1)

    def next_of(self, sources: list[CallSource]) -> CallSource:
        return sources[0] if len(sources) == 1 else min(sources, key=self._place_in_line)

    def note(self, source: CallSource) -> None:
        self._last_turn[source.workspace] = self._last_turn[source.run] = next(self._turns)

    def keep_only(self, sources: list[CallSource]) -> None:
        present = {name for source in sources for name in (source.workspace, source.run)}
        self._last_turn = {name: turn for name, turn in self._last_turn.items() if name in present}

    def _place_in_line(self, source: CallSource) -> tuple[int, int, int]:
        last_turn = self._last_turn.get
        return last_turn(source.workspace, 0), last_turn(source.run, 0), source.rank


class _Grant(NamedTuple):
    slots: int
    limits: PoolLimits
    expires_at: float
    booking: Booking | None


class Pool(RenewedShare[CallSource]):
    """The slots and permits that this process has leased, and whose turn it is to use one."""

    def __init__(
        self, backends: Backends, holder: str, wake: Callable[["Pool"], None], name: str
    ) -> None:
        super().__init__()
        self.throttle = Throttle()
        self._records = Collection(backends.documents, POOLS, PoolRecord)
        self._settings = backends.settings
        self._holder = holder
        self._wake = wake
        self._name = name
        self._turns = Turns()
        self._pace = Pace()
        self._limits = PoolLimits(concurrency=0)
        self._is_paced = False
        self._in_flight = 0
        self.slots = 0
        self.lapses = 0
        self._usable_until = self._rests_until = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def is_probing(self) -> bool:
        return self.throttle.is_probing(self._in_flight)

    @property
    def has_a_free_slot(self) -> bool:
        return self._in_flight + 1 <= min(self.slots, self.throttle.window)

    def join(self, source: CallSource) -> None:
        # A newcomer may have lower limits, and must not start a call under the present ones.
        if lowest([self._limits, source.limits]) != self._limits:
            self.slots = 0
        super().join(source)

    def expect(self, tokens: int) -> None:
        """A guess at a call's size, for as long as none has ended."""
        self._pace.expect(tokens)

    def leave(self, source: CallSource) -> None:
        super().leave(source)
        self._turns.keep_only(self.claimants)

    def nominee(self, now: float) -> CallSource | None:
        """The source whose turn it is, if the pool's limits let a call start now."""
        if not self.has_a_free_slot or now >= self._usable_until:
            return None
        ready = [source for source in self.claimants if source.is_ready()]
        return self._turns.next_of(ready) if ready and self._is_time(now) else None

    def start(self, source: CallSource, least_tokens: int) -> float:
        """Returns the tokens charged, for `settle`."""
        self._in_flight += 1
        self.note_use()
        self._turns.note(source)
        return self._pace.use_permit(self._limits, least_tokens) if self._is_paced else 0

    def is_held_since(self, lapses: int) -> bool:
        """Whether a slot that was given after so many `lapses` is still this process's."""
        return lapses == self.lapses and time.time() < self._usable_until

    def end(self) -> None:
        self._in_flight -= 1
        self.note_use()

    def settle(self, charged: float, tokens: int) -> None:
        self.throttle.succeeded(time.time())
        if charged:
            self._pace.settle(self._limits, charged, tokens)

    def back_off(self, asked_wait: float) -> None:
        self.throttle.refused(self._in_flight, time.time(), asked_wait)

    def ask_for_more(self) -> None:
        if self.slots < self._limits.concurrency:
            self.hurry()

    def why_no_call_starts(self) -> str:
        if self.throttle.paused_until > time.time():
            return say("call.rate_limited")
        if self._is_paced and self.has_a_free_slot:
            return say("call.paced")
        return say("call.no_slot")

    def rest_seconds(self) -> float:
        """One that wants more slots keeps looking for those that others give back."""
        rest = self._rests_until - time.time()
        if self.slots < self._demand(self._limits):
            return min(rest, _SHORT_REST_SECONDS) if self._in_flight else 0
        return rest

    async def renew(self) -> None:
        missing = partial(PoolRecord, name=self._name)
        grant = await self._records.update(self._name, self._negotiate, missing)
        own_limits = (source.limits for source in self.claimants)
        is_current = lowest([grant.limits, *own_limits]) == grant.limits
        self.slots = grant.slots if is_current else 0
        self._limits = grant.limits
        self._is_paced = grant.booking is not None
        self.lapses += time.time() >= self._usable_until
        self._usable_until = grant.expires_at - self._settings.lease_seconds * _UNUSED_AT_THE_END
        self._rests_until = grant.expires_at - self._settings.lease_seconds * _RESTS_UNTIL_LEFT
        if grant.booking:
            self._pace.confirm(grant.booking)

    def _negotiate(self, record: PoolRecord) -> _Grant:
        now = time.time()
        record.day = today()
        self._share_progress(record)
        record.leases = {
            holder: lease for holder, lease in record.leases.items() if self._is_live(lease, now)
        }
        if not self.claimants:
            record.leases.pop(self._holder, None)
            self.slots = 0
            return _Grant(0, self._limits, 0, self._book(record, self._limits, 0, now))
        lease = record.leases[self._holder] = self._lease(record.leases.get(self._holder), now)
        slots = record.slots_for(self._holder, now)
        # A smaller share holds from this moment, and a larger one only once the store has it.
        self.slots = min(self.slots, slots)
        lease.slots = max(slots, self._in_flight)
        limits = record.limits()
        return _Grant(slots, limits, lease.expires_at, self._book(record, limits, slots, now))

    def _share_progress(self, record: PoolRecord) -> None:
        """A process that gets only 429s must know when the others are being answered."""
        if self.throttle.answered_at > record.answered_at + _PROGRESS_SECONDS:
            record.answered_at = self.throttle.answered_at
        self.throttle.answered_at = max(self.throttle.answered_at, record.answered_at)

    def _is_live(self, lease: Lease, now: float) -> bool:
        """An embedded store has one process at a time, so any other one was killed."""
        is_orphan = self._settings.embedded and lease.process != _THIS_PROCESS
        return lease.expires_at > now and not is_orphan

    def _lease(self, held: Lease | None, now: float) -> Lease:
        limits = lowest(source.limits for source in self.claimants)
        demand = self._demand(limits)
        seconds = self._settings.lease_seconds
        expires_at = now + seconds
        if held and held.expires_at - now > seconds * _EXTENDED_WITH_LEFT:
            expires_at = held.expires_at  # a record that has not changed is not written
        return Lease(process=_THIS_PROCESS, limits=limits, demand=demand, expires_at=expires_at)

    def _demand(self, limits: PoolLimits) -> int:
        return min(self._in_flight + self.waiting, limits.concurrency, self._settings.max_calls)

    def _book(
        self, record: PoolRecord, limits: PoolLimits, slots: int, now: float
    ) -> Booking | None:
        if not (limits.rpm or limits.tpm):
            return None
        free_slots = max(0, int(min(slots, self.throttle.window)) - self._in_flight)
        booking = self._pace.book(limits, record.booked_until, now, self.waiting, free_slots)
        if booking.end > now:
            record.booked_until = booking.end
        return booking

    def _is_time(self, now: float) -> bool:
        opens_at = self.throttle.paused_until
        if self._is_paced:
            permit = self._pace.next_permit(now)
            if permit is None:
                self.hurry()
                return False
            opens_at = max(opens_at, permit)
        if opens_at > now:
            self._set_alarm(opens_at - now)
        return opens_at <= now

    def _set_alarm(self, seconds: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(max(seconds, 0.001), self._wake, self)

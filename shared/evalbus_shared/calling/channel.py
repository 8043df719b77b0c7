"""One job's calls to one endpoint: waiting for a slot, trying, and trying again."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from evalbus_shared.calling.backlog import Backlog, PendingCall, Progress
from evalbus_shared.calling.budget import metering
from evalbus_shared.calling.credentials import RotatingCredential, Target
from evalbus_shared.calling.http_client import NotSentError
from evalbus_shared.calling.job import Callee, Job, Stopped
from evalbus_shared.calling.limits.shares import PoolLimits
from evalbus_shared.calling.limits.throttle import may_heal, retry_wait
from evalbus_shared.calling.protocols.base import WireProtocol
from evalbus_shared.calling.protocols.dropped import check_nothing_dropped
from evalbus_shared.calling.protocols.failures import CallError, Fault
from evalbus_shared.calling.protocols.functions import OwnCode
from evalbus_shared.calling.scheduler import Scheduler
from evalbus_shared.calling.session import CallResult, HaltedError
from evalbus_shared.calling.tokens import AccessTokens, NoTokenError
from evalbus_shared.calling.transport import Received, Transport, UnansweredError
from evalbus_shared.calling.workers import LostWorkerError, NoWorkerError, Workers
from evalbus_shared.domain.chat import Tokens
from evalbus_shared.domain.messages import code_of, say
from evalbus_shared.domain.specs.models import Price
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.activity import Wait
from evalbus_shared.platform.store.images import with_images
from evalbus_shared.traces.spans import traceparent

_GUESSED_OUTPUT_TOKENS = 256
_BEGUN_PER_SLOT, _BEGUN_PER_SLOT_ON_A_BUDGET = 4, 2
_RETRIES_AFTER_A_TIMEOUT = 1  # Each may be billed in full, and the next is likely as slow.
_RETRIES_AFTER_A_LOST_WORKER = 4
_REFUSED_KEY = (401, 403)
_REFUSED_INPUT = (400, 413, 422)

# Told of a call's end while it still has its slot, with the size of its reply.
OnEnd = Callable[[CallResult, int], None]


class Route(NamedTuple):
    """How to reach one endpoint."""

    protocol: WireProtocol
    credential: RotatingCredential
    transport: Transport
    blobs: Blobs
    tokens: AccessTokens
    workers: Workers | None


class Channel:
    """The scheduler asks whether it `is_ready`, and tells it when to `start_next`.

    `begun` has the conversations that made their first call here and have not ended.
    It halts when it is `unserved` by any worker, and `interrupted` are the calls with failed tries.
    """

    def __init__(
        self, scheduler: Scheduler, job: Job, callee: Callee, route: Route, progress: Progress
    ) -> None:
        endpoint = callee.endpoint
        self.workspace = job.workspace
        self.run = job.section.run
        self.rank = job.rank
        self.limits = PoolLimits.model_validate(endpoint.limits, from_attributes=True)
        self.route = route
        self.backlog = Backlog(self._call_is_due)
        self.in_flight = 0
        self.is_halted = False
        self.begun: set[str] = set()
        self.unserved: NoWorkerError | None = None
        self.interrupted: list[PendingCall] = []
        self._scheduler = scheduler
        self._job = job
        self._callee = callee
        self._activity = job.activity
        self._progress = progress
        self._retries = endpoint.limits.retries
        self._output_limit = route.protocol.output_limit() or 0
        self._pool = scheduler.pools.get(endpoint.pool)
        self.budget = scheduler.budgets.get(self.run)
        self.breaker = self.budget.breaker_of(callee.name, job.section.generation)
        self._spent = self.budget.line_for(callee.line)
        self.month = scheduler.months.get(self.workspace)
        self._join_of_month = 0
        # A function without a price is taken to be free, so that a cap on cost lets it pass.
        billed = endpoint if endpoint.is_billed else endpoint.model_copy(update={"price": Price()})
        self._in_month, self._price = self.month.line_for(job.member, billed), billed.price

    def open(self, first: PendingCall) -> None:
        self._pool.expect(first.request_tokens + (self._output_limit or _GUESSED_OUTPUT_TOKENS))
        self._progress.backlogs.append(self.backlog)
        self._pool.join(self)
        self.budget.hold_to(self._job.budget, self._job.section.generation)
        self.budget.join(self)
        self.month.join(self)
        self._join_of_month = self.month.joins

    def halt(self) -> None:
        """Each call that waits, now or later, raises `HaltedError`."""
        self.is_halted = True
        self.backlog.halt()

    def close(self) -> None:
        """After its calls have ended. One that was cancelled as it got a slot still has it."""
        while self.in_flight:
            self._uncount_call()
            self._give_slot_back()
        self._pool.leave(self)
        self.budget.leave(self)
        self.month.leave(self)
        self._scheduler.forget_idle_turns()

    @property
    def must_halt(self) -> bool:
        is_ending = self.is_halted or self.unserved or self._activity.draining.is_set()
        if is_ending or self.breaker.stop_reason or self.budget.spent_cap():
            return True
        return self.month.cap is not None and self.month.refusal(self._in_month) is not None

    def why_halted(self) -> Stopped | None:
        if reason := self.breaker.stop_reason:
            return Stopped("endpoint", reason, self._callee)
        if reason := self.month.refusal(self._in_month):
            return Stopped("budget", reason, self._callee, is_monthly=True)
        if cap := self.budget.spent_cap():
            return Stopped("budget", say("call.budget_spent", cap=cap), self._callee)
        return None

    @property
    def only_rests(self) -> bool:
        """Whether it has nothing to do but wait for retries."""
        is_busy = self.in_flight or self.backlog.fresh or self.backlog.due or self.breaker.is_open
        return self.breaker.is_known and not (is_busy or self.must_halt)

    def why_waiting(self) -> Wait | None:
        """None if it has no call to start, or its run is keeping the endpoint at work."""
        backlog = self.backlog
        if not (backlog.fresh or backlog.due or backlog.resting):
            return None
        keepers = (self._scheduler.journal, self._pool, self.budget, self.month)
        if trouble := next((each.trouble for each in keepers if each.trouble), None):
            return Wait(trouble)
        if any(each.in_flight for each in self._pool.claimants if each.run == self.run):
            return None
        if backlog.fresh or backlog.due:
            return Wait(self._pool.why_no_call_starts(), is_a_fault=False)
        return Wait(say("call.resting"), is_a_fault=False)

    @property
    def waiting(self) -> int:
        if self.must_halt:
            return 0
        fresh = 0 if self.breaker.is_open else len(self.backlog.fresh) + self._progress.unstarted()
        return fresh + len(self.backlog.due)

    def is_ready(self) -> bool:
        breaker = self.breaker
        if not (self.backlog.due or (self.backlog.fresh and self._may_begin())):
            return False
        if breaker.is_stalled and not self.backlog.has_probe:
            return False  # An earlier job's retries would take every turn from the probe.
        if not (breaker.is_known and self.budget.can_spend(self._spent)):
            return False
        if not self.month.has_read_cap_since(self._join_of_month):
            return False
        return self.month.can_spend(self._price) and not self.must_halt

    def start_next(self) -> None:
        # A call that may well be refused should be one that has not been waiting already.
        call, turn = self.backlog.take(self._pool.is_probing and self._may_begin())
        if not call.tries:
            self.breaker.calls_under_way += 1
            if self._job.converses and not (call.is_follow_up or call.is_probe):
                self.begun.add(call.program)
        call.tries += 1
        call.lapses = self._pool.lapses
        self.in_flight += 1
        self._spent.in_flight += 1
        self.budget.start_call(self._spent)
        self.month.start_call(self._in_month)
        call.charged_tokens = self._pool.start(self, self._least_tokens(call))
        if not turn.cancelled():
            turn.set_result(None)
        if not self.backlog.fresh and self._progress.have_all_begun():
            self._activity.note_all_started()

    async def make(self, call: PendingCall, on_end: OnEnd) -> CallResult:
        """Raises `HaltedError` if the call is left unmade."""
        if call.tries:  # before its job slept
            self.breaker.calls_under_way += 1
        try:
            while not self.is_halted:
                turn = self.backlog.add(call)
                self._call_is_due()
                await turn
                try:
                    ended = await self._try(call, on_end)
                finally:
                    self._give_slot_back()
                if isinstance(ended, CallResult):
                    return ended
                call.due_at = time.time() + ended
            raise HaltedError
        finally:
            if call.tries:
                self.breaker.calls_under_way -= 1
            if self.unserved and call.tries:
                self.interrupted.append(call)

    def _may_begin(self) -> bool:
        """Few conversations are under way at once, so that a halt leaves few half done."""
        if self.breaker.is_open or not self._job.converses:
            return not self.breaker.is_open
        is_capped = self._job.budget or self.month.cap
        per_slot = _BEGUN_PER_SLOT_ON_A_BUDGET if is_capped else _BEGUN_PER_SLOT
        begun = sum(len(each.begun) for each in self._pool.claimants if each.run == self.run)
        return begun < per_slot * self._pool.slots

    async def _try(self, call: PendingCall, on_end: OnEnd) -> CallResult | float:
        """The call's end, or the seconds to wait before its next try."""
        credential = self.route.credential
        call.is_sent, call.started, target = False, time.monotonic(), credential.for_a_call()
        try:
            if target.sign_in:
                target = await credential.signed_in(self.route.tokens)
            received = await self._send(call, target)
        except NotSentError:  # The lease has lapsed, so another process may have its slot.
            self._take_back(call)
            return 0
        except NoWorkerError as error:
            self._take_back(call)
            self.unserved = error
            return 0
        except NoTokenError as error:
            self._take_back(call)
            self._activity.failing = error.cause
            if may_heal(error) and not credential.has_waited_enough(self.breaker.has_answered):
                return error.asked_wait
            result, size = self._failed(call, target, replace(error, fault=Fault.FATAL)), 0
        except CallError as error:
            self._activity.failing = target.failure(error).cause
            self._count_failure(call, error)
            if (wait := await self._wait_after(call, target, error)) is not None:
                return wait
            result, size = self._failed(call, target, error), 0
        except BaseException:  # such as a cancel
            (self._count_unanswered if call.is_sent else self._take_back)(call)
            raise
        else:
            result, size = self._succeeded(call, received), received.size
        on_end(result, size)
        return result

    async def _send(self, call: PendingCall, target: Target) -> Received:
        protocol, _, transport, blobs, _, workers = self.route
        body = target.body(call.request, call.body)
        if call.request.images:
            body = await with_images(body, call.request.images, blobs, self._job.prefix)
        call.started = time.monotonic()
        self._activity.silent_since = self._activity.silent_since or call.started
        may_send = partial(self._may_send, call)
        if workers and isinstance(protocol, OwnCode):
            # One that was lost twice may be what kills its workers, and others' calls with them.
            return await workers.send(protocol, body, may_send, is_alone=call.losses > 1)
        # Each try has a trace of its own, so that what a failed one did is never scored.
        trace = secrets.token_hex(16) if call.request.is_traced else None
        if trace:
            target = replace(target, traceparent=traceparent(trace))
        received = await transport.send(protocol, target, body, may_send)
        received.completion.trace = trace
        check_nothing_dropped(protocol.endpoint, call.request, received.completion)
        return received

    def _may_send(self, call: PendingCall) -> bool:
        call.is_sent = self._pool.is_held_since(call.lapses)
        return call.is_sent

    def _count_failure(self, call: PendingCall, error: CallError) -> None:
        if isinstance(error, UnansweredError):
            call.timeouts += error.timed_out
            self._count_unanswered(call, error.timed_out)
        else:
            seconds = time.monotonic() - call.started
            self._end_call(metering.meter_failure(self._spent, error, call.request_tokens, seconds))

    def _count_unanswered(self, call: PendingCall, timed_out: bool = False) -> None:
        seconds = time.monotonic() - call.started
        estimate = metering.meter_unanswered(
            self._spent, call.request_tokens, self._output_limit, seconds, timed_out=timed_out
        )
        self._end_call(estimate, is_estimate=True)

    def _end_call(self, tokens: Tokens, is_estimate: bool = False) -> None:
        cost = metering.charge_for(tokens, self._spent.price, is_estimate)
        self._spent.in_flight -= 1
        self.budget.count_end(tokens.total, cost.amount)
        self.month.end_call(self._in_month, tokens.total, cost)

    def _uncount_call(self) -> None:
        self._spent.in_flight -= 1
        self.budget.take_call_back(self._spent)
        self.month.take_call_back(self._in_month)

    def _take_back(self, call: PendingCall) -> None:
        """It had a slot, and was never written."""
        self._uncount_call()
        call.tries -= 1
        if not call.tries:
            self.breaker.calls_under_way -= 1
            if not call.is_follow_up:
                self.begun.discard(call.program)

    def _succeeded(self, call: PendingCall, received: Received) -> CallResult:
        completion, _, first_token_at, seconds = received
        started = call.started if seconds is None else time.monotonic() - seconds
        latency = time.monotonic() - started
        tokens = metering.meter_success(self._spent, completion, call.request_tokens, latency)
        self._end_call(tokens, is_estimate=not completion.tokens.is_known)
        self._pool.settle(call.charged_tokens, max(tokens.total, self._least_tokens(call)))
        self.breaker.succeeded(call)
        self._activity.failing, self._activity.silent_since = None, started + latency
        first_token = first_token_at and first_token_at - started
        sent_at = time.time() - latency
        return CallResult(
            completion, call.tries, completion.tokens, latency, first_token, sent_at=sent_at
        )

    async def _wait_after(self, call: PendingCall, sent: Target, error: CallError) -> float | None:
        """Seconds until the next try, or None if there is to be none."""
        if error.status == 401 and sent.token and not call.has_had_a_token_refused:
            call.has_had_a_token_refused = True
            sent.token.give_up()
            return 0
        if error.status in _REFUSED_KEY and await self.route.credential.has_changed_from(sent):
            return 0
        if isinstance(error, LostWorkerError):
            call.losses += 1
            return 0 if call.losses <= _RETRIES_AFTER_A_LOST_WORKER else None
        if error.fault is Fault.RATE_LIMITED:
            self._pool.back_off(error.asked_wait)
            if self._waits_for_free(call):
                return retry_wait(error, call.tries)
        elif self._counts_against_model(error) and not call.is_probe:
            self.breaker.failed(call)
        call.failures += 1
        if call.timeouts > _RETRIES_AFTER_A_TIMEOUT:
            return None
        if may_heal(error) and call.failures <= self._retries_of(call):
            return retry_wait(error, call.failures)
        return None

    def _waits_for_free(self, call: PendingCall) -> bool:
        """A 429 uses no retry, unless a probe has shown that only this call is refused."""
        call.rate_limited_at = call.rate_limited_at or time.monotonic()
        if call.rate_limited_at < self.breaker.stall_disproved_at:
            return False
        if self._pool.throttle.is_stalled(time.time()):
            self.breaker.stalled(call)
        return not (call.is_probe and self.breaker.is_stalled)

    def _counts_against_model(self, error: CallError) -> bool:
        """A model that has answered may be away for a moment, which is what retries are for.

        What a function raises is about its sample. Only one that always hangs is stopped.
        """
        if self.route.workers and code_of(error.cause) != "cause.timeout":
            return False
        if error.fault is Fault.TRANSIENT:
            return not self.breaker.has_answered
        if error.status in _REFUSED_INPUT and self._job.accepts_refusals:
            return False
        return error.fault is Fault.REFUSED

    def _retries_of(self, call: PendingCall) -> int:
        """A probe that follows calls which have had their retries needs none of its own."""
        last = self.breaker.last_failed
        follows_retries = self.breaker.is_stalled or (last and last.tries > 1)
        return 0 if call.is_probe and follows_retries else self._retries

    def _failed(self, call: PendingCall, sent: Target, error: CallError) -> CallResult:
        failure = sent.failure(error)
        if error.fault is Fault.FATAL:
            self.breaker.stop(str(failure))
        elif error.fault is Fault.FILTERED:
            self._pool.settle(call.charged_tokens, self._least_tokens(call))
            self.breaker.close()
        elif call.is_probe:
            self.breaker.probe_failed(failure)
        if self.breaker.stop_reason:
            self.budget.hurry()
        return CallResult(failure, call.tries, error.tokens)

    def _least_tokens(self, call: PendingCall) -> int:
        """Providers count the most that an answer may have against `tpm`, used or not."""
        return call.request_tokens + self._output_limit

    def _give_slot_back(self) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._activity.silent_since = None
        self._pool.end()
        self._scheduler.call_ended(self.workspace, self._pool)

    def _call_is_due(self) -> None:
        if self.backlog.due:  # The leases were asked for with only first calls in view.
            self._pool.ask_for_more()
            self.budget.ask_for_more()
            self.month.ask_for_more()
        if self._pool.has_a_free_slot:
            self._scheduler.start_calls(self._pool)

"""Takes the calls of one step from their first try to their outcome."""

import asyncio
import time
from typing import TYPE_CHECKING

from evalbus_shared.calling import metering
from evalbus_shared.calling.backlog import Backlog
from evalbus_shared.calling.calls import Made, Outcome
from evalbus_shared.calling.credentials import Access, Target
from evalbus_shared.calling.failures import CallError, Fault, retry_wait
from evalbus_shared.calling.health import model_called_by
from evalbus_shared.calling.holding import wait_briefly
from evalbus_shared.calling.jobs import Job
from evalbus_shared.calling.journal import Entry, Shelf
from evalbus_shared.calling.requests import output_limit
from evalbus_shared.calling.responses import Response
from evalbus_shared.calling.shares import PoolLimits
from evalbus_shared.calling.transport import send
from evalbus_shared.contracts.outputs import Usage
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Halt
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.worker import DrainedError

if TYPE_CHECKING:
    from evalbus_shared.calling.dispatcher import Dispatcher

_CHECK_SECONDS = 0.1
_GUESSED_OUTPUT_TOKENS = 256


class Batch:
    """The dispatcher asks whether it `is_ready`, and tells it when to `start` a call."""

    def __init__(
        self,
        dispatcher: "Dispatcher",
        step: Step,
        endpoint: Endpoint,
        access: Access,
        jobs: list[Job],
    ) -> None:
        self.step = step
        self.workspace = step.ticket.workspace
        self.run = f"{self.workspace}/{step.ticket.run}"
        self.chunk = step.id.chunk
        self.limits = PoolLimits.model_validate(endpoint.limits, from_attributes=True)
        self.pool = dispatcher.pools.get(endpoint.pool)
        self.account = dispatcher.accounts.get(self.run)
        self.health = self.account.health_of(
            model_called_by(step, endpoint), step.ticket.generation
        )
        self._dispatcher = dispatcher
        self._endpoint = endpoint
        self._access = access
        self._shelf = Shelf.of(step)
        self._backlog = Backlog(jobs, self._retry_is_due)
        self._output_limit = output_limit(endpoint) or 0
        self._in_flight: set[asyncio.Task[None]] = set()
        self._outcomes: dict[str, Outcome] = {}
        self._quiet = asyncio.Event()
        self._crash: BaseException | None = None
        guessed_output = 0 if self._output_limit else _GUESSED_OUTPUT_TOKENS
        self.token_guess = self._least_tokens(jobs[0]) + guessed_output

    @property
    def waiting(self) -> int:
        """The calls that would start now if the limits let them."""
        fresh = len(self._backlog.fresh) if self.health.takes_fresh_calls else 0
        waiting = fresh + len(self._backlog.due)
        return 0 if not waiting or self._is_cut_short() else waiting

    @property
    def is_trying(self) -> bool:
        return bool(self._in_flight or self._backlog.has_retries or self.waiting)

    def is_ready(self) -> bool:
        return self.waiting > 0 and self.health.is_known and self.account.can_spend()

    def start(self) -> None:
        # A call that may well be refused should be one that still has all its retries.
        job = self._backlog.take(self.pool.is_probing and self.health.takes_fresh_calls)
        job.tries += 1
        self.account.start_call()
        charged = self.pool.start(self, self._least_tokens(job))
        task = asyncio.create_task(self._try(job, charged))
        task.add_done_callback(self._try_ended)
        self._in_flight.add(task)
        if not self._backlog.fresh:
            self.step.all_started.set()

    async def finished(self) -> Made:
        while self._in_flight or not self._is_over():
            self._quiet.clear()
            await wait_briefly(self._quiet, _CHECK_SECONDS)
        if self._crash:
            raise self._crash
        if not self._is_cut_short() and not self._is_model_being_tried():
            samples = sum(task.samples for task in self.step.layout.tasks)
            self.health.end_trial(calls_in_run=samples * self.step.plan.repeats)
        return Made(self._outcomes, self._halt())

    async def abandon(self) -> None:
        self._backlog.abandon()
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    def _is_over(self) -> bool:
        awaits_trial = self._backlog.fresh and self._is_model_being_tried()
        return self._is_cut_short() or not (self.is_trying or awaits_trial)

    def _is_model_being_tried(self) -> bool:
        return any(batch.is_trying for batch in self.account.batches if batch.health is self.health)

    def _is_cut_short(self) -> bool:
        is_ending = self._crash or self.step.draining.is_set()
        return bool(is_ending or self.health.stop_reason or self.account.spent_cap())

    def _halt(self) -> Halt | None:
        if reason := self.health.stop_reason:
            return Halt(kind="endpoint", reason=reason, step=self.step.id)
        if not (self._backlog.fresh or self._backlog.has_retries):
            return None
        if cap := self.account.spent_cap():
            return Halt(kind="budget", reason=f"the budget of {cap} is spent", step=self.step.id)
        raise DrainedError("the service is stopping")

    def _least_tokens(self, job: Job) -> int:
        """Providers count the most that an answer may have against `tpm`, used or not."""
        return metering.estimated_tokens(len(job.body)) + self._output_limit

    async def _try(self, job: Job, charged: float) -> None:
        target = self._access.target
        started = time.monotonic()
        try:
            response = await send(self._dispatcher.session, self._endpoint, target, job.body)
        except CallError as error:
            metering.observe_failure(error, time.monotonic() - started)
            await self._failed(job, target, error)
        else:
            self._succeeded(job, response, started, charged)

    def _try_ended(self, task: asyncio.Task[None]) -> None:
        self._in_flight.remove(task)
        if not task.cancelled():
            self._crash = self._crash or task.exception()
        self.pool.end()
        self._dispatcher.call_ended()
        if not self._in_flight:
            self._quiet.set()

    def _succeeded(self, job: Job, response: Response, started: float, charged: float) -> None:
        latency = time.monotonic() - started
        metering.observe_success(response, latency)
        tokens, cost = metering.tokens_and_cost(job.body, response, self._endpoint.price)
        self.account.end_call(tokens, cost)
        self.pool.settle(charged, max(tokens, self._least_tokens(job)))
        self.health.has_answered = True
        usage = Usage(
            calls=job.tries,
            input_tokens=response.input_tokens,
            output_tokens=response.output_tokens,
            latency=latency,
            first_token=response.first_token_at and response.first_token_at - started,
        )
        outcome = Outcome(
            value=response.value,
            reasoning=response.reasoning,
            truncated=response.truncated,
            usage=usage,
        )
        self._record(job, outcome, response.size)

    async def _failed(self, job: Job, target: Target, error: CallError) -> None:
        self.account.end_call(tokens=0, cost=0)
        if error.is_overload:
            self.pool.back_off()
        if error.status in (401, 403) and await self._access.has_changed_from(target):
            self._backlog.rest(job, 0)
            return
        failure = target.failure(error)
        if error.fault is Fault.LASTING:
            self.health.stop(str(failure))
            self.account.hurry()
        elif error.fault is not Fault.SAMPLE:
            self.health.failed(f"{self.step.id} {job.call.key}", failure)
        if error.fault is Fault.PASSING and job.tries <= self._endpoint.limits.retries:
            self._backlog.rest(job, retry_wait(error, job.tries))
        else:
            self._record(job, Outcome(error=failure, usage=Usage(calls=job.tries)), size=0)

    def _record(self, job: Job, outcome: Outcome, size: int) -> None:
        key = job.call.key
        self._outcomes[key] = outcome
        self.step.done += job.call.counted
        entry = Entry(self._shelf, key, outcome, size, job.reuse_key, time.monotonic())
        self._dispatcher.journal.record(entry)

    def _retry_is_due(self) -> None:
        self.pool.ask_for_more()
        self.account.ask_for_more()
        self._dispatcher.start_calls()

"""Runs a step's programs: a solver or a grader for each sample and repeat."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from evalbus_shared.calling.backlog import Progress
from evalbus_shared.calling.probe import probe
from evalbus_shared.calling.session import HaltedError, Session
from evalbus_shared.calling.step_calls import Calling, StepCalls
from evalbus_shared.contracts.outputs import RecordId
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Halt
from evalbus_shared.messages import say
from evalbus_shared.process.background import patiently, wait_briefly
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.worker import DrainedError

# It keeps its own result, so that no step has to hold all of them.
Program = Callable[[Session], Awaitable[None]]

_CHECK_SECONDS = 0.1
_FEWEST_LIVE = 32


async def run_programs(
    calling: Calling,
    step: Step,
    endpoints: list[Endpoint],
    programs: Mapping[RecordId, Program],
    converses: bool = False,
) -> Halt | None:
    """The programs may call these `endpoints`. If some are left unfinished, it returns why.

    Raises `DrainedError` if the service is stopping.
    """
    if not programs:
        return None
    return await _ProgramRunner(calling, step, endpoints, programs, converses).run()


class _ProgramRunner:
    """Keeps a few times the concurrency live, which bounds the requests that are in memory."""

    def __init__(
        self,
        calling: Calling,
        step: Step,
        endpoints: list[Endpoint],
        programs: Mapping[RecordId, Program],
        converses: bool,
    ) -> None:
        self._converses = converses
        self._step = step
        self._endpoints = endpoints
        self._unstarted = deque(programs.items())
        self._calls = StepCalls(calling, step, Progress(self._unstarted_calls, converses))
        slots = min(
            sum(e.limits.concurrency for e in endpoints), calling.backends.settings.max_calls
        )
        self._least_live = max(2 * slots, _FEWEST_LIVE)
        self._live: set[asyncio.Task[None]] = set()
        self._halt: Halt | None = None
        self._is_unfinished = False
        self._crash: BaseException | None = None
        self._changed = asyncio.Event()

    async def run(self) -> Halt | None:
        try:
            await self._calls.open(self._endpoints)
            while self._tend():
                self._changed.clear()
                await wait_briefly(self._changed, _CHECK_SECONDS)
        finally:
            await self._abandon()
        for channel in self._calls.channels.values():
            await patiently(channel.budget.save_receipt)  # The report may be next.
            await patiently(channel.month.save)
        return self._why_halted()

    def _tend(self) -> bool:
        """Starts programs and probes, and halts a channel that must. False once all is over."""
        if self._crash:
            raise self._crash
        is_in_doubt = False
        for channel in self._calls.channels.values():
            self._step.waits.set(channel, channel.why_waiting())
            if channel.must_halt:
                if not (channel.in_flight or channel.is_halted):
                    self._halt = self._halt or channel.why_halted()
                    self._calls.halt()
            elif channel.breaker.is_open:
                is_in_doubt = True
                if channel.breaker.needs_probe:
                    channel.breaker.probe = self._start(probe(channel))
        self._start_programs()
        return bool(self._live or is_in_doubt)

    def _start_programs(self) -> None:
        """In bursts, so that their lookups for `reuse` are few."""
        if (busy := self._busy()) <= self._least_live:
            for _ in range(min(2 * self._least_live - busy, len(self._unstarted))):
                self._start(self._run_program(*self._unstarted.popleft()))

    def _busy(self) -> int:
        """A program that waits for a retry takes no place."""
        busy = len(self._live)
        for channel in self._calls.channels.values():
            busy -= len(channel.backlog.resting)
        return busy

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        self._live.add(task)
        return task

    async def _run_program(self, id: RecordId, program: Program) -> None:
        try:
            await program(Session(self._calls, *id))
            self._step.done += 1
        except HaltedError:
            self._is_unfinished = True
        if self._converses:
            self._calls.end_conversation(id)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._live.remove(task)
        if not task.cancelled():
            self._crash = self._crash or task.exception()
        needs_more = self._unstarted and self._busy() <= self._least_live
        if needs_more or self._crash or not self._live:
            self._changed.set()

    def _unstarted_calls(self) -> int:
        return len(self._unstarted) * self._step.id.calls_per_record

    async def _abandon(self) -> None:
        self._calls.halt()
        for channel in self._calls.channels.values():
            self._step.waits.set(channel, None)
        for task in self._live:
            task.cancel()
        try:
            await asyncio.gather(*self._live, return_exceptions=True)
        finally:
            await self._calls.close()

    def _why_halted(self) -> Halt | None:
        """A stopped model halts its lane even if this step has nothing left to ask it."""
        for channel in self._calls.channels.values():
            if channel.breaker.stop_reason:
                return channel.why_halted()
        if not self._is_unfinished:
            return None
        if halt := self._calls.unreachable or self._halt:
            return halt
        raise DrainedError(say("system.stopping"))

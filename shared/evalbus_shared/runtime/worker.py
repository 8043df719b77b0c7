"""The loop that every working service runs: take a step, claim it, do it, announce it, ack."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import structlog

from evalbus_shared.contracts.plan import Plan
from evalbus_shared.contracts.samples import Layout
from evalbus_shared.contracts.steps import (
    Assignment,
    ClaimStep,
    FinishStep,
    HeldStep,
    QueuedStep,
    RenewSteps,
    ReturnStep,
    Stage,
    StepResult,
    Ticket,
)
from evalbus_shared.errors import EvalbusError, InvalidInputError, TooLargeError, UnavailableError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.bus import Delivery
from evalbus_shared.process.background import every, in_background, patiently, wait_briefly
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.telemetry import observing_step
from evalbus_shared.store.storage import BlobCache

StepHandler = Callable[[Step], Awaitable[StepResult]]

_TAKE_SECONDS = 1.0
_ADMISSION_CHECK_SECONDS = 0.02

log = structlog.get_logger()


class DrainedError(Exception):
    """Raised by a handler that left its step unfinished because the service is stopping."""


@dataclass
class _Held:
    delivery: Delivery
    task: asyncio.Task[None]
    phase: Literal["claiming", "working", "announcing", "returning"] = "claiming"
    step: Step | None = None

    def heartbeat(self, ticket: Ticket) -> HeldStep:
        if self.step is None:
            return HeldStep(ticket=ticket)
        all_started = self.step.all_started.is_set()
        return HeldStep(ticket=ticket, done=self.step.done, all_started=all_started)


class Worker:
    """Holds at most `most_steps`. `admits` can hold it back further, given the steps in hand."""

    def __init__(
        self,
        backends: Backends,
        queue: str,
        handlers: Mapping[Stage, StepHandler],
        most_steps: int = 4,
        admits: Callable[[list[Step]], bool] | None = None,
    ) -> None:
        self._backends = backends
        self._queue = queue
        self._handlers = handlers
        self._most_steps = most_steps
        self._admits = admits
        self._name = f"{queue}-{secrets.token_hex(6)}"
        self._held: dict[Ticket, _Held] = {}
        self._draining = asyncio.Event()
        self._changed = asyncio.Event()
        self._plans = BlobCache(backends.blobs, Plan)
        self._layouts = BlobCache(backends.blobs, Layout)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Leaving drains: steps in hand get `drain_seconds`, and the rest are given back."""
        heartbeat = min(1.0, self._backends.settings.lease_seconds / 5)
        async with in_background(every(heartbeat, self._renew_all)):
            try:
                async with in_background(every(_TAKE_SECONDS, self._take_steps)):
                    yield
            finally:
                await self._drain()

    async def _take_steps(self) -> None:
        while True:
            await self._wait_for_admission()
            delivery = await self._backends.bus.take(self._queue, _TAKE_SECONDS)
            if delivery is None:
                continue
            queued = QueuedStep.model_validate_json(delivery.body)
            held = self._held.get(queued.ticket)
            if held and held.phase == "returning":
                # The registry queues a returned step before it replies. This is no duplicate.
                await asyncio.wait([held.task])
            elif held:
                await delivery.ack()
                continue
            task = asyncio.create_task(self._hold(queued, delivery))
            self._held[queued.ticket] = _Held(delivery, task)

    async def _wait_for_admission(self) -> None:
        while not self._can_take():
            self._changed.clear()
            await wait_briefly(self._changed, _ADMISSION_CHECK_SECONDS)

    def _can_take(self) -> bool:
        if len(self._held) >= self._most_steps:
            return False
        if self._admits is None:
            return True
        steps = [held.step for held in self._held.values() if held.step]
        return len(steps) == len(self._held) and self._admits(steps)

    async def _hold(self, queued: QueuedStep, delivery: Delivery) -> None:
        ticket = queued.ticket
        try:
            claim = ClaimStep(ticket=ticket, worker=self._name)
            assignment = await patiently(partial(ask, self._backends.bus, claim))
            if assignment is not None:
                await self._work(queued, assignment)
        except EvalbusError as error:
            log.warning("step left for the sweep", run=ticket.run, cause=str(error))
        finally:
            del self._held[ticket]
            self._changed.set()
            # Acking early loses nothing: the registry re-issues any step that is left unfinished.
            with suppress(UnavailableError):
                await delivery.ack()

    async def _work(self, queued: QueuedStep, assignment: Assignment) -> None:
        ticket = queued.ticket
        self._held[ticket].phase = "working"
        try:
            with observing_step(queued):
                step = await patiently(partial(self._open, ticket, assignment))
                self._held[ticket].step = step
                self._changed.set()
                async with in_background(self._announce_all_started(step)):
                    result = await self._handlers[ticket.step.stage](step)
        except (InvalidInputError, TooLargeError) as error:
            await self._give_back(ticket, "input", str(error))
        except (DrainedError, UnavailableError) as error:
            await self._give_back(ticket, "interruption", str(error))
        except Exception as error:
            log.exception("step failed", run=ticket.run, step=str(ticket.step))
            await self._give_back(ticket, "error", f"{type(error).__name__}: {error}")
        else:
            await self._announce(step, result)

    async def _open(self, ticket: Ticket, assignment: Assignment) -> Step:
        plan = await self._plans.read(assignment.plan)
        layout = Layout(prefix="", tasks=[])
        if assignment.layout:
            layout = await self._layouts.read(assignment.layout)
        return Step(ticket, assignment, plan, layout, self._backends.blobs, draining=self._draining)

    async def _announce(self, step: Step, result: StepResult) -> None:
        finish = FinishStep(ticket=step.ticket, result=result)
        # From here on the heartbeat would hear "no longer wanted", and cut the clean-up short.
        self._held[step.ticket].phase = "announcing"
        if await patiently(partial(ask, self._backends.bus, finish)):
            for clean_up in step.after_acceptance:
                await clean_up()

    async def _announce_all_started(self, step: Step) -> None:
        """Lets the registry release the next step now, rather than at the next heartbeat."""
        await step.all_started.wait()
        with suppress(UnavailableError):
            await self._renew([step.ticket])

    async def _give_back(
        self, ticket: Ticket, kind: Literal["input", "error", "interruption"], reason: str
    ) -> None:
        if held := self._held.get(ticket):
            held.phase = "returning"  # A heartbeat would now claim it again.
        request = ReturnStep(ticket=ticket, worker=self._name, kind=kind, reason=reason[:4000])
        await patiently(partial(ask, self._backends.bus, request))

    async def _renew_all(self) -> None:
        if self._held:
            await self._renew(list(self._held))
        for held in list(self._held.values()):
            await held.delivery.keep()

    async def _renew(self, tickets: list[Ticket]) -> None:
        steps = [
            self._held[ticket].heartbeat(ticket)
            for ticket in tickets
            if self._held[ticket].phase in ("working", "announcing")
        ]
        for ticket in await ask(self._backends.bus, RenewSteps(worker=self._name, steps=steps)):
            held = self._held.get(ticket)
            if held and held.phase == "working":
                held.task.cancel()

    async def _drain(self) -> None:
        self._draining.set()
        if not self._held:
            return
        tickets = {held.task: ticket for ticket, held in self._held.items()}
        _, late = await asyncio.wait(tickets, timeout=self._backends.settings.drain_seconds)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)
        with suppress(TimeoutError, EvalbusError):
            async with asyncio.timeout(_TAKE_SECONDS):
                for task in late:
                    await self._give_back(tickets[task], "interruption", "the service stopped")

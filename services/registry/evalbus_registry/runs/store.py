"""Stores each change to a run, then queues the steps that it released."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import structlog

from evalbus_registry.outbox import Outbox
from evalbus_registry.runs import lifecycle
from evalbus_registry.runs.results import StepResults
from evalbus_registry.runs.state import RunContext, RunState, run_key
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import NotFoundError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.samples import Layout
from evalbus_shared.domain.steps import QUEUES, QueuedStep, Ticket
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.process.background import wait_briefly
from evalbus_shared.platform.store import storage
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.storage import BlobCache

ResultT = TypeVar("ResultT")

log = structlog.get_logger()


class _NotCachedError(Exception):
    """A change does no I/O, so it is given up, and made again once the run's blobs are read."""

    def __init__(self, state: RunState) -> None:
        self.state = state


class RunStore:
    def __init__(self, backends: Backends) -> None:
        self.collection = Collection(backends.documents, "runs", RunState, remembers=True)
        self.results = StepResults(backends.documents)
        self.outbox = Outbox(backends.bus)
        self.has_capped = asyncio.Event()  # Its cap may have been raised as it was pausing.
        self._backends = backends
        self._plans = BlobCache(backends.blobs, Plan, size=1024)
        self._layouts = BlobCache(backends.blobs, Layout, size=1024)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._endings: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    async def get(self, workspace: str, run: str) -> RunState:
        state = await self.collection.get(run_key(workspace, run))
        if state is None:
            raise _no_such_run(run)
        return state

    async def get_once_ended(self, workspace: str, run: str, seconds: float) -> RunState:
        """Or after so many seconds. An ending that another replica stores is found only then."""
        ending = self._endings.setdefault(run_key(workspace, run), asyncio.Event())
        state = await self.get(workspace, run)
        if not state.run.status.is_active:
            return state
        await wait_briefly(ending, seconds)
        return await self.get(workspace, run)

    async def get_shared(self, workspace: str, run: str) -> RunState:
        """Callers must not change it."""
        if state := await self.collection.get_shared(run_key(workspace, run)):
            return state
        raise _no_such_run(run)

    async def read(self, workspace: str, run: str) -> RunContext:
        return await self.context(await self.get(workspace, run))

    async def seems_open(self, ticket: Ticket) -> bool:
        """It may go by what this replica last wrote, so only a "no" is certain."""
        written = self.collection.last_written(run_key(ticket.workspace, ticket.run))
        if written and written.open_step(ticket):
            return True
        return (await self.get(ticket.workspace, ticket.run)).open_step(ticket) is not None

    async def add(self, state: RunState) -> None:
        due = self._advance(await self.context(state))
        if await self.collection.add(state):
            self.outbox.nudge(self.collection, state)
            await self._enqueue(due)

    async def write_plan(self, plan: Plan) -> str:
        """Its key, which names its content."""
        prefix = f"{storage.run_prefix(plan.workspace, plan.run)}plan/"
        return await storage.write(self._backends.blobs, prefix, plan)

    def tagged(self, workspace: str, tag: str) -> AsyncIterator[RunState]:
        return self.collection.scan(Selection(prefix=f"{workspace}/", tag=tag))

    async def few_tagged(self, workspace: str, tag: str) -> list[RunState]:
        """For a tag that few runs have, in any workspace."""
        return [
            each for each in await self.collection.tagged(tag) if each.run.workspace == workspace
        ]

    async def context(self, state: RunState) -> RunContext:
        plan = await self._plans.read(state.plan)
        layout = await self._layouts.read(state.layout) if state.layout else _no_layout()
        return RunContext(state, plan, layout)

    async def change(
        self,
        workspace: str,
        run: str,
        edit: Callable[[RunContext], ResultT],
        before_queueing: Callable[[RunContext], None] | None = None,
    ) -> tuple[RunContext, ResultT]:
        """Apply `edit` and release what comes next, as one compare-and-set.

        A released step that `before_queueing` gives to a worker is not queued.
        """
        key = run_key(workspace, run)
        # The lock only spares this replica lost races. Between replicas the store decides.
        async with self._locks.setdefault(key, asyncio.Lock()):
            while True:
                try:
                    context, result, due = await self.collection.update(
                        key, partial(self._apply, edit, before_queueing)
                    )
                    break
                except _NotCachedError as missing:
                    await self.context(missing.state)
                except NotFoundError:
                    raise _no_such_run(run) from None
        if not context.state.run.status.is_active and (ending := self._endings.pop(key, None)):
            ending.set()
        if context.state.goes_on_with_its_cap:
            self.has_capped.set()
        self.outbox.nudge(self.collection, context.state)
        await self._enqueue(due)
        return context, result

    def _apply(
        self,
        edit: Callable[[RunContext], ResultT],
        before_queueing: Callable[[RunContext], None] | None,
        state: RunState,
    ) -> tuple[RunContext, ResultT, list[QueuedStep]]:
        if state.expired_at:
            raise _no_such_run(state.run.id)
        self.outbox.drop_logged(state)
        result = edit(self._cached_context(state))
        context = self._cached_context(state)  # The edit may have named a new plan or layout.
        return context, result, self._advance(context, before_queueing)

    def _advance(
        self, context: RunContext, before_queueing: Callable[[RunContext], None] | None = None
    ) -> list[QueuedStep]:
        lifecycle.advance(context, self._backends.settings.max_calls)
        if before_queueing:
            before_queueing(context)
        state, due = context.state, []
        for step in state.open.values():
            if step.wakes_at and step.wakes_at <= now():
                step.wakes_at = step.trouble = None
            if step.issued_at is None and step.wakes_at is None:
                step.issued_at = now()
                ticket = state.ticket(step.id)
                due.append(QueuedStep(ticket=ticket, issued_at=step.issued_at, trace=state.trace))
        return due

    def _cached_context(self, state: RunState) -> RunContext:
        plan = self._plans.peek(state.plan)
        layout = self._layouts.peek(state.layout) if state.layout else _no_layout()
        if plan is None or layout is None:
            raise _NotCachedError(state)
        return RunContext(state, plan, layout)

    async def _enqueue(self, due: list[QueuedStep]) -> None:
        try:
            for queued in due:
                queue = QUEUES[queued.ticket.step.stage]
                await self._backends.bus.enqueue(queue, queued.model_dump_json().encode())
        except UnavailableError as error:
            log.warning("steps left for recovery", run=due[0].ticket.run, cause=str(error))


def newest(workspace: str, tag: str | None) -> Selection:
    """Ids sort by time."""
    return Selection(f"{workspace}/", tag, descending=True)


def _no_layout() -> Layout:
    return Layout(prefix="", tasks=[])


def _no_such_run(run: str) -> NotFoundError:
    return NotFoundError(say("run.not_found", run=run))

"""Runs a worker whose steps call endpoints."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from evalbus_shared.calling.caller import Caller
from evalbus_shared.calling.dispatcher import Dispatcher
from evalbus_shared.calling.expiry import expire, today
from evalbus_shared.calling.journal import FLUSH_SECONDS, JOURNAL, REUSABLE
from evalbus_shared.calling.ledger import LEDGERS
from evalbus_shared.calling.room import has_room
from evalbus_shared.calling.shares import POOLS
from evalbus_shared.contracts.steps import QUEUES, Stage, StepResult
from evalbus_shared.ports.backends import Backends
from evalbus_shared.process.background import every, in_background
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.worker import Worker
from evalbus_shared.security.addresses import guarded_session

CallingHandler = Callable[[Caller, Step], Awaitable[StepResult]]

_MOST_STEPS = 256
_EXPIRY_SECONDS = 3600
_KEEP_DAYS = {JOURNAL: 30, POOLS: 1, LEDGERS: 365}


@asynccontextmanager
async def calling_worker(
    backends: Backends, stage: Stage, handler: CallingHandler
) -> AsyncIterator[Caller]:
    async with _shared_caller(backends) as caller:
        worker = Worker(
            backends,
            QUEUES[stage],
            {stage: partial(_handle, handler, caller)},
            most_steps=_MOST_STEPS,
            admits=partial(has_room, backends.settings.max_calls),
        )
        async with worker.working():
            yield caller


async def _handle(handler: CallingHandler, caller: Caller, step: Step) -> StepResult:
    result = await handler(caller, step)
    # A halted step may have paid for a part of a record, which its next generation can use.
    if result.halt is None and step.endpoint:
        step.after_acceptance.append(partial(caller.forget, step))
    return result


@dataclass
class _Shared:
    caller: Caller
    resources: AsyncExitStack
    users: int = 0


_shared: dict[int, _Shared] = {}


@asynccontextmanager
async def _shared_caller(backends: Backends) -> AsyncIterator[Caller]:
    """A runner and a judge in one process have one caller, and so one `max_calls`."""
    key = id(backends)
    if key not in _shared:
        resources = AsyncExitStack()
        opened = _Shared(await resources.enter_async_context(_open_caller(backends)), resources)
        if _shared.setdefault(key, opened) is not opened:  # the other was starting too, and won
            await resources.aclose()
    shared = _shared[key]
    shared.users += 1
    try:
        yield shared.caller
    finally:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            await shared.resources.aclose()


@asynccontextmanager
async def _open_caller(backends: Backends) -> AsyncIterator[Caller]:
    async def expire_old_documents() -> None:
        for collection, days in {**_KEEP_DAYS, REUSABLE: backends.settings.reuse_days}.items():
            await expire(backends.documents, collection, days, today())

    async with guarded_session(backends.settings) as session:
        dispatcher = Dispatcher(backends, session)
        async with (
            in_background(every(FLUSH_SECONDS, dispatcher.save_journal)),
            in_background(every(_EXPIRY_SECONDS, expire_old_documents)),
        ):
            try:
                yield Caller(backends, dispatcher)
            finally:
                await dispatcher.accounts.hand_back()
                await dispatcher.pools.hand_back()

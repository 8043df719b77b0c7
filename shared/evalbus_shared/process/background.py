"""Work that goes on beside a service's handlers, and outlives a back end that is away."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import structlog

from evalbus_shared.errors import UnavailableError

ResultT = TypeVar("ResultT")

_RETRY_SECONDS = 0.25

log = structlog.get_logger()


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    """Run the job now and after each pause. One failed round does not end the next."""
    while True:
        try:
            await job()
        except UnavailableError as error:
            log.warning("periodic job must wait", job=job.__qualname__, cause=str(error))
        except Exception:
            log.exception("periodic job failed", job=job.__qualname__)
        await asyncio.sleep(seconds)


async def patiently(attempt: Callable[[], Awaitable[ResultT]]) -> ResultT:
    """Try until the back end is there again. Only for what is safe to do twice."""
    while True:
        try:
            return await attempt()
        except UnavailableError:
            await asyncio.sleep(_RETRY_SECONDS)


async def wait_briefly(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

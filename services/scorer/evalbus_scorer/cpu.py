"""Work that computes, kept off the event loop.

Small work goes to a thread, which costs nothing to start. Heavy work would starve the loop of the
interpreter's lock from there, so it goes to child processes, started when they are first needed.
They are loky's, because the standard library's would each run the user's main script again.
"""

import asyncio
import gc
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import cache
from typing import Any, TypeVar

ResultT = TypeVar("ResultT")

_MOST_PROCESSES = 4
_IDLE_SECONDS = 60
_PARENT_CHECK_SECONDS = 0.5


async def compute(work: Callable[[], ResultT], *, heavy: bool) -> ResultT:
    """Heavy work and its result must pickle: use a `partial` of a module's function."""
    if not heavy:
        return await asyncio.to_thread(work)
    try:
        return await _in_a_child(work)
    except BrokenExecutor:
        # One child's death fails the work of them all, and most of that work was not the cause.
        return await _in_a_child(work)


def release_processes() -> None:
    """End the children, and any work that they still have. Later work starts new ones."""
    if _pool.cache_info().currsize:
        _pool().shutdown(kill_workers=True)
        _pool.cache_clear()


async def _in_a_child(work: Callable[[], ResultT]) -> ResultT:
    pool = _pool()
    try:
        result: Future[ResultT] = pool.submit(work)
        return await asyncio.wrap_future(result)
    except BrokenExecutor:
        if pool is _pool():
            _pool.cache_clear()
        raise


@cache
def _pool() -> Any:
    import loky

    return loky.ProcessPoolExecutor(
        max_workers=min(loky.cpu_count(), _MOST_PROCESSES),
        timeout=_IDLE_SECONDS,
        initializer=_set_up_child,
        initargs=(os.getpid(), gc.get_threshold()[0]),
    )


def _set_up_child(parent: int, gc_threshold: int) -> None:
    gc.set_threshold(gc_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which drains
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)

"""Work that computes, kept off the event loop.

Small work goes to a thread, which costs nothing to start. Heavy work would starve the loop of the
interpreter's lock from there, so it goes to child processes, started when they are first needed.
"""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from functools import cache
from typing import TypeVar

ResultT = TypeVar("ResultT")

_MOST_PROCESSES = 4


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
    """The children end once their work is done. Later work starts new ones."""
    if _pool.cache_info().currsize:
        _pool().shutdown(wait=False)
        _pool.cache_clear()


async def _in_a_child(work: Callable[[], ResultT]) -> ResultT:
    pool = _pool()
    try:
        return await asyncio.wrap_future(pool.submit(work))
    except BrokenExecutor:
        if pool is _pool():
            release_processes()
        raise


@cache
def _pool() -> Executor:
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(
        max_workers=min(os.cpu_count() or 1, _MOST_PROCESSES),
        mp_context=multiprocessing.get_context("spawn"),  # a fork would copy the loop and its locks
        initializer=_tie_to_parent,
    )


def _tie_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which drains
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

"""Work that computes, kept off the event loop.

Small work goes to a thread, which costs nothing to start. Heavy work would starve the loop of the
interpreter's lock from there, so it goes to child processes, started when they are first needed.
They are loky's, because the standard library's would each run the user's main script again.
"""

import asyncio
import atexit
import gc
import os
import resource
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

ResultT = TypeVar("ResultT")

_MOST_PROCESSES = 4
_IDLE_SECONDS = 60
_PARENT_CHECK_SECONDS = 0.5
_NICENESS = 5  # When cores are few, keeping an endpoint busy comes first.
_TRIES_APART = 3
_OUT_OF_TIME = (signal.SIGPROF,)
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)  # of native code that has no memory left

_users: list[None] = []
_capped: dict[int, list[Any]] = defaultdict(list)  # idle pools of one child, by its memory


class ChildLostError(MemoryError):
    """Each child was ended from outside, as when the whole machine is short of memory."""


async def compute(work: Callable[[], ResultT], *, heavy: bool) -> ResultT:
    """Heavy work and its result must pickle: use a `partial` of a module's function."""
    if not heavy:
        return await asyncio.to_thread(work)
    try:
        return await _in_a_child(work)
    except BrokenExecutor:
        # One child's death fails the work of them all, and most of that work was not the cause.
        return await _in_a_child(work)


async def compute_apart(work: Callable[[], ResultT], most_bytes: int) -> ResultT:
    """For native code that a file can make take all memory, in a child that does no other work.

    Raises `MemoryError` if the work passes its limit of memory or time. If the child ends for any
    other reason, the work gets a new one, and in the end raises `ChildLostError`.
    """
    idle = _capped[most_bytes]
    for attempt in range(_TRIES_APART):
        # A child that waited may have been dead before the work reached it.
        has_waited = bool(idle) and attempt == 0
        pool = idle.pop() if has_waited else _new_pool(1, most_bytes)
        try:
            result: Future[ResultT] = pool.submit(work)
            return await asyncio.wrap_future(result)
        except (BrokenExecutor, asyncio.CancelledError) as error:
            pool.shutdown(wait=False, kill_workers=True)
            pool = None
            if not isinstance(error, BrokenExecutor):
                raise
            if _ended_by(error, _OUT_OF_TIME) or (_ended_by(error, _CRASHES) and not has_waited):
                raise MemoryError from None
        finally:
            if pool:
                idle.append(pool)
    raise ChildLostError


def _ended_by(error: BrokenExecutor, signals: tuple[signal.Signals, ...]) -> bool:
    """loky gives a child's exit code only in its message, as in `{SIGKILL(-9)}`."""
    return any(f"{each.name}(" in str(error) for each in signals)


def call_apart(work: Callable[[], ResultT], most_bytes: int) -> ResultT:
    """`compute_apart` for code that is off the event loop already. It blocks."""
    return asyncio.run(compute_apart(work, most_bytes))


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Ends the whole process when the time is used up, so it is only for work that is apart."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextmanager
def using_processes() -> Iterator[None]:
    """The services of one process share the children, which end when the last has left."""
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            release_processes()


@atexit.register
def release_processes() -> None:
    """End the children, and any work that they still have. Later work starts new ones."""
    pools = [pool for idle in _capped.values() for pool in idle]
    if _pool.cache_info().currsize:
        pools.append(_pool())
    for pool in pools:
        pool.shutdown(kill_workers=True)
    _capped.clear()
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
    return _new_pool(_MOST_PROCESSES)


def _new_pool(most_processes: int, most_bytes: int | None = None) -> Any:
    import loky

    return loky.ProcessPoolExecutor(
        max_workers=min(loky.cpu_count(), most_processes),
        timeout=_IDLE_SECONDS,
        initializer=_set_up_child,
        initargs=(os.getpid(), gc.get_threshold()[0], most_bytes),
    )


def _set_up_child(parent: int, gc_threshold: int, most_bytes: int | None) -> None:
    gc.set_threshold(gc_threshold)
    os.nice(_NICENESS)
    if most_bytes:
        _cap_memory(most_bytes)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which drains
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _cap_memory(most_bytes: int) -> None:
    """Only Linux enforces it. Native code that reaches it aborts, which needs no dump or words."""
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The others reserve a gigabyte at once.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)

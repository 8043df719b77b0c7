"""Child processes that do one piece of work at a time, and can be killed in the middle of it.

The standard library's pools would each run the user's main script again, and cannot end one piece
of work without failing the others.
"""

import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

from evalbus_shared.platform.process.memory import MemoryGuard
from evalbus_shared.platform.process.sharing import NICENESS, OWNER

ResultT = TypeVar("ResultT")

_IDLE_SECONDS = 60
_PARENT_CHECK_SECONDS = 0.5
_IS_A_CHILD = sys.argv[0] == __file__

_guard = MemoryGuard(__name__)


class ChildEndedError(Exception):
    """`status` is negative for a signal."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class Child:
    """It leads a process group, so that what it starts is killed with it."""

    def __init__(self, most_bytes: int | None) -> None:
        self.most_bytes = most_bytes
        self._connection, theirs = Pipe()
        numbers = [theirs.fileno(), os.getpid(), gc.get_threshold()[0], most_bytes or 0]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                pass_fds=[theirs.fileno()],
                process_group=None if _IS_A_CHILD else 0,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, work: Callable[[], ResultT]) -> ResultT:
        try:
            with nullcontext() if _IS_A_CHILD else _guard.watching():  # One sees all descendants.
                self._connection.send((OWNER.get(), work))
                result: ResultT
                result, error = self._connection.recv()
        except (EOFError, OSError):
            raise ChildEndedError(self._process.wait()) from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                (os.kill if _IS_A_CHILD else os.killpg)(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()


def _serve(descriptor: int, parent: int, gc_threshold: int, most_bytes: int) -> None:
    """A child's whole life, which ends when it has long been idle or its parent has gone."""
    gc.set_threshold(gc_threshold)
    os.nice(NICENESS)
    if most_bytes:
        _cap_memory(most_bytes)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    with suppress(EOFError, OSError):
        while connection.poll(_IDLE_SECONDS):
            connection.send_bytes(_outcome_of(connection.recv_bytes()))
    _exit()


def _outcome_of(pickled_work: bytes) -> bytes:
    try:
        owner, work = pickle.loads(pickled_work)
        OWNER.set(owner)
        return pickle.dumps((work(), None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        return pickle.dumps((None, error))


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
    _exit()


def _exit() -> None:
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))

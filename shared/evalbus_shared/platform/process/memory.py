"""Keeps a process and its children within their container's memory.

At the limit, cgroup v2 kills every process of the container, and so all the work in hand. Each
child may be within its own limit, and they are too many to set that much aside for each. So the
largest is killed shortly before, which costs only its own work a new try.
"""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_UNLIMITED = 2**60  # cgroup v1 has no word for it, and gives a huge number
_USABLE_SHARE = 0.85  # The rest is for the kernel, and for growth between two looks.
_LOOK_SECONDS = 0.02
_MOST_LOOKS_AT_THE_DYING = 50


def container_bytes() -> int | None:
    """The container's limit, if it has one."""
    limit = (
        _read(_CGROUP / "memory.max") or _read(_CGROUP / "memory/memory.limit_in_bytes")
    ).strip()
    return int(limit) if limit.isdigit() and int(limit) < _UNLIMITED else None


def used_bytes() -> int:
    """Without the cache of files, which the kernel gives up when it must."""
    if counts := _read(_CGROUP / "memory.stat"):
        return _number(counts, "anon") + _number(counts, "shmem")
    counts = _read(_CGROUP / "memory/memory.stat")
    return _number(counts, "total_rss") + _number(counts, "total_shmem")


class MemoryGuard:
    """It only kills descendants of this process that run the `module`."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._lock = threading.Lock()
        self._users = 0
        self._is_watching = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if not self._is_watching and (limit := container_bytes()):
                self._is_watching = True
                threading.Thread(target=self._watch, args=(limit,), daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def _watch(self, limit: int) -> None:
        while self._is_wanted():
            if used_bytes() > _USABLE_SHARE * limit:
                self._kill_the_largest()
            time.sleep(_LOOK_SECONDS)

    def _is_wanted(self) -> bool:
        with self._lock:
            self._is_watching = self._users > 0
            return self._is_watching

    def _kill_the_largest(self) -> None:
        children = [pid for pid in _descendants() if self._module in _of_process(pid, "cmdline")]
        if not children:
            return
        largest = max(children, key=lambda pid: _number(_of_process(pid, "status"), "RssAnon:"))
        with suppress(ProcessLookupError):
            os.kill(largest, signal.SIGKILL)
        # Until it has given its memory back, a second one would be killed for nothing.
        for _ in range(_MOST_LOOKS_AT_THE_DYING):
            status = _of_process(largest, "status")
            if not status or ("(zombie)" in status and _number(status, "Threads:") == 1):
                return
            time.sleep(_LOOK_SECONDS)


def _descendants() -> list[int]:
    pids = (int(each.name) for each in Path("/proc").iterdir() if each.name.isdigit())
    parents = {pid: _number(_of_process(pid, "status"), "PPid:") for pid in pids}
    family = [os.getpid()]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family[1:]


def _of_process(pid: int, file: str) -> str:
    return _read(Path(f"/proc/{pid}/{file}"))


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _number(text: str, name: str) -> int:
    found = re.search(rf"(?m)^{name}\s+(\d+)", text)
    return int(found[1]) if found else 0

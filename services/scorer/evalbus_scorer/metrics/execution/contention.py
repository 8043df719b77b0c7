"""How long a busy machine has kept a sandbox from running, as Linux's scheduler counts it."""

from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")


def seconds_waited_for_a_core(sandbox: int) -> float:
    """The longest wait among the threads of that process and its descendants."""
    nanoseconds = [0]
    for process in _family_of(sandbox):
        with suppress(OSError):  # It has just ended, or the kernel keeps no such count.
            for thread in (_PROC / str(process) / "task").iterdir():
                nanoseconds.append(int((thread / "schedstat").read_text().split()[1]))
    return max(nanoseconds) / 1e9


def _family_of(ancestor: int) -> list[int]:
    parents = {}
    for folder in _PROC.glob("[0-9]*"):
        with suppress(OSError, IndexError):
            after_the_name = (folder / "stat").read_bytes().rpartition(b")")[2]
            parents[int(folder.name)] = int(after_the_name.split()[1])
    family = [ancestor]
    for member in family:
        family += [process for process, parent in parents.items() if parent == member]
    return family

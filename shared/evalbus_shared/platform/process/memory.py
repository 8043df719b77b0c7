"""How much memory this process and its children may have together."""

from contextlib import suppress
from pathlib import Path

_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_UNLIMITED = 2**60  # cgroup v1 has no word for it, and gives a huge number


def container_bytes() -> int | None:
    """The container's limit, if it has one. At that limit cgroup v2 kills all its processes."""
    for file in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            limit = int(Path(file).read_text())
            return limit if limit < _UNLIMITED else None
    return None

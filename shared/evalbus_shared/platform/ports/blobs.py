"""Blobs: datasets and results. A blob appears whole or not at all.

Reading a missing key raises `NotFoundError`. Every operation raises `UnavailableError` while the
store is away. A prefix ends with a slash. A scan is in the order of the keys.
"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from evalbus_shared.domain.errors import InvalidInputError, NotFoundError
from evalbus_shared.domain.messages import say

_MAX_KEY_BYTES = 1024
_MAX_PART_BYTES = 255


@dataclass(frozen=True, slots=True)
class BlobInfo:
    key: str
    size: int
    modified: datetime


class Blobs(Protocol):
    async def put(self, key: str, data: bytes) -> None: ...

    async def get(self, key: str) -> bytes: ...

    async def get_part(self, key: str, start: int, length: int) -> bytes:
        """The part is not empty, and lies within the blob."""

    async def upload(self, key: str, source: Path) -> None: ...

    async def download(self, key: str, target: Path) -> None: ...

    def scan(self, prefix: str) -> AsyncIterator[BlobInfo]: ...

    async def delete(self, key: str) -> None: ...

    async def delete_prefix(self, prefix: str) -> None: ...

    async def ping(self) -> None: ...


def checked(key: str) -> str:
    """Refuse a key or a prefix that either back end could not store, or would read as a path."""
    parts = [part.strip() for part in key.removesuffix("/").split("/")]
    if re.search(r"[\\\x00-\x1f\ud800-\udfff\ufffe\uffff]", key):
        problem = say("system.name_not_text", key=repr(key[:200]))
    elif {"", ".", ".."}.intersection(parts):
        problem = say("system.name_part_empty", key=repr(key[:200]))
    elif len(key.encode()) > _MAX_KEY_BYTES:
        problem = say("system.name_too_long", key=repr(key[:200]), limit=_MAX_KEY_BYTES)
    elif any(len(part.encode()) > _MAX_PART_BYTES for part in key.split("/")):
        problem = say("system.name_part_too_long", key=repr(key[:200]), limit=_MAX_PART_BYTES)
    else:
        return key
    raise InvalidInputError(problem)


def no_such_blob(key: str) -> NotFoundError:
    return NotFoundError(say("system.no_blob", key=repr(key)))

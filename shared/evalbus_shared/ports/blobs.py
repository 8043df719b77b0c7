"""Blobs: datasets and results. A blob appears whole or not at all.

Reading a missing key raises `NotFoundError`. Every operation raises `UnavailableError` while the
store is away. A prefix ends with a slash.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True)
class BlobInfo:
    key: str
    size: int
    modified: datetime


class Blobs(Protocol):
    async def put(self, key: str, data: bytes) -> None: ...

    async def get(self, key: str) -> bytes: ...

    async def upload(self, key: str, source: Path) -> None: ...

    async def download(self, key: str, target: Path) -> None: ...

    def scan(self, prefix: str) -> AsyncIterator[BlobInfo]: ...

    async def delete(self, key: str) -> None: ...

    async def delete_prefix(self, prefix: str) -> None: ...

    async def ping(self) -> None: ...

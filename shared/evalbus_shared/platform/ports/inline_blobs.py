"""A run's small blobs, which are kept among the documents and travel in messages.

A request to a blob store costs several times what a document does, however few its bytes. Keys are
the same either way, so a reader need not know where a blob is. What belongs to a run or to an
upload never changes, so a process may remember it.
"""

# ruff: noqa: ASYNC240 - a file of a few kilobytes takes less time than handing it to a thread

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache

from evalbus_shared.domain.base import Stored, now
from evalbus_shared.domain.steps import InlineBlob
from evalbus_shared.platform.ports.blobs import BlobInfo, Blobs, checked
from evalbus_shared.platform.ports.documents import Documents, Record, Selection

INLINE_BLOBS = "inline_blobs"
MOST_BYTES = 32 * 2**10
MOST_BYTES_TOGETHER = 96 * 2**10  # JSON can make them six times as long, and a message has 1 MB.

_MOST_TOGETHER = 32  # Each claim of a run's steps carries them all.
_OWNER = re.compile(r"workspaces/[^/]+/(runs|files)/[^/]+/")
_OF_A_RUN = re.compile(r"workspaces/[^/]+/runs/[^/]+/")
_REMEMBERED_BYTES = 16 * 2**20
_REMEMBERED_SECONDS = 60
_LISTED_AT_ONCE = 100


class _Kept(Stored):
    content: InlineBlob
    written_at: datetime


class _Held(NamedTuple):
    prefix: str
    blobs: dict[str, bytes]


_HELD = ContextVar[_Held | None]("held blobs", default=None)


class InlineBlobs(Blobs):
    """The blobs that are inline, in front of the `store` that has the rest."""

    def __init__(self, store: Blobs, documents: Documents) -> None:
        self.store = store
        self._documents = documents
        self._recent = TTLCache[str, dict[str, bytes]](
            _REMEMBERED_BYTES, _REMEMBERED_SECONDS, getsizeof=_size_of
        )

    async def keep(self, blobs: Mapping[str, bytes]) -> None:
        """Stores them all, and the small ones of a run with a single write."""
        records = []
        for key, data in blobs.items():
            if len(data) > MOST_BYTES or not _OF_A_RUN.match(key):
                await self.store.put(key, data)
            else:
                kept = _Kept(content=InlineBlob.of(data), written_at=now())
                records.append(Record(checked(key), kept.model_dump_json()))
        if records:
            await self._documents.insert(INLINE_BLOBS, records)
        self.remember(blobs)

    def remember(self, blobs: Mapping[str, bytes]) -> None:
        """Spares this process from fetching those that are small. They are stored already."""
        by_owner: dict[str, dict[str, bytes]] = {}
        for key, data in blobs.items():
            if len(data) <= MOST_BYTES and (owner := _OWNER.match(key)):
                if owner[0] not in by_owner:
                    by_owner[owner[0]] = dict(self.at_hand(owner[0]))
                known = by_owner[owner[0]]
                if key in known or _fits_among(known, len(data)):
                    known[key] = data
        self._recent.update(by_owner)

    def at_hand(self, prefix: str) -> Mapping[str, bytes]:
        """What this process remembers of one run. It fits in a message."""
        return self._recent.get(prefix, {})

    async def put(self, key: str, data: bytes) -> None:
        if (held := _holder_of(key, len(data))) is not None:
            held[key] = data
        else:
            await self.store.put(key, data)
            self._forget(key)

    async def upload(self, key: str, source: Path) -> None:
        if (held := _holder_of(key, source.stat().st_size)) is not None:
            held[key] = source.read_bytes()
        else:
            await self.store.upload(key, source)
            self._forget(key)

    async def get(self, key: str) -> bytes:
        if (data := await self._find(key)) is None:
            data = await self.store.get(key)
            self.remember({key: data})
        return data

    async def get_part(self, key: str, start: int, length: int) -> bytes:
        if start + length > MOST_BYTES or (data := await self._find(key)) is None:
            return await self.store.get_part(key, start, length)
        return data[start : start + length]

    async def download(self, key: str, target: Path) -> None:
        if (data := await self._find(key)) is None:
            await self.store.download(key, target)
        else:
            target.write_bytes(data)

    async def scan(self, prefix: str) -> AsyncIterator[BlobInfo]:
        inline = self._scan_inline(checked(prefix))
        upcoming = await anext(inline, None)
        async for blob in self.store.scan(prefix):
            while upcoming and upcoming.key <= blob.key:
                if upcoming.key != blob.key:
                    yield upcoming
                upcoming = await anext(inline, None)
            yield blob
        while upcoming:
            yield upcoming
            upcoming = await anext(inline, None)

    async def delete(self, key: str) -> None:
        await self.store.delete(key)
        await self._documents.delete(INLINE_BLOBS, [key])
        self._forget(key)

    async def delete_prefix(self, prefix: str) -> None:
        await self.store.delete_prefix(prefix)
        await self._documents.delete_prefix(INLINE_BLOBS, prefix)
        self._forget(prefix)

    async def ping(self) -> None:
        await self.store.ping()

    async def _find(self, key: str) -> bytes | None:
        if (owner := _OWNER.match(key)) is None:
            return None
        if (held := _HELD.get()) and key in held.blobs:
            return held.blobs[key]
        data = self.at_hand(owner[0]).get(key)
        if data is None and _OF_A_RUN.match(key):
            for record in await self._documents.get(INLINE_BLOBS, [checked(key)]):
                data = _Kept.model_validate_json(record.body).content.data
                self.remember({key: data})
        return data

    async def _scan_inline(self, prefix: str) -> AsyncIterator[BlobInfo]:
        selection = Selection(prefix)
        while records := await self._documents.scan(INLINE_BLOBS, selection, _LISTED_AT_ONCE):
            for record in records:
                kept = _Kept.model_validate_json(record.body)
                yield BlobInfo(record.key, len(kept.content.data), kept.written_at)
            selection = Selection(prefix, after=records[-1].key)

    def _forget(self, prefix: str) -> None:
        owner = _OWNER.match(prefix)
        for each in [owner[0]] if owner else [k for k in self._recent if k.startswith(prefix)]:
            self._recent.pop(each, None)


@contextmanager
def holding(prefix: str) -> Iterator[dict[str, bytes]]:
    """Small blobs that this task writes under the prefix go into the dict, and no further.

    It can read them back. Whoever holds them must see that they are kept.
    """
    held = _Held(prefix, {})
    token = _HELD.set(held)
    try:
        yield held.blobs
    finally:
        _HELD.reset(token)


def _holder_of(key: str, size: int) -> dict[str, bytes] | None:
    held = _HELD.get()
    is_held = held and checked(key).startswith(held.prefix) and _fits_among(held.blobs, size)
    return held.blobs if held and is_held else None


def _fits_among(blobs: Mapping[str, bytes], size: int) -> bool:
    if size > MOST_BYTES or len(blobs) >= _MOST_TOGETHER:
        return False
    return _size_of(blobs) + size <= MOST_BYTES_TOGETHER


def _size_of(blobs: Mapping[str, bytes]) -> int:
    return sum(map(len, blobs)) + sum(map(len, blobs.values()))

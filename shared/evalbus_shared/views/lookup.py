"""Reads a report's lookup, so that a filter or an order needs none of the samples themselves.

Its parts are `sizes` of the samples' lines, sets of slots such as `wrong FIGURE`, each label's
`cause` codes, and the orders by each key. `lookup_writing` says what a slot is.
"""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby
from operator import attrgetter
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from evalbus_shared.domain.report import LookupParts, Report, SampleIndex
from evalbus_shared.domain.sample_lines import StoredSample
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.views.lookup_writing import Facts, Integers, LookupWriter, order_part

Mask = NDArray[np.bool_]

_FIRST_BLOCK = 2**12  # slots of an order. Each further block is four times as long.
_SLOT_BYTES = 4

# A report's blobs never change.
_read_parts = LRUCache[tuple[str, int, int], bytes](2**25, lambda part: len(part) + 500)
_made = LRUCache[str, tuple[LookupParts, bytes]](2**28, lambda made: len(made[1]) + 2**22)


@dataclass(frozen=True)
class Lookup:
    """A mask has a row for each sample, and a column for each model and repeat."""

    blobs: Blobs
    source: str | bytes  # its key, or all of it
    parts: LookupParts
    shape: tuple[int, int]

    @classmethod
    async def open(
        cls, blobs: Blobs, key: str, index: SampleIndex, report: Report, samples: int
    ) -> Self:
        """For a report that was stored without one, it is made from the samples."""
        shape = samples, len(report.models) * report.repeats
        if index.lookup:
            return cls(blobs, index.lookup, index.parts, shape)
        if (made := _made.get(key)) is None:
            made = await _make(blobs, index, report)
            with suppress(ValueError):  # It is larger than the whole cache.
                _made[key] = made
        return cls(blobs, made[1], made[0], shape)

    async def sizes(self) -> NDArray[Any]:
        return _numbers(await self._read("sizes"), self.shape[0])

    async def members(self, name: str) -> Mask:
        """Of a set. One that was not written is empty."""
        if name not in self.parts:
            return np.zeros(self.shape, bool)
        bits = np.frombuffer(zlib.decompress(await self._read(name)), np.uint8)
        return np.unpackbits(bits, count=self._slots).view(bool).reshape(self.shape)

    async def members_by(self, kind: str, label: str | None) -> Mask:
        """Of that scorer's set, or of any scorer's."""
        found = np.zeros(self.shape, bool)
        for each in self._labels(kind, label):
            found |= await self.members(f"{kind} {each}")
        return found

    async def with_cause(self, cause: str, label: str | None) -> Mask:
        """As given by that scorer, or by any."""
        found = np.zeros(self.shape, bool)
        for each in self._labels("cause", label):
            causes = json.loads(await self._read(f"causes {each}"))
            if cause in causes:
                codes = _numbers(await self._read(f"cause {each}"), self._slots)
                found |= codes.reshape(self.shape) == causes.index(cause) + 1
        return found

    async def in_order(self, sort: str, among: Mask, span: int = 1) -> AsyncIterator[Integers]:
        """Those slots, a block at a time. The ones with no such value come last.

        Each goes by the mean of the `span` slots that start with it.
        """
        name, left = order_part(sort, span), among.ravel().copy()
        start, length = 0, _FIRST_BLOCK * _SLOT_BYTES
        while left.any() and (block := await self._read(name, start, length)):
            slots = np.frombuffer(block, "<u4")
            slots = slots[left[slots]]
            left[slots] = False
            yield slots.astype(np.int64)
            start, length = start + length, 4 * length
        yield np.flatnonzero(left)

    @property
    def _slots(self) -> int:
        return self.shape[0] * self.shape[1]

    def _labels(self, kind: str, only: str | None) -> list[str]:
        names = (name.partition(" ") for name in self.parts)
        return [label for of, _, label in names if of == kind and only in (None, label)]

    async def _read(self, name: str, skipped: int = 0, most: int | None = None) -> bytes:
        start, size = self.parts.get(name, (0, 0))
        start, length = start + skipped, min(size - skipped, most or size)
        if length <= 0:
            return b""
        if isinstance(self.source, bytes):
            return self.source[start : start + length]
        if (part := _read_parts.get((self.source, start, length))) is None:
            part = await self.blobs.get_part(self.source, start, length)
            with suppress(ValueError):  # It is larger than the whole cache.
                _read_parts[self.source, start, length] = part
        return part


def _numbers(data: bytes, count: int) -> NDArray[Any]:
    return np.frombuffer(data, f"<u{len(data) // count if count else 1}")


async def _make(blobs: Blobs, index: SampleIndex, report: Report) -> tuple[LookupParts, bytes]:
    def add(page: bytes) -> None:
        lines = page.split(b"\n")[:-1]
        sizes = iter(len(line) + 1 for line in lines)
        for task, own in groupby(map(StoredSample.decode, lines), attrgetter("task")):
            facts, samples = Facts(report.models, report.repeats), list(own)
            facts.add(samples, [next(sizes) for _ in samples])
            writer.add(task, facts)

    with TemporaryFile() as scratch, BytesIO() as file:
        writer = LookupWriter(scratch)
        for key in index.pages:
            await asyncio.to_thread(add, await blobs.get(key))
        return await asyncio.to_thread(writer.write, report, file), file.getvalue()

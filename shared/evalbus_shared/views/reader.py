"""Reads what a report step wrote: the report, and its samples."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from cachetools import LRUCache
from pydantic import Field

from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import InvalidInputError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Report, ReportFiles, SampleIndex
from evalbus_shared.domain.sample_lines import (
    SampleFilter,
    SampleLine,
    SampleResult,
    StoredLine,
    StoredSample,
)
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.store import storage
from evalbus_shared.views.sample_texts import page_of
from evalbus_shared.views.selection import Found, Selection, needs_the_report, unpack

# A page of long answers ends early, so that no reply grows without bound.
_MOST_PAGE_BYTES = 8 * 2**20
_BATCH_BYTES = 2**18
_CURSOR = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,6}))?")

_CACHED_PAGES = 16

# An index never changes, and that of a large run takes longer to read than a page does.
_indexes = LRUCache[str, SampleIndex](8)


class SamplePage(Page[SampleResult]):
    total: int | None = Field(description="Null while a search has not read all the samples.")


@dataclass(frozen=True)
class Results:
    blobs: Blobs
    files: ReportFiles

    @classmethod
    async def open(cls, blobs: Blobs, report_key: str) -> Self:
        return cls(blobs, await storage.read(blobs, report_key, ReportFiles))

    async def report(self) -> Report:
        return await storage.read(self.blobs, self.files.report, Report)

    async def finder(self) -> "SampleFinder":
        return SampleFinder(self.blobs, await self._index())

    async def _index(self) -> SampleIndex:
        key = self.files.samples
        if (index := _indexes.get(key)) is None:
            index = _indexes[key] = await storage.read(self.blobs, key, SampleIndex)
        return index

    async def select(self, wanted: SampleFilter) -> Selection:
        index = await self._index()
        report = await self.report() if needs_the_report(wanted) else None
        return await Selection.of(self.blobs, self.files.samples, index, wanted, report)

    async def samples(
        self, wanted: SampleFilter, cursor: str | None, limit: int, sort_model: str | None = None
    ) -> SamplePage:
        """Samples with every model's answers, of which at least one fits the filter."""
        first, selection = _read_cursor(cursor)[0], await self.select(wanted)
        page = SamplePage(items=[], total=selection.count())
        size = 0
        async with aclosing(selection.samples(first, limit + 1, sort_model)) as reading:
            async for found in reading:
                is_full = found.sample and len(page.items) >= limit
                if is_full or (page.items and size > _MOST_PAGE_BYTES):
                    page.next = str(found.rank)
                    return page
                page.items += [_shown(found.sample)] if found.sample else []
                size += found.size
        if not first:
            page.total = len(page.items)
        return page

    async def lines(self, wanted: SampleFilter, cursor: str | None, limit: int) -> Page[SampleLine]:
        """One item for each answer that fits the filter."""
        first, lines_seen = _read_cursor(cursor)
        items: list[SampleLine] = []
        size = 0
        async with aclosing((await self.select(wanted)).lines(first, limit + 1)) as reading:
            async for found in reading:
                if wanted.search and not found.sample:
                    size += found.size  # So the first hits do not wait for the rest.
                    if items and size > _MOST_PAGE_BYTES:
                        return Page[SampleLine](items=items, next=str(found.rank))
                for place, line in enumerate(_lines_of(found)):
                    if found.rank == first and place < lines_seen:
                        continue
                    if len(items) >= limit or (items and size > _MOST_PAGE_BYTES):
                        return Page[SampleLine](items=items, next=f"{found.rank}-{place}")
                    items.append(line.shown())
                    size += found.size
        return Page[SampleLine](items=items)

    async def all_lines(self, wanted: SampleFilter) -> AsyncIterator[SampleLine]:
        """Every line that fits, with one stored page in memory at a time."""
        async for batch in self.line_batches(wanted):
            for line in batch:
                yield line.shown()

    async def line_batches(self, wanted: SampleFilter) -> AsyncIterator[list[StoredLine]]:
        """The same lines in lists of bounded size. The last list may be empty."""
        batch: list[StoredLine] = []
        size = 0
        async with aclosing((await self.select(wanted)).lines()) as reading:
            async for found in reading:
                batch += _lines_of(found)
                size += found.size * max(1, len(found.answers))
                if batch and size > _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        yield batch


class SampleFinder:
    """Reads a report's samples by their task and position, with a few pages in memory."""

    def __init__(self, blobs: Blobs, index: SampleIndex) -> None:
        self._blobs = blobs
        self._index = index
        self._numbers: dict[str, range] = {}
        self._pages = LRUCache[int, list[bytes]](_CACHED_PAGES)

    async def find(self, task: str, position: int) -> SampleResult:
        """A sample that was never asked is not stored, so the one wanted may come earlier."""
        numbers = self._numbers_of(task) if task in self._index.tasks else range(0)
        low, high = 0, min(position, len(numbers) - 1)
        guess = high
        while low <= high:
            sample = await self._at(numbers[guess])
            if sample.position == position:
                return sample
            low, high = (guess + 1, high) if sample.position < position else (low, guess - 1)
            guess = (low + high) // 2
        raise NotFoundError(say("request.no_sample", task=task, position=position))

    def _numbers_of(self, task: str) -> range:
        if task not in self._numbers:
            members = unpack(self._index.tasks[task])
            end = members.bit_length()
            self._numbers[task] = range(end - members.bit_count(), end)
        return self._numbers[task]

    async def _at(self, number: int) -> SampleResult:
        page = page_of(self._index, number)
        if (texts := self._pages.get(page)) is None:
            texts = (await self._blobs.get(self._index.pages[page])).split(b"\n")
            self._pages[page] = texts
        return SampleResult.model_validate_json(texts[number - self._index.starts[page]])


def _read_cursor(cursor: str | None) -> tuple[int, int]:
    """The rank to read from, and how many of its lines the last page had."""
    found = _CURSOR.fullmatch(cursor or "0")
    if found is None:
        raise InvalidInputError(say("progress.bad_cursor"), "cursor")
    return int(found[1]), int(found[2] or 0)


def _shown(sample: StoredSample) -> SampleResult:
    return SampleResult.model_validate_json(sample.encode())


def _lines_of(found: Found) -> list[StoredLine]:
    return [StoredLine(found.sample, answer) for answer in found.answers] if found.sample else []

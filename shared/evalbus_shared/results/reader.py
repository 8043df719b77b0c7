"""Reads what a report step wrote: the report, and its samples."""

import re
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Self

from cachetools import LRUCache

from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.report import Report, ReportFiles, SampleIndex
from evalbus_shared.contracts.sample_lines import (
    Question,
    SampleFilter,
    SampleLine,
    SampleResult,
    ScoredAnswer,
)
from evalbus_shared.errors import InvalidInputError, NotFoundError
from evalbus_shared.messages import say
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results.marking import Marker
from evalbus_shared.specs.base import suggest
from evalbus_shared.store import storage

# A page of long answers ends early, so that no reply grows without bound.
_MOST_PAGE_BYTES = 8 * 2**20
_BATCH_BYTES = 2**18
_CURSOR = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,6}))?")

_CACHED_PAGES = 16
_scanned = LRUCache[tuple[str, str], int](16)  # so that turning a page does not read them all again


class SamplePage(Page[SampleResult]):
    total: int


@dataclass
class _Choice:
    """The samples that fit a filter, as bits."""

    index: SampleIndex
    samples: int
    marker: Marker | None = None

    def parse(self, text: bytes) -> SampleResult:
        sample = SampleResult.model_validate_json(text)
        if self.marker:
            self.marker.mark(sample)
        return sample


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
        return SampleFinder(
            self.blobs, await storage.read(self.blobs, self.files.samples, SampleIndex)
        )

    async def samples(self, wanted: SampleFilter, cursor: str | None, limit: int) -> SamplePage:
        """Samples with every model's answers. `wanted.model` says whose must be wrong or failed."""
        choice = await self._choose(wanted)
        page = SamplePage(items=[], total=choice.samples.bit_count())
        size = 0
        async for number, text in self._read(choice, _read_cursor(cursor)[0]):
            if len(page.items) >= limit or size > _MOST_PAGE_BYTES:
                page.next = str(number)
                break
            page.items.append(choice.parse(text))
            size += len(text)
        return page

    async def lines(self, wanted: SampleFilter, cursor: str | None, limit: int) -> Page[SampleLine]:
        """One item for each answer that fits the filter."""
        choice = await self._choose(wanted)
        first, lines_seen = _read_cursor(cursor)
        items: list[SampleLine] = []
        size = 0
        async for number, text in self._read(choice, first):
            for place, line in enumerate(_lines_of(choice.parse(text), wanted)):
                if number == first and place < lines_seen:
                    continue
                if len(items) >= limit or size > _MOST_PAGE_BYTES:
                    return Page[SampleLine](items=items, next=f"{number}-{place}")
                items.append(line)
                size += len(text)
        return Page[SampleLine](items=items)

    async def all_lines(self, wanted: SampleFilter) -> AsyncIterator[SampleLine]:
        """Every line that fits, in dataset order, with one stored page in memory at a time."""
        async for batch in self.line_batches(wanted):
            for line in batch:
                yield line

    async def line_batches(self, wanted: SampleFilter) -> AsyncIterator[list[SampleLine]]:
        """The same lines in lists of bounded size. The last list may be empty."""
        choice = await self._choose(wanted)
        batch: list[SampleLine] = []
        size = 0
        async for _, text in self._read(choice, 0):
            for line in _lines_of(choice.parse(text), wanted):
                batch.append(line)
                size += len(text)
                if size > _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        yield batch

    async def _choose(self, wanted: SampleFilter) -> _Choice:
        index = await storage.read(self.blobs, self.files.samples, SampleIndex)
        if wanted.figure is None:
            return _Choice(index, _indexed(index, wanted))
        marker = Marker.of(await self.report(), wanted)
        unmarked = wanted if wanted.only == "failed" else wanted.model_copy(update={"only": None})
        with_the_figure = reduce(or_, (_unpack(index.tasks[task]) for task in marker.tasks))
        choice = _Choice(index, _indexed(index, unmarked) & with_the_figure, marker)
        if wanted.only != unmarked.only:
            choice.samples = await self._scan(choice, wanted)
        return choice

    async def _scan(self, choice: _Choice, wanted: SampleFilter) -> int:
        """The index has marks by the lead figure alone, so for any other the pages are read."""
        key = self.files.samples, wanted.model_dump_json(include=set(SampleFilter.model_fields))
        if key in _scanned:
            return _scanned[key]
        bits = bytearray(choice.samples.bit_length() // 8 + 1)
        async for number, text in self._read(choice, 0):
            sample = choice.parse(text)
            is_wrong = any(_fits(answer, wanted) for answer in sample.answers)
            if is_wrong if wanted.only == "wrong" else sample.disagreeing:
                bits[number // 8] |= 1 << number % 8
        _scanned[key] = int.from_bytes(bits, "little")
        return _scanned[key]

    async def _read(self, choice: _Choice, first: int) -> AsyncIterator[tuple[int, bytes]]:
        index, held, texts = choice.index, -1, list[bytes]()
        for number in _members(choice.samples, first):
            page = bisect_right(index.starts, number) - 1
            if page != held:
                held, texts = page, (await self.blobs.get(index.pages[page])).split(b"\n")
            yield number, texts[number - index.starts[page]]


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
            members = _unpack(self._index.tasks[task])
            end = members.bit_length()
            self._numbers[task] = range(end - members.bit_count(), end)
        return self._numbers[task]

    async def _at(self, number: int) -> SampleResult:
        page = bisect_right(self._index.starts, number) - 1
        if (texts := self._pages.get(page)) is None:
            texts = (await self._blobs.get(self._index.pages[page])).split(b"\n")
            self._pages[page] = texts
        return SampleResult.model_validate_json(texts[number - self._index.starts[page]])


def pack(bits: int) -> str:
    """A set of samples for the index. Sample 0 is the lowest bit."""
    return b64encode(zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1, "little"))).decode()


def _unpack(packed: str) -> int:
    return int.from_bytes(zlib.decompress(b64decode(packed)), "little")


def _indexed(index: SampleIndex, wanted: SampleFilter) -> int:
    by_model = {"wrong": index.wrong, "failed": index.failed}
    chosen = _set_of(by_model.get(wanted.only or "", index.answered), wanted.model, "model")
    if wanted.only == "disagreeing":
        chosen &= _unpack(index.disagreeing)
    if wanted.task is not None:
        chosen &= _set_of(index.tasks, wanted.task, "task")
    if wanted.category is not None:
        chosen &= _set_of(index.categories, wanted.category, "category")
    return chosen


def _set_of(sets: dict[str, str], name: str | None, field: str) -> int:
    """The set with this name, or with no name the union of all."""
    if name is None:
        return reduce(or_, map(_unpack, sets.values()), 0)
    if name not in sets:
        raise InvalidInputError(say(f"report.no_{field}", hint=suggest(name, sets)), field)
    return _unpack(sets[name])


def _members(chosen: int, first: int) -> Iterator[int]:
    lowest_first = f"{chosen >> first:b}"[::-1]
    return (first + found.start() for found in re.finditer("1", lowest_first))


def _read_cursor(cursor: str | None) -> tuple[int, int]:
    """A sample's number, and how many of its lines the last page had."""
    found = _CURSOR.fullmatch(cursor or "0")
    if found is None:
        raise InvalidInputError(say("progress.bad_cursor"), "cursor")
    return int(found[1]), int(found[2] or 0)


def _lines_of(sample: SampleResult, wanted: SampleFilter) -> Iterator[SampleLine]:
    question = {name: getattr(sample, name) for name in Question.model_fields}
    for answer in sample.answers:
        if _fits(answer, wanted):
            matches = [
                match
                for match in sample.matches
                if match.repeat == answer.repeat and answer.model in (match.a, match.b)
            ]
            if not answer.tool_calls:  # Then it is stored only once.
                answer.text = answer.answer
            fields = question | vars(answer) | {"row": answer.row or sample.row}
            yield SampleLine(**fields, matches=matches)


def _fits(answer: ScoredAnswer, wanted: SampleFilter) -> bool:
    if wanted.model not in (None, answer.model):
        return False
    if wanted.only == "wrong":
        return answer.wrong
    return answer.failed or wanted.only != "failed"

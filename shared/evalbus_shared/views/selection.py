"""The samples of a report that fit a filter, in its order.

The index and the lookup tell which they are. Only a search has to read the others.
"""

import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, reduce
from operator import or_
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.marking import Marker
from evalbus_shared.domain.messages import say, worded
from evalbus_shared.domain.report import Report, SampleIndex
from evalbus_shared.domain.sample_lines import (
    MOST_CAUSES_LISTED,
    SampleFilter,
    StoredAnswer,
    StoredSample,
)
from evalbus_shared.domain.scores import cause_text
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.views.sample_texts import PagesOnDisk, page_of, texts_at
from evalbus_shared.views.search import Search

with lazy_imports():
    import numpy as np

    from evalbus_shared.views.lookup import Lookup

if TYPE_CHECKING:
    from evalbus_shared.views.lookup import Mask
    from evalbus_shared.views.lookup_writing import Integers

_NEARLY = 0.9  # how alike a slip is to the cause that was meant
_MOST_BYTES_AT_ONCE = 2**23


class Found(NamedTuple):
    """One sample that was read. `rank` is where to start in order to read it again."""

    rank: int
    size: int
    sample: StoredSample | None  # None if it does not fit
    answers: list[StoredAnswer]  # those that fit


@dataclass(frozen=True)
class _Narrowed:
    """`slots` are those of the answers that fit all of the filter but its search."""

    lookup: "Lookup"
    slots: "Mask"
    models: list[str]

    @property
    def repeats(self) -> int:
        return self.lookup.shape[1] // len(self.models)

    def place_of(self, answer: StoredAnswer) -> int:
        """Among its sample's slots."""
        return self.models.index(answer.model) * self.repeats + answer.repeat

    def span_of(self, model: str | None) -> tuple[int, int]:
        """Where its slots start among a sample's, and how many they are. None is every model."""
        if model is None:
            return 0, self.lookup.shape[1]
        return self.models.index(model) * self.repeats, self.repeats

    def of_model(self, model: str) -> "Mask":
        places = np.arange(self.lookup.shape[1])
        is_its: Mask = places // self.repeats == self.models.index(model)
        return is_its


@dataclass
class Selection:
    """`members` has a bit for each sample that may fit. Sample 0 is the lowest."""

    blobs: Blobs
    index: SampleIndex
    wanted: SampleFilter
    members: int
    marker: Marker | None = None
    narrowed: _Narrowed | None = None

    @classmethod
    async def of(
        cls, blobs: Blobs, key: str, index: SampleIndex, wanted: SampleFilter, report: Report | None
    ) -> "Selection":
        """It needs the `report` if the filter `needs_the_report`. `key` is the index's."""
        if report is None:
            return cls(blobs, index, wanted, _indexed(index, wanted))
        _check(wanted, report, index)
        if wanted.figure and wanted.only != "mislabelled":
            # The index has marks by the lead figure alone.
            marker = Marker.of(report, wanted)
            only = "failed" if wanted.only == "failed" else None
            members = _indexed(index, wanted.model_copy(update={"only": only}))
            members &= reduce(or_, (unpack(index.tasks[task]) for task in marker.tasks))
            selection = cls(blobs, index, wanted, members, marker)
        else:
            selection = cls(blobs, index, wanted, _indexed(index, wanted))
        is_by_figure = wanted.figure and wanted.only not in (None, "failed")
        if wanted.sort or wanted.cause or is_by_figure or wanted.only == "split":
            samples = _set_of(index.tasks, None, "task").bit_length()
            await selection._narrow(await Lookup.open(blobs, key, index, report, samples), report)
        return selection

    def count(self) -> int | None:
        """Of the samples that fit. None if a search would have to read them all for it."""
        return None if self.wanted.search else self.members.bit_count()

    def lines(self, first: int = 0, expected: int = 0) -> AsyncGenerator[Found, None]:
        """From that rank on. A sort parts a sample's answers.

        `expected` is how many the caller will read, if it reads only a few.
        """
        return self._sorted_lines(first, expected) if self.wanted.sort else self._unsorted(first)

    def samples(
        self, first: int, expected: int, sort_model: str | None = None
    ) -> AsyncGenerator[Found, None]:
        """A sort goes by the mean of `sort_model`, or else of the filter's model, or of all."""
        if sort_model is not None:
            _set_of(self.index.answered, sort_model, "model", "sort_model")
            if not self.wanted.sort:
                raise InvalidInputError(say("samples.model_without_sort"), "sort_model")
        if not self.wanted.sort:
            return self._unsorted(first)
        return self._sorted_samples(first, expected, sort_model or self.wanted.model)

    async def texts(self, first: int = 0) -> AsyncGenerator[tuple[int, bytes], None]:
        """Each member's number and its JSON, with one stored page in memory at a time."""
        index, number = self.index, first
        while later := self.members >> number:
            page = page_of(index, number + (later & -later).bit_length() - 1)
            texts = (await self.blobs.get(index.pages[page])).split(b"\n")[:-1]
            start = index.starts[page]
            own = (self.members >> start) & ((1 << len(texts)) - 1)
            for found in re.finditer("1", f"{own:b}"[::-1]):
                if start + found.start() >= first:
                    yield start + found.start(), texts[found.start()]
            number = start + len(texts)

    async def _narrow(self, lookup: "Lookup", report: Report) -> None:
        wanted, label = self.wanted, self.wanted.figure and label_of(self.wanted.figure)
        narrowed = _Narrowed(lookup, await lookup.members("answered"), report.models)
        slots, is_member = narrowed.slots, _as_mask(self.members, lookup.shape[0])
        slots &= is_member[:, None]
        if wanted.model is not None:
            slots &= narrowed.of_model(wanted.model)
        if wanted.cause:
            slots &= await lookup.with_cause(wanted.cause, label)
        if wanted.only in ("mislabelled", "split"):
            slots &= await lookup.members_by(wanted.only, label)
        elif wanted.only == "disagreeing" and wanted.figure:
            slots &= _of_any(await lookup.members(f"disagreeing {wanted.figure}"))[:, None]
        elif wanted.only == "wrong" and wanted.figure:
            slots &= await lookup.members(f"wrong {wanted.figure}")
        elif wanted.only in ("wrong", "failed"):
            slots &= await lookup.members(wanted.only)
        self.members, self.narrowed = _as_bits(_of_any(slots)), narrowed

    async def _unsorted(self, first: int) -> AsyncGenerator[Found, None]:
        async for number, text in self.texts(first):
            yield self._examine(number, number, text)

    async def _sorted_lines(self, first: int, expected: int) -> AsyncGenerator[Found, None]:
        narrowed = self.narrowed
        assert narrowed and self.wanted.sort
        order = narrowed.lookup.in_order(self.wanted.sort, narrowed.slots)
        async with aclosing(self._read(order, first, expected)) as reading:
            async for found, place in reading:
                answers = [each for each in found.answers if narrowed.place_of(each) == place]
                yield found._replace(answers=answers) if answers else _unfit(found)

    async def _sorted_samples(
        self, first: int, expected: int, model: str | None
    ) -> AsyncGenerator[Found, None]:
        narrowed = self.narrowed
        assert narrowed and self.wanted.sort
        start, span = narrowed.span_of(model)
        starts = np.zeros(narrowed.lookup.shape, bool)
        starts[:, start] = _of_any(narrowed.slots)
        order = narrowed.lookup.in_order(self.wanted.sort, starts, span)
        async with aclosing(self._read(order, first, expected)) as reading:
            async for found, _ in reading:
                yield found

    async def _read(
        self, order: AsyncIterator["Integers"], first: int, expected: int
    ) -> AsyncGenerator[tuple[Found, int], None]:
        """The sample of each slot from that rank on, and the slot's place in it.

        The expected ones are fetched together. Whoever reads on will need whole pages.
        """
        assert self.narrowed
        lookup, width, end = self.narrowed.lookup, self.narrowed.lookup.shape[1], 0
        with ExitStack() as stack:
            pages: PagesOnDisk | None = None
            async for block in order:
                start, end = end, end + len(block)
                skipped = max(0, first - start)
                near = block[skipped : max(0, first + expected - start)] // width
                texts = await self._together(lookup, near)
                for rank, slot in enumerate(block[skipped:], start + skipped):
                    number, place = divmod(int(slot), width)
                    if (text := texts.get(number)) is None:
                        pages = pages or PagesOnDisk(
                            self.blobs, self.index, stack.enter_context(TemporaryFile())
                        )
                        text = await pages.text_of(number)
                    yield self._examine(rank, number, text), place

    async def _together(self, lookup: "Lookup", numbers: "Integers") -> dict[int, bytes]:
        if not len(numbers):
            return {}
        fit = (await lookup.sizes())[numbers].cumsum() <= _MOST_BYTES_AT_ONCE
        return await texts_at(self.blobs, self.index, lookup, numbers[fit].tolist())

    def _examine(self, rank: int, number: int, text: bytes) -> Found:
        search = self._search
        if search is None or search.may_find(text):
            sample = StoredSample.decode(text)
            if self.marker:
                self.marker.mark(sample)
            if narrowed := self.narrowed:
                answers = [
                    a for a in sample.answers if narrowed.slots[number, narrowed.place_of(a)]
                ]
            else:
                answers = [answer for answer in sample.answers if _fits(answer, self.wanted)]
            if search and not search.finds(sample):
                answers = [answer for answer in answers if search.finds_answer(answer)]
            if answers:
                return Found(rank, len(text), sample, answers)
        return Found(rank, len(text), None, [])

    @cached_property
    def _search(self) -> Search | None:
        return Search(self.wanted.search) if self.wanted.search else None


def _unfit(found: Found) -> Found:
    return Found(found.rank, found.size, None, [])


def _of_any(slots: "Mask") -> "Mask":
    """By sample. numpy's `any` along short rows takes many times as long."""
    found: Mask = reduce(or_, slots.T)
    return found


def _as_mask(bits: int, samples: int) -> "Mask":
    packed = np.frombuffer(bits.to_bytes(samples // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=samples, bitorder="little").view(bool)


def _as_bits(mask: "Mask") -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def pack(bits: int) -> str:
    """A set of samples for the index. Sample 0 is the lowest bit."""
    return b64encode(zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1, "little"))).decode()


def unpack(packed: str) -> int:
    return int.from_bytes(zlib.decompress(b64decode(packed)), "little")


def _check(wanted: SampleFilter, report: Report, index: SampleIndex) -> None:
    if wanted.cause:
        _check_cause(wanted.cause, report)
    if wanted.sort:
        _check_sort(wanted.sort.removeprefix("-"), report)
    if wanted.only == "mislabelled":
        _check_labelled(wanted, report, index)
    if wanted.only == "split":
        _check_panel(wanted.figure, report)


def _check_panel(figure: str | None, report: Report) -> None:
    """Any figure of a panel names that panel."""
    labels = {panel.label for task in report.tasks for panel in task.panels}
    if not labels:
        raise InvalidInputError(say("samples.no_panel"), "only")
    known = [name for name in report.figure_names() if label_of(name) in labels]
    if figure and figure not in known:
        raise InvalidInputError(say("samples.not_a_panels", hint=suggest(figure, known)), "figure")


def _check_sort(name: str, report: Report) -> None:
    known = [*report.figure_names(), "latency", "length"]
    if name not in known:
        raise InvalidInputError(say("samples.no_sort", hint=suggest(name, known)), "sort")
    if name == "latency" and not any(result.usage for result in report.results):
        raise InvalidInputError(say("samples.no_latency"), "sort")


def _check_cause(cause: str, report: Report) -> None:
    """Finding none is an answer, but not for a slip, a cause's first part or its Chinese."""
    lists = [counts for result in report.results for counts in result.causes.values()]
    if any(cause in counts or len(counts) >= MOST_CAUSES_LISTED for counts in lists):
        return
    spellings = {
        spelling.casefold(): known
        for counts in lists
        for known in reversed(counts)
        for spelling in (known, known.partition(":")[0], worded(cause_text(known), "zh"))
    }
    if near := get_close_matches(cause.casefold(), spellings, 1, _NEARLY):
        raise InvalidInputError(say("samples.no_cause", nearest=spellings[near[0]]), "cause")


def _check_labelled(wanted: SampleFilter, report: Report, index: SampleIndex) -> None:
    """Any figure of a scorer names that scorer."""
    labels = dict.fromkeys(each.label for task in report.tasks for each in task.calibrations)
    if not (labels and index.mislabelled):
        raise InvalidInputError(say("against.nothing_labelled"), "only")
    names = (name for task in report.tasks for name in (*task.figures, *task.calibration_figures))
    known = [name for name in dict.fromkeys(names) if label_of(name) in labels]
    if wanted.figure and wanted.figure not in known:
        problem = say("report.no_figure", hint=suggest(wanted.figure, known))
        raise InvalidInputError(problem, "figure")


def needs_the_report(wanted: SampleFilter) -> bool:
    is_by_scorer = wanted.only in ("mislabelled", "split")
    return bool(wanted.figure or wanted.cause or wanted.sort or is_by_scorer)


def _indexed(index: SampleIndex, wanted: SampleFilter) -> int:
    by_model = {"wrong": index.wrong, "failed": index.failed, "mislabelled": index.mislabelled}
    chosen = _set_of(by_model.get(wanted.only or "", index.answered), wanted.model, "model")
    if wanted.only == "disagreeing":
        chosen &= unpack(index.disagreeing)
    if wanted.task is not None:
        chosen &= _set_of(index.tasks, wanted.task, "task")
    if wanted.category is not None:
        chosen &= _set_of(index.categories, wanted.category, "category")
    return chosen


def _set_of(sets: dict[str, str], name: str | None, kind: str, field: str = "") -> int:
    """The set with this name, or with no name the union of all."""
    if name is None:
        return reduce(or_, map(unpack, sets.values()), 0)
    if name not in sets:
        raise InvalidInputError(say(f"report.no_{kind}", hint=suggest(name, sets)), field or kind)
    return unpack(sets[name])


def _fits(answer: StoredAnswer, wanted: SampleFilter) -> bool:
    """For a filter that needs no lookup. The index has chosen its sample."""
    if wanted.model not in (None, answer.model):
        return False
    if wanted.only == "mislabelled":
        return answer.is_mislabelled()
    if wanted.only == "wrong":
        return answer.wrong
    return answer.failed or wanted.only != "failed"

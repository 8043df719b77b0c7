"""Fetches the stored lines of samples, by their numbers."""

import asyncio
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import IO, TYPE_CHECKING, NamedTuple

from evalbus_shared.domain.report import SampleIndex
from evalbus_shared.platform.ports.blobs import Blobs

if TYPE_CHECKING:
    from evalbus_shared.views.lookup import Lookup

_MOST_BYTES_BETWEEN = 2**16


class _Place(NamedTuple):
    """Where a sample's line is in its page, with its line break."""

    number: int
    page: int
    start: int
    end: int


def page_of(index: SampleIndex, number: int) -> int:
    return bisect_right(index.starts, number) - 1


async def texts_at(
    blobs: Blobs, index: SampleIndex, lookup: "Lookup", numbers: Sequence[int]
) -> dict[int, bytes]:
    """A few samples from anywhere. Those that lie close together take one request."""
    sizes = await lookup.sizes()
    stretches: list[list[_Place]] = []
    for number in sorted(set(numbers)):
        page = page_of(index, number)
        start = int(sizes[index.starts[page] : number].sum())
        place = _Place(number, page, start, start + int(sizes[number]))
        last = stretches[-1][-1] if stretches else None
        if last and last.page == page and start - last.end <= _MOST_BYTES_BETWEEN:
            stretches[-1].append(place)
        else:
            stretches.append([place])

    async def fetch(places: list[_Place]) -> dict[int, bytes]:
        first, end = places[0].start, places[-1].end
        data = await blobs.get_part(index.pages[places[0].page], first, end - first)
        return {each.number: data[each.start - first : each.end - first - 1] for each in places}

    found = await asyncio.gather(*map(fetch, stretches))
    return {number: text for texts in found for number, text in texts.items()}


class PagesOnDisk:
    """Gives any number of samples in any order, and fetches no page twice."""

    def __init__(self, blobs: Blobs, index: SampleIndex, file: IO[bytes]) -> None:
        self._blobs = blobs
        self._index = index
        self._file = file
        self._offsets: dict[int, Sequence[int]] = {}
        self._end = 0

    async def text_of(self, number: int) -> bytes:
        page = page_of(self._index, number)
        if page not in self._offsets:
            data = await self._blobs.get(self._index.pages[page])
            sizes = (len(text) + 1 for text in data.split(b"\n"))
            self._offsets[page] = array("Q", accumulate(sizes, initial=self._end))
            self._file.seek(self._end)
            self._end += self._file.write(data + b"\n")
        place = number - self._index.starts[page]
        start, end = self._offsets[page][place : place + 2]
        self._file.seek(start)
        return self._file.read(end - start - 1)

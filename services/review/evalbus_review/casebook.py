"""The cases of one run, kept as pages in the blob store so that any number of them is cheap."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

from evalbus_shared.contracts.base import Message, Stored
from evalbus_shared.contracts.chat import Line
from evalbus_shared.errors import NotFoundError
from evalbus_shared.formats import added
from evalbus_shared.specs.judging import ReviewSpec
from evalbus_shared.store.storage import BlobCache


class StoredCase(Message):
    """`id` is the sample's place in the whole run, so a retry never changes it."""

    id: int
    task: str
    position: int
    input: str
    reference: str
    answers: dict[str, str]
    clipped: bool = False
    dialogues: dict[str, list[Line]] = added({}, format=2, description="Up to each answer.")


class CasePage(Stored):
    cases: list[StoredCase]


class PageInfo(Message):
    key: str
    task: str
    first: int
    last: int
    size: int


class Casebook(Stored):
    """`pages` are in the order of their ids, and each holds cases of one task."""

    models: list[str]
    reviews: dict[str, ReviewSpec]
    pages: list[PageInfo]

    def count(self, tasks: Collection[str]) -> int:
        return sum(page.size for page in self.pages if page.task in tasks)


@dataclass(frozen=True)
class Place:
    """Where a case stands in somebody's list."""

    number: int
    previous: int | None
    next: int | None


@dataclass(frozen=True)
class CaseList:
    """The cases of some tasks, such as those of one reviewer."""

    book: Casebook
    tasks: Collection[str]
    cache: BlobCache[CasePage]

    async def starting_at(self, start: int) -> AsyncIterator[tuple[StoredCase, Place]]:
        pages = [page for page in self.book.pages if page.task in self.tasks]
        passed = 0
        for index, page in enumerate(pages):
            if page.last >= start:
                cases = (await self.cache.read(page.key)).cases
                before = pages[index - 1].last if index else None
                after = pages[index + 1].first if index + 1 < len(pages) else None
                ids = [before, *(case.id for case in cases), after]
                for offset, case in enumerate(cases):
                    if case.id >= start:
                        yield case, Place(passed + offset + 1, ids[offset], ids[offset + 2])
            passed += page.size

    async def find(self, case_id: int) -> tuple[StoredCase, Place] | None:
        found = await anext(self.starting_at(case_id), None)
        return found if found and found[0].id == case_id else None

    async def get(self, case_id: int) -> tuple[StoredCase, Place]:
        if found := await self.find(case_id):
            return found
        raise NotFoundError(f"there is no case {case_id} for you in this review")

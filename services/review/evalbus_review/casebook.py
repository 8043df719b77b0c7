"""The cases of one run, kept as pages in the blob store so that any number of them is cheap."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from typing import Any

from pydantic import Field

from evalbus_review.state import Seat
from evalbus_shared.domain.base import Message, Stored
from evalbus_shared.domain.chat import SYSTEM_ROLES
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import AnswerDetails, RowDetails, ShownAnswer, ShownLine
from evalbus_shared.domain.specs.judging import ReviewSpec
from evalbus_shared.platform.store.storage import BlobCache


class StoredCase(Message):
    """`id` is the sample's place in the whole run, so a retry never changes it."""

    id: int
    task: str
    position: int
    input: str
    reference: str
    answers: dict[str, str]
    clipped: bool = False
    dialogues: dict[str, list[ShownLine]] = Field({}, description="Up to each answer.")
    afterwards: dict[str, list[ShownLine]] = {}
    greeting: list[str] = Field([], description="Models whose log has them speak before the user.")
    details: RowDetails = Field(default_factory=RowDetails)
    answer_details: dict[str, AnswerDetails] = {}

    def shown_row(self) -> dict[str, Any]:
        """The fields of a `ShownCase` that name no model."""
        row = self.model_dump(include={"id", "task", "input", "reference", "details", "clipped"})
        return row | {"input_in_dialogues": self._is_input_in_dialogues()}

    def shown_answer(self, model: str, label: str, is_blind: bool) -> ShownAnswer:
        return ShownAnswer(
            label=label,
            text=self.answers[model],
            model=None if is_blind else model,
            dialogue=self._shown_dialogue(model),
            afterwards=self.afterwards.get(model, []),
            details=self.answer_details.get(model, AnswerDetails()),
        )

    def _shown_dialogue(self, model: str) -> list[ShownLine]:
        """A recorded conversation starts with the input, which is shown either apart or in all."""
        lines, asked = self.dialogues.get(model, []), self._asked()
        if self._greets_before_the_input(model):
            return lines
        rest = lines[len(asked) :] if _starts_with(lines, asked) else lines
        return asked + rest if self._is_input_in_dialogues() else rest

    def _is_input_in_dialogues(self) -> bool:
        """Shown apart, it would come before the greeting that it follows."""
        return any(map(self._greets_before_the_input, self.greeting))

    def _greets_before_the_input(self, model: str) -> bool:
        lines = self.dialogues.get(model, []) if model in self.greeting else []
        from_the_user = list(dropwhile(lambda line: line.role != "user", lines))
        return _starts_with(from_the_user, self._asked())

    def _asked(self) -> list[ShownLine]:
        asked = [line for line in self.details.messages if line.role not in SYSTEM_ROLES]
        return asked or [ShownLine(role="user", text=self.input)]


def _starts_with(lines: list[ShownLine], opening: list[ShownLine]) -> bool:
    return _said(lines[: len(opening)]) == _said(opening)


def _said(lines: list[ShownLine]) -> list[tuple[str, str]]:
    return [(line.role, line.text.strip()) for line in lines]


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

    def count_for(self, seat: Seat) -> int:
        return self.count(seat.tasks) - len(seat.inherited)


@dataclass(frozen=True)
class Place:
    """Where a case stands in somebody's list."""

    number: int
    previous: int | None
    next: int | None


@dataclass(frozen=True)
class CaseList:
    """The cases of some tasks, such as those of one reviewer, but for those `left_out`."""

    book: Casebook
    tasks: Collection[str]
    cache: BlobCache[CasePage]
    left_out: frozenset[int] = frozenset()

    async def starting_at(self, start: int) -> AsyncIterator[tuple[StoredCase, Place]]:
        pages = [page for page in self.book.pages if page.task in self.tasks and self._size(page)]
        passed = 0
        for index, page in enumerate(pages):
            if page.last >= start:
                cases = await self._cases(page)
                before = (await self._ends(pages[index - 1]))[1] if index else None
                after = (await self._ends(pages[index + 1]))[0] if page is not pages[-1] else None
                ids = [before, *(case.id for case in cases), after]
                for offset, case in enumerate(cases):
                    if case.id >= start:
                        yield case, Place(passed + offset + 1, ids[offset], ids[offset + 2])
            passed += self._size(page)

    async def find(self, case_id: int) -> tuple[StoredCase, Place] | None:
        found = await anext(self.starting_at(case_id), None)
        return found if found and found[0].id == case_id else None

    async def get(self, case_id: int) -> tuple[StoredCase, Place]:
        if found := await self.find(case_id):
            return found
        raise NotFoundError(say("review.no_case_for_you", case=case_id))

    @cached_property
    def _left_out_in_order(self) -> list[int]:
        return sorted(self.left_out)

    def _size(self, page: PageInfo) -> int:
        left_out = self._left_out_in_order
        return page.size - (bisect_right(left_out, page.last) - bisect_left(left_out, page.first))

    async def _cases(self, page: PageInfo) -> list[StoredCase]:
        cases = (await self.cache.read(page.key)).cases
        return [case for case in cases if case.id not in self.left_out]

    async def _ends(self, page: PageInfo) -> tuple[int, int]:
        if self.left_out.isdisjoint((page.first, page.last)):
            return page.first, page.last
        cases = await self._cases(page)
        return cases[0].id, cases[-1].id

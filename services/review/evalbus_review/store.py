"""Reads what the review service keeps."""

from dataclasses import dataclass, field

from evalbus_review.casebook import Casebook, CaseList, CasePage
from evalbus_review.state import (
    Overruling,
    ReviewState,
    Seat,
    Sheet,
    case_key,
    review_key,
    seat_tag,
)
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import (
    FormerReviewer,
    IsReviewOpen,
    Review,
    ReviewerProgress,
)
from evalbus_shared.domain.runs import GetRun, RunStatus
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.storage import BlobCache


@dataclass
class DoneSheets:
    """`counted` is by case. `dropped` has the seat and case of replaced reviewers' other sheets."""

    counted: dict[int, list[Sheet]] = field(default_factory=dict)
    dropped: set[tuple[int, int]] = field(default_factory=set)
    half_done: list[Sheet] = field(default_factory=list)


@dataclass
class CasesBegun:
    """By one reviewer."""

    done: set[int] = field(default_factory=set)
    half_done: list[int] = field(default_factory=list)


class Store:
    def __init__(self, backends: Backends) -> None:
        self.bus = backends.bus
        self.documents = backends.documents
        self.blobs = backends.blobs
        self.states = Collection(backends.documents, "reviews", ReviewState)
        self.sheets = Collection(backends.documents, "review_sheets", Sheet)
        self.overrulings = Collection(backends.documents, "review_overrulings", Overruling)
        self._books = BlobCache(backends.blobs, Casebook, size=16)
        self._pages = BlobCache(backends.blobs, CasePage, size=32)

    async def state(self, workspace: str, run: str) -> ReviewState:
        if state := await self.states.get(review_key(workspace, run)):
            return state
        found = await ask(self.bus, GetRun(workspace=workspace, run=run))
        if not found.reviewers:
            raise NotFoundError(say("review.none"))
        raise ConflictError(say("review.not_started"))

    async def status(self, state: ReviewState) -> RunStatus:
        return (await ask(self.bus, GetRun(workspace=state.workspace, run=state.run))).status

    async def book(self, state: ReviewState) -> Casebook:
        return await self._books.read(state.casebook)

    def cases(self, book: Casebook, seat: Seat | None = None) -> CaseList:
        if seat is None:
            return CaseList(book, book.reviews, self._pages)
        return CaseList(book, seat.tasks, self._pages, seat.inherited)

    async def done_cases(self, state: ReviewState, seat: Seat) -> set[int]:
        return (await self.cases_begun(state, seat)).done

    async def cases_begun(self, state: ReviewState, seat: Seat) -> CasesBegun:
        begun, own = CasesBegun(), Selection(state.key(), tag=seat_tag(state.key(), seat.number))
        async for sheet in self.sheets.scan(own):
            if state.is_finished(sheet, seat):
                begun.done.add(sheet.case)
            elif sheet.is_half_done:
                begun.half_done.append(sheet.case)
        return begun

    async def done_sheets(self, state: ReviewState, case: int | None = None) -> DoneSheets:
        """Of one case, or of all."""
        prefix = state.key() if case is None else case_key(state.key(), case)
        present = {seat.number for seat in state.seats}
        kept = {each.number: set(each.kept) for seat in state.seats for each in seat.predecessors}
        sheets = DoneSheets()
        async for sheet in self.sheets.scan(Selection(prefix)):
            if sheet.is_half_done:
                sheets.half_done.append(sheet)
            if not sheet.done:
                continue
            if sheet.seat in present or sheet.case in kept.get(sheet.seat, ()):
                sheets.counted.setdefault(sheet.case, []).append(sheet)
            else:
                sheets.dropped.add((sheet.seat, sheet.case))
        return sheets

    async def overrulings_of(self, state: ReviewState) -> dict[int, Overruling]:
        """By case."""
        found = self.overrulings.scan(Selection(prefix=state.key()))
        return {overruling.case: overruling async for overruling in found}

    async def overview(self, workspace: str, run: str, actor: str | None = None) -> Review:
        state = await self.state(workspace, run)
        book = await self.book(state)
        review = Review(
            run=run,
            cases=book.count(book.reviews),
            reviewers=[],
            complete=state.is_complete,
            second_reviews=state.second_reviews,
        )
        for seat in state.seats:
            cases = book.count_for(seat)
            if seat.submitted:
                review.reviewers.append(_progress(seat, cases, done=cases))
                continue
            begun = await self.cases_begun(state, seat)
            done = begun.done
            review.reviewers.append(_progress(seat, cases, len(done), len(begun.half_done)))
            if seat.reviewer == actor and len(done) < cases:
                own = self.cases(book, seat).starting_at(0)
                review.next_case = await anext(c.id async for c, _ in own if c.id not in done)
        return review

    async def is_open(self, request: IsReviewOpen) -> bool:
        state = await self.states.get(review_key(request.workspace, request.run))
        if state is None:
            return False
        overrulings = (await self.overrulings_of(state)).values()
        is_drafted = any(state.second_reviews + 1 in each.rulings for each in overrulings)
        return is_drafted or state.is_unannounced


def _progress(seat: Seat, cases: int, done: int, unfinished: int = 0) -> ReviewerProgress:
    return ReviewerProgress(
        name=seat.reviewer,
        cases=cases,
        done=done,
        unfinished=unfinished,
        submitted=seat.submitted,
        sent_back=len(seat.sent_back),
        replaces=[
            FormerReviewer(
                name=former.reviewer, kept=len(former.kept), unfinished=former.unfinished
            )
            for former in seat.predecessors
        ],
    )

"""Reads what the review service keeps."""

from collections import defaultdict
from collections.abc import Sequence

from evalbus_review.casebook import Casebook, CaseList, CasePage
from evalbus_review.state import Overruling, ReviewState, Seat, Sheet, review_key, seat_tag
from evalbus_shared.contracts.review import ForgetReview, Review, ReviewerProgress
from evalbus_shared.contracts.runs import GetRun, RunStatus
from evalbus_shared.errors import ConflictError, NotFoundError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.documents import Selection
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.store.collection import Collection
from evalbus_shared.store.storage import BlobCache


class Store:
    def __init__(self, backends: Backends) -> None:
        self.bus = backends.bus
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
            raise NotFoundError("this run has no human review")
        raise ConflictError("the review starts once all the answers are in")

    async def require_status(self, state: ReviewState, *allowed: RunStatus) -> None:
        run = await ask(self.bus, GetRun(workspace=state.workspace, run=state.run))
        if run.status not in allowed:
            raise ConflictError(f"the run is {run.status}, and this needs it to be {allowed[0]}")

    async def book(self, state: ReviewState) -> Casebook:
        return await self._books.read(state.casebook)

    def cases(self, book: Casebook, tasks: Sequence[str] | None = None) -> CaseList:
        return CaseList(book, book.reviews if tasks is None else tasks, self._pages)

    async def done_cases(self, state: ReviewState, seat: Seat) -> set[int]:
        own = Selection(prefix=state.key(), tag=seat_tag(state.key(), seat.number))
        return {sheet.case async for sheet in self.sheets.scan(own) if sheet.done}

    async def done_sheets(self, state: ReviewState) -> dict[int, list[Sheet]]:
        """By case. What a replaced reviewer left behind is not among them."""
        seats = state.reviewers
        sheets = defaultdict(list)
        async for sheet in self.sheets.scan(Selection(prefix=state.key())):
            if sheet.done and sheet.seat in seats:
                sheets[sheet.case].append(sheet)
        return sheets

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
            done, cases = await self.done_cases(state, seat), book.count(seat.tasks)
            review.reviewers.append(
                ReviewerProgress(
                    name=seat.reviewer, cases=cases, done=len(done), submitted=seat.submitted
                )
            )
            if seat.reviewer == actor and len(done) < cases:
                own = self.cases(book, seat.tasks).starting_at(0)
                review.next_case = await anext(c.id async for c, _ in own if c.id not in done)
        return review

    async def forget(self, request: ForgetReview) -> None:
        """Its blobs go with the run's own."""
        key = review_key(request.workspace, request.run)
        await self.states.delete(key)
        await self.sheets.delete_prefix(key)
        await self.overrulings.delete_prefix(key)

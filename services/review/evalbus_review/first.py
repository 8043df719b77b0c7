"""The first review: each named reviewer marks their own cases, then submits them all."""

from dataclasses import asdict, dataclass

from evalbus_review import blinding
from evalbus_review.casebook import CaseList, Place, StoredCase
from evalbus_review.outcome import announce
from evalbus_review.paging import read_cursor, take_page
from evalbus_review.rules import check_ratings, is_done
from evalbus_review.state import ReviewState, Seat, Sheet
from evalbus_review.store import Store
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.review import (
    Case,
    GetCase,
    GetReview,
    ListCases,
    MarkCase,
    ReplaceReviewer,
    Review,
    ShownAnswer,
    SubmitReview,
)
from evalbus_shared.contracts.runs import RunStatus, SwapReviewer
from evalbus_shared.errors import ConflictError
from evalbus_shared.runtime.rpc import ask


@dataclass(frozen=True)
class _Desk:
    """The review as one reviewer meets it. Only here do labels and models meet."""

    state: ReviewState
    seat: Seat
    cases: CaseList

    def models_by_label(self, case: StoredCase) -> dict[str, str]:
        models = self.cases.book.models
        if self.cases.book.reviews[case.task].blind:
            models = blinding.shuffled(models, self.state.secret, self.seat.number, case.id)
        labels = blinding.labelled(models)
        return {label: model for label, model in labels.items() if model in case.answers}

    def blank_sheet(self, case: StoredCase) -> Sheet:
        return Sheet(
            review=self.state.key(),
            case=case.id,
            seat=self.seat.number,
            task=case.task,
            position=case.position,
        )

    def show(self, case: StoredCase, place: Place, sheet: Sheet) -> Case:
        review = self.cases.book.reviews[case.task]
        models, rated = self.models_by_label(case), sheet.marks.ratings
        answers = [
            ShownAnswer(
                label=label,
                text=case.answers[model],
                model=None if review.blind else model,
                dialogue=case.dialogues.get(model, []),
            )
            for label, model in models.items()
        ]
        ratings = {label: rated[model] for label, model in models.items() if model in rated}
        return Case(
            **case.model_dump(exclude={"answers", "dialogues", "position"}),
            **asdict(place),
            criteria=review.criteria,
            answers=answers,
            marks=sheet.marks.model_copy(update={"ratings": ratings}),
            done=sheet.done,
        )


@dataclass(frozen=True)
class FirstReview:
    store: Store

    async def get_review(self, request: GetReview) -> Review:
        return await self.store.overview(request.workspace, request.run, request.actor)

    async def list_cases(self, request: ListCases) -> Page[Case]:
        desk = await self._desk(request.workspace, request.run, request.actor)
        found = desk.cases.starting_at(read_cursor(request.cursor) or 0)
        shown = (await self._show(desk, case, place) async for case, place in found)
        return await take_page(shown, request.limit)

    async def get_case(self, request: GetCase) -> Case:
        desk = await self._desk(request.workspace, request.run, request.actor)
        return await self._show(desk, *await desk.cases.get(request.case))

    async def mark_case(self, request: MarkCase) -> Case:
        desk = await self._desk(request.workspace, request.run, request.actor)
        case, place = await desk.cases.get(request.case)
        if desk.seat.submitted:
            raise ConflictError("you have submitted this review; a second review can change it")
        await self.store.require_status(desk.state, RunStatus.AWAITING_REVIEW)

        models, criteria = desk.models_by_label(case), desk.cases.book.reviews[case.task].criteria
        texts = {label: case.answers[model] for label, model in models.items()}
        check_ratings(request.marks.ratings, texts, criteria)
        ratings = {models[label]: rating for label, rating in request.marks.ratings.items()}

        def fill_in(sheet: Sheet) -> Sheet:
            sheet.marks = request.marks.model_copy(update={"ratings": ratings})
            sheet.done = is_done(sheet.marks, case.answers, criteria)
            return sheet

        key = desk.blank_sheet(case).key()
        sheet = await self.store.sheets.update(key, fill_in, lambda: desk.blank_sheet(case))
        return desk.show(case, place, sheet)

    async def submit(self, request: SubmitReview) -> Review:
        desk = await self._desk(request.workspace, request.run, request.actor)
        state, seat = desk.state, desk.seat
        if not seat.submitted:
            await self.store.require_status(state, RunStatus.AWAITING_REVIEW)
            cases = desk.cases.book.count(seat.tasks)
            if left := cases - len(await self.store.done_cases(state, seat)):
                raise ConflictError(f"score or void every case first; {left} of {cases} are left")
            await self.store.states.update(state.key(), lambda s: s.submit(request.actor))
        await announce(self.store, state.key())
        return await self.store.overview(request.workspace, request.run, request.actor)

    async def replace_reviewer(self, request: ReplaceReviewer) -> Review:
        workspace, run, old, new = request.workspace, request.run, request.old, request.new
        state = await self.store.state(workspace, run)
        state.replace(old, new)  # On a copy: refuse before the registry is told.
        # The registry goes first, so that the new reviewer is blindfolded before seeing a case.
        await ask(self.store.bus, SwapReviewer(workspace=workspace, run=run, old=old, new=new))
        await self.store.states.update(state.key(), lambda latest: latest.replace(old, new))
        return await self.store.overview(workspace, run)

    async def _desk(self, workspace: str, run: str, actor: str) -> _Desk:
        state = await self.store.state(workspace, run)
        seat = state.seat_of(actor)
        return _Desk(state, seat, self.store.cases(await self.store.book(state), seat.tasks))

    async def _show(self, desk: _Desk, case: StoredCase, place: Place) -> Case:
        blank = desk.blank_sheet(case)
        return desk.show(case, place, await self.store.sheets.get(blank.key()) or blank)

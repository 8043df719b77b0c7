"""The first review: each named reviewer marks their own cases, then submits them all."""

from dataclasses import asdict, dataclass
from typing import Any

from evalbus_review.blinding import disguised, labelled, moved, shuffled
from evalbus_review.casebook import CaseList, Place, StoredCase
from evalbus_review.outcome import announce, announce_again
from evalbus_review.rules import check_ratings, check_save, is_done
from evalbus_review.state import ReviewState, Seat, Sheet, case_key
from evalbus_review.store import Store
from evalbus_shared.domain.base import Page, RunRequest
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import (
    Case,
    GetCase,
    GetReview,
    ListCases,
    MarkCase,
    ReplaceReviewer,
    Review,
    SentBack,
    SubmitReview,
)
from evalbus_shared.domain.revisions import revision_of
from evalbus_shared.domain.runs import RunStatus, SwapReviewer
from evalbus_shared.domain.specs.review import MarksSpec
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.paging import number_in, take_page


@dataclass(frozen=True)
class _Desk:
    """The review as one reviewer meets it. Only here do labels and models meet."""

    state: ReviewState
    seat: Seat
    cases: CaseList
    run_status: RunStatus

    def models_by_label(self, case: StoredCase) -> dict[str, str]:
        models = self.cases.book.models
        if self.cases.book.reviews[case.task].blind:
            models = shuffled(models, self.state.secret, self.seat.number, case.id)
        labels = labelled(models)
        return {label: model for label, model in labels.items() if model in case.answers}

    def as_shown(self, case: StoredCase) -> StoredCase:
        book = self.cases.book
        return disguised(case, book.models) if book.reviews[case.task].blind else case

    def blank_sheet(self, case: StoredCase) -> Sheet:
        return Sheet(
            review=self.state.key(),
            case=case.id,
            seat=self.seat.number,
            task=case.task,
            position=case.position,
        )

    def why_locked(self, case: int) -> str | None:
        if self.seat.submitted:
            return say("review.submitted")
        if self.run_status is RunStatus.AWAITING_REVIEW or case in self.seat.sent_back:
            return None
        return say("review.not_sent_back" if self.seat.sent_back else "review.not_awaited")

    def marks_by_label(self, case: StoredCase, shown: StoredCase, sheet: Sheet) -> MarksSpec:
        """The revision is taken from these. One from the marks by model would give models away."""
        models, rated = self.models_by_label(case), sheet.marks.ratings
        ratings = {
            label: moved(rated[model], case.answers[model], shown.answers[model])
            for label, model in models.items()
            if model in rated
        }
        return sheet.marks.model_copy(update={"ratings": ratings})

    def show(
        self, case: StoredCase, place: Place, sheet: Sheet, sent_back: SentBack | None
    ) -> Case:
        review = self.cases.book.reviews[case.task]
        models, shown = self.models_by_label(case), self.as_shown(case)
        marks = self.marks_by_label(case, shown, sheet)
        return Case(
            **case.shown_row(),
            **asdict(place),
            criteria=review.criteria,
            answers=[shown.shown_answer(models[label], label, review.blind) for label in models],
            marks=marks,
            revision=revision_of(marks, MarksSpec),
            done=self.state.is_finished(sheet, self.seat),
            locked=self.why_locked(case.id) is not None,
            sent_back=sent_back,
        )


@dataclass(frozen=True)
class FirstReview:
    store: Store

    async def get_review(self, request: GetReview) -> Review:
        return await self.store.overview(request.workspace, request.run, request.actor)

    async def list_cases(self, request: ListCases) -> Page[Case]:
        desk = await self._desk(request)
        found = desk.cases.starting_at(number_in(request.cursor) + 1)
        shown = ((str(case.id), await self._show(desk, case, place)) async for case, place in found)
        return await take_page(shown, request.limit)

    async def get_case(self, request: GetCase) -> Case:
        desk = await self._desk(request)
        return await self._show(desk, *await desk.cases.get(request.case))

    async def mark_case(self, request: MarkCase) -> Case:
        desk = await self._desk(request)
        case, place = await desk.cases.get(request.case)
        if reason := desk.why_locked(case.id):
            raise ConflictError(reason)

        models, criteria = desk.models_by_label(case), desk.cases.book.reviews[case.task].criteria
        shown = desk.as_shown(case)
        texts = {label: shown.answers[model] for label, model in models.items()}
        check_ratings(request.marks.ratings, texts, criteria)
        ratings = {
            models[label]: moved(rating, texts[label], case.answers[models[label]])
            for label, rating in request.marks.ratings.items()
        }

        def fill_in(sheet: Sheet) -> tuple[Sheet, Sheet]:
            check_save(request.revision, desk.marks_by_label(case, shown, sheet), request.marks)
            before = sheet.model_copy()
            sheet.marks = request.marks.model_copy(update={"ratings": ratings})
            sheet.done = is_done(sheet.marks, case.answers, criteria)
            sheet.second_reviews = desk.state.second_reviews
            return before, sheet

        key = desk.blank_sheet(case).key()
        before, sheet = await self.store.sheets.update(key, fill_in, lambda: desk.blank_sheet(case))
        await self._confirm(desk, before, sheet)
        return desk.show(case, place, sheet, await self._sent_back(desk, case))

    async def submit(self, request: SubmitReview) -> Review:
        desk = await self._desk(request)
        state, seat = desk.state, desk.seat

        def submit(latest: ReviewState) -> None:
            latest.seat_of(request.actor).check_nothing_undone_since(seat)
            latest.submit(request.actor)

        if not seat.submitted:
            if not (seat.sent_back or desk.run_status is RunStatus.AWAITING_REVIEW):
                raise ConflictError(say("review.not_awaited"))
            cases = desk.cases.book.count_for(seat)
            if left := cases - len(await self.store.done_cases(state, seat)):
                raise ConflictError(say("review.cases_left", left=left, cases=cases))
            await self.store.states.update(state.key(), submit)
        await announce(self.store, state.key())
        return await self.store.overview(request.workspace, request.run, request.actor)

    async def replace_reviewer(self, request: ReplaceReviewer) -> Review:
        workspace, run = request.workspace, request.run
        old, new, keep = request.spec.old, request.spec.new, not request.spec.afresh
        state = await self.store.state(workspace, run)
        book = await self.store.book(state)
        seat = state.seat_to_hand_over(old, new, keep)
        begun = await self.store.cases_begun(state, seat)

        def hand_over(latest: ReviewState) -> None:
            handed = latest.seat_to_hand_over(old, new, keep)
            handed.check_nothing_undone_since(seat)
            latest.hand_over(handed, new, begun.done if keep else (), begun.half_done)
            if book.count_for(handed) == 0:
                latest.submit(new)

        # The registry goes first, so that the new reviewer is blinded before seeing a case.
        await ask(self.store.bus, SwapReviewer(workspace=workspace, run=run, old=old, new=new))
        await self.store.states.update(state.key(), hand_over)
        await announce(self.store, state.key())
        return await self.store.overview(workspace, run)

    async def _confirm(self, desk: _Desk, before: Sheet, saved: Sheet) -> None:
        """Undoes a save that a submission or a replacement overtook, as on another replica."""

        def note(latest: ReviewState) -> bool:
            seat = latest.find_seat(desk.seat.reviewer)
            if seat is None or seat.number != saved.seat or seat.submitted:
                return False
            seat.undone += before.done and not saved.done
            return True

        def undo(sheet: Sheet) -> None:
            if sheet.marks == saved.marks:
                sheet.marks, sheet.done = before.marks, before.done

        key = desk.state.key()
        if not await self.store.states.update(key, note) and saved.marks != before.marks:
            await self.store.sheets.update(saved.key(), undo)
            await announce_again(self.store, key)
            raise ConflictError(say("review.too_late"))

    async def _desk(self, request: RunRequest[Any]) -> _Desk:
        state = await self.store.state(request.workspace, request.run)
        seat = state.seat_of(request.actor)
        cases = self.store.cases(await self.store.book(state), seat)
        return _Desk(state, seat, cases, await self.store.status(state))

    async def _show(self, desk: _Desk, case: StoredCase, place: Place) -> Case:
        blank = desk.blank_sheet(case)
        sheet = await self.store.sheets.get(blank.key()) or blank
        return desk.show(case, place, sheet, await self._sent_back(desk, case))

    async def _sent_back(self, desk: _Desk, case: StoredCase) -> SentBack | None:
        if case.id not in desk.seat.sent_back:
            return None
        overruling = await self.store.overrulings.get(case_key(desk.state.key(), case.id))
        return overruling.last_sent_back(desk.state.second_reviews) if overruling else None

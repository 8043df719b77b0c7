"""The second review: everyone's scores in the open, to overrule or to send back."""

from dataclasses import dataclass

from cachetools import LRUCache

from evalbus_review.casebook import Casebook, CaseList
from evalbus_review.outcome import announce, announce_again, rated_case
from evalbus_review.rules import check_ratings, check_save, is_disputed
from evalbus_review.state import Overruling, ReviewState, Ruling, Sheet
from evalbus_review.store import Store
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import (
    GetSecondCase,
    ListSecondCases,
    OverruleCase,
    ReopenReview,
    Review,
    SecondCase,
    SubmitSecondReview,
)
from evalbus_shared.domain.revisions import revision_of
from evalbus_shared.domain.runs import RunStatus
from evalbus_shared.domain.specs.review import OverrulingSpec, RatingSpec, RulingSpec
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.paging import number_in, take_page

_MOST_DOCKETS = 32


@dataclass(frozen=True)
class _Order:
    """A review's cases in the order that deserves a second look, and the place of each."""

    cases: list[int]
    places: dict[int, int]


@dataclass(frozen=True)
class _Docket:
    """A finished review."""

    state: ReviewState
    cases: CaseList
    order: _Order

    def index_of(self, case: int) -> int:
        if case not in self.order.places:
            raise NotFoundError(say("review.no_such_case", case=case))
        return self.order.places[case]


class SecondReview:
    def __init__(self, store: Store) -> None:
        self.store = store
        # By review and outcome. No sheet changes without a new outcome.
        self._orders = LRUCache[tuple[str, int], _Order](_MOST_DOCKETS)

    async def list_cases(self, request: ListSecondCases) -> Page[SecondCase]:
        docket = await self._docket(request.workspace, request.run)
        start = docket.index_of(number_in(request.cursor)) + 1 if request.cursor else 0
        rest = enumerate(docket.order.cases[start:], start)
        shown = ((str(case), await self._show(docket, index)) for index, case in rest)
        return await take_page(shown, request.limit)

    async def get_case(self, request: GetSecondCase) -> SecondCase:
        docket = await self._docket(request.workspace, request.run)
        return await self._show(docket, docket.index_of(request.case))

    async def overrule(self, request: OverruleCase) -> SecondCase:
        docket = await self._docket(request.workspace, request.run)
        index = docket.index_of(request.case)
        case, _ = await docket.cases.get(request.case)
        criteria = docket.cases.book.reviews[case.task].criteria
        check_ratings(request.ruling.ratings, case.answers, criteria)

        review, number = docket.state.key(), docket.state.second_reviews + 1
        reason = request.ruling.send_back.strip()
        scores = OverrulingSpec(ratings=request.ruling.ratings, void=request.ruling.void)
        given = Ruling(reviewer=request.actor, overruling=scores, send_back=reason)

        def draft(overruling: Overruling) -> tuple[Ruling | None, Ruling]:
            check_save(request.revision, _as_drafted(overruling, number), _spec_of(given))
            before = overruling.rulings.get(number)
            if before is None or _spec_of(before) != _spec_of(given):
                overruling.rulings[number] = given.crediting(_start_of(overruling, number))
            return before, overruling.rulings[number]

        blank = Overruling(review=review, case=case.id)
        before, ruling = await self.store.overrulings.update(
            blank.key(), draft, lambda: blank.model_copy(deep=True)
        )

        def undo(overruling: Overruling) -> None:
            if overruling.rulings.get(number) == ruling:
                del overruling.rulings[number]
                overruling.rulings |= {number: before} if before else {}

        latest = await self.store.state(request.workspace, request.run)
        if latest.second_reviews >= number and before != ruling:  # A submission overtook the save.
            await self.store.overrulings.update(blank.key(), undo)
            await announce_again(self.store, review)
            raise ConflictError(say("review.too_late"))
        return await self._show(docket, index, saved=ruling)

    async def submit(self, request: SubmitSecondReview) -> Review:
        workspace, run = request.workspace, request.run
        state = await self._completed(workspace, run)
        if await self.store.status(state) not in (RunStatus.COMPLETED, RunStatus.FAILED):
            raise ConflictError(say("review.run_not_ended"))
        number, sent_back = state.second_reviews + 1, await self._to_send_back(state)

        def count(latest: ReviewState) -> None:
            if latest.second_reviews < number:
                latest.second_reviews = number
                latest.send_back(sent_back)
                latest.count_outcome()

        if sent_back:
            # The registry goes first, so that the reviewers are blinded before a case opens.
            await announce(self.store, state.key())
            tasks = set(sent_back.values())
            names = [seat.reviewer for seat in state.seats if tasks.intersection(seat.tasks)]
            await ask(self.store.bus, ReopenReview(workspace=workspace, run=run, reviewers=names))
        await self.store.states.update(state.key(), count)
        await announce(self.store, state.key())
        return await self.store.overview(workspace, run)

    async def _to_send_back(self, state: ReviewState) -> dict[int, str]:
        """The task of each case whose draft sends it back."""
        cases, tasks = self.store.cases(await self.store.book(state)), {}
        for case, overruling in (await self.store.overrulings_of(state)).items():
            if _as_drafted(overruling, state.second_reviews + 1).send_back:
                tasks[case] = (await cases.get(case))[0].task
        return tasks

    async def _completed(self, workspace: str, run: str) -> ReviewState:
        state = await self.store.state(workspace, run)
        if not state.is_complete:
            raise ConflictError(say("review.second_not_open"))
        return state

    async def _docket(self, workspace: str, run: str) -> _Docket:
        state = await self._completed(workspace, run)
        cases = self.store.cases(await self.store.book(state))
        if (order := self._orders.get(key := (state.key(), state.outcomes))) is None:
            sheets = (await self.store.done_sheets(state)).counted
            ordered = sorted(sheets, key=lambda case: not _needs_a_look(sheets[case], cases.book))
            places = {case: place for place, case in enumerate(ordered)}
            order = self._orders[key] = _Order(ordered, places)
        return _Docket(state, cases, order)

    async def _show(self, docket: _Docket, index: int, saved: Ruling | None = None) -> SecondCase:
        """The reply to a save shows what was `saved`, lest it lend it a later save's revision."""
        state, order = docket.state, docket.order.cases
        case, _ = await docket.cases.get(order[index])
        found = await self.store.done_sheets(state, case.id)
        sheets = found.counted.get(case.id)
        if sheets is None:  # It was sent back, or the run deleted, a moment ago.
            raise NotFoundError(say("review.no_such_case", case=case.id))
        reviewers, criteria = state.reviewers, docket.cases.book.reviews[case.task].criteria
        blank = Overruling(review=state.key(), case=case.id)
        overruling = await self.store.overrulings.get(blank.key()) or blank
        drafted = _spec_of(saved) if saved else _as_drafted(overruling, state.second_reviews + 1)
        shown = OverrulingSpec(ratings=drafted.ratings, void=drafted.void)
        ruling = overruling.as_of(state.second_reviews)
        submitted = ruling.overruling if ruling else None
        return SecondCase(
            **case.shown_row(),
            number=index + 1,
            previous=order[index - 1] if index else None,
            next=order[index + 1] if index + 1 < len(order) else None,
            criteria=criteria,
            answers=[case.shown_answer(model, model, is_blind=False) for model in case.answers],
            ratings=rated_case(sheets, reviewers).ratings,
            unfinished=rated_case(found.half_done, reviewers).ratings if found.half_done else [],
            doubted_by=[reviewers[sheet.seat] for sheet in sheets if sheet.marks.doubtful],
            voided_by=[reviewers[sheet.seat] for sheet in sheets if sheet.marks.void],
            disputed=is_disputed(sheets, criteria),
            overruling=shown,
            send_back=drafted.send_back,
            revision=revision_of(drafted, RulingSpec),
            draft=bool(drafted.send_back) or _gist(shown) != _gist(submitted or OverrulingSpec()),
            submitted=submitted,
            sent_back=overruling.last_sent_back(state.second_reviews),
        )


def _needs_a_look(sheets: list[Sheet], book: Casebook) -> bool:
    is_doubted = any(sheet.marks.doubtful for sheet in sheets)
    return is_doubted or is_disputed(sheets, book.reviews[sheets[0].task].criteria)


def _start_of(overruling: Overruling, number: int) -> Ruling | None:
    """What that second review says so far. It starts from the last, but sends nothing back."""
    if number in overruling.rulings:
        return overruling.rulings[number]
    earlier = overruling.as_of(number)
    return earlier.model_copy(update={"send_back": ""}) if earlier else None


def _as_drafted(overruling: Overruling, number: int) -> RulingSpec:
    ruling = _start_of(overruling, number)
    return _spec_of(ruling) if ruling else RulingSpec()


def _spec_of(ruling: Ruling) -> RulingSpec:
    return RulingSpec(**dict(ruling.overruling), send_back=ruling.send_back)


def _gist(overruling: OverrulingSpec) -> OverrulingSpec:
    """Without the ratings that say nothing."""
    ratings = {model: each for model, each in overruling.ratings.items() if each != RatingSpec()}
    return OverrulingSpec(ratings=ratings, void=overruling.void)

"""The second review: everyone's scores in the open, and the chance to overrule them."""

from dataclasses import dataclass
from functools import cached_property

from evalbus_review.casebook import CaseList
from evalbus_review.outcome import announce, rated_case
from evalbus_review.paging import read_cursor, take_page
from evalbus_review.rules import check_ratings, is_disputed
from evalbus_review.state import Overruling, ReviewState, Ruling, Sheet, case_key
from evalbus_review.store import Store
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.review import (
    GetSecondCase,
    ListSecondCases,
    OverruleCase,
    Review,
    SecondCase,
    ShownAnswer,
    SubmitSecondReview,
)
from evalbus_shared.contracts.runs import RunStatus
from evalbus_shared.errors import ConflictError, NotFoundError
from evalbus_shared.specs.review import OverrulingSpec


@dataclass(frozen=True)
class _Docket:
    """A finished review, with its cases in the order that deserves a second look."""

    state: ReviewState
    cases: CaseList
    sheets: dict[int, list[Sheet]]

    @cached_property
    def order(self) -> list[int]:
        return sorted(self.sheets, key=lambda case: not self._needs_a_look(case))

    def index_of(self, case: int) -> int:
        if case not in self.sheets:
            raise NotFoundError(f"there is no case {case} in this review")
        return self.order.index(case)

    def is_disputed(self, case: int) -> bool:
        sheets = self.sheets[case]
        return is_disputed(sheets, self.cases.book.reviews[sheets[0].task].criteria)

    def _needs_a_look(self, case: int) -> bool:
        return self.is_disputed(case) or any(sheet.marks.doubtful for sheet in self.sheets[case])


@dataclass(frozen=True)
class SecondReview:
    store: Store

    async def list_cases(self, request: ListSecondCases) -> Page[SecondCase]:
        docket = await self._docket(request.workspace, request.run)
        cursor = read_cursor(request.cursor)
        indexes = range(0 if cursor is None else docket.index_of(cursor), len(docket.order))
        return await take_page((await self._show(docket, at) for at in indexes), request.limit)

    async def get_case(self, request: GetSecondCase) -> SecondCase:
        docket = await self._docket(request.workspace, request.run)
        return await self._show(docket, docket.index_of(request.case))

    async def overrule(self, request: OverruleCase) -> SecondCase:
        docket = await self._docket(request.workspace, request.run)
        index = docket.index_of(request.case)
        case, _ = await docket.cases.get(request.case)
        criteria = docket.cases.book.reviews[case.task].criteria
        check_ratings(request.overruling.ratings, case.answers, criteria)

        def draft(overruling: Overruling) -> None:
            ruling = Ruling(reviewer=request.actor, overruling=request.overruling)
            overruling.rulings[docket.state.second_reviews + 1] = ruling

        review = docket.state.key()
        await self.store.overrulings.update(
            case_key(review, case.id), draft, lambda: Overruling(review=review, case=case.id)
        )
        return await self._show(docket, index)

    async def submit(self, request: SubmitSecondReview) -> Review:
        def count(latest: ReviewState) -> None:
            latest.second_reviews += 1
            latest.count_outcome()

        state = await self._completed(request.workspace, request.run)
        await self.store.require_status(state, RunStatus.COMPLETED, RunStatus.FAILED)
        await self.store.states.update(state.key(), count)
        await announce(self.store, state.key())
        return await self.store.overview(request.workspace, request.run)

    async def _completed(self, workspace: str, run: str) -> ReviewState:
        state = await self.store.state(workspace, run)
        if not state.is_complete:
            raise ConflictError("the second review opens once every reviewer has submitted")
        return state

    async def _docket(self, workspace: str, run: str) -> _Docket:
        state = await self._completed(workspace, run)
        cases = self.store.cases(await self.store.book(state))
        return _Docket(state, cases, await self.store.done_sheets(state))

    async def _show(self, docket: _Docket, index: int) -> SecondCase:
        state, order = docket.state, docket.order
        case, _ = await docket.cases.get(order[index])
        sheets, reviewers = docket.sheets[case.id], state.reviewers
        overruling = await self.store.overrulings.get(case_key(state.key(), case.id))
        ruling = overruling.as_of(state.second_reviews + 1) if overruling else None
        return SecondCase(
            **case.model_dump(exclude={"answers", "dialogues", "position"}),
            number=index + 1,
            previous=order[index - 1] if index else None,
            next=order[index + 1] if index + 1 < len(order) else None,
            criteria=docket.cases.book.reviews[case.task].criteria,
            answers=[
                ShownAnswer(
                    label=model, model=model, text=text, dialogue=case.dialogues.get(model, [])
                )
                for model, text in case.answers.items()
            ],
            ratings=rated_case(sheets, reviewers).ratings,
            doubted_by=[reviewers[sheet.seat] for sheet in sheets if sheet.marks.doubtful],
            voided_by=[reviewers[sheet.seat] for sheet in sheets if sheet.marks.void],
            disputed=docket.is_disputed(case.id),
            overruling=ruling.overruling if ruling else OverrulingSpec(),
        )

"""Hands a finished review's ratings to the registry.

Submitting only counts an outcome in the review's state. Announcing it is safe to repeat, and a
sweep does so for whatever a crash left unannounced.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from evalbus_review.state import UNANNOUNCED, ReviewState, Ruling, Sheet
from evalbus_review.store import Store
from evalbus_shared.contracts.outputs import Highlight, RatedCase, Rating, Ratings
from evalbus_shared.contracts.review import ForgetReview
from evalbus_shared.contracts.steps import FinishReview, Stage
from evalbus_shared.errors import NotFoundError, UnavailableError
from evalbus_shared.ports.documents import Selection
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.specs.review import RatingSpec
from evalbus_shared.store import storage


def rated_case(
    sheets: Sequence[Sheet], reviewers: Mapping[int, str], ruling: Ruling | None = None
) -> RatedCase:
    case = RatedCase(
        task=sheets[0].task,
        position=sheets[0].position,
        ratings=[
            rating
            for sheet in sheets
            for rating in _ratings(reviewers[sheet.seat], sheet.marks.ratings)
        ],
        doubtful=any(sheet.marks.doubtful for sheet in sheets),
        void=any(sheet.marks.void for sheet in sheets),
    )
    if ruling:
        case.overruled = _ratings(ruling.reviewer, ruling.overruling.ratings)
        if ruling.overruling.void is not None:
            case.void = ruling.overruling.void
    return case


def _ratings(reviewer: str, by_model: Mapping[str, RatingSpec]) -> list[Rating]:
    return [
        Rating(
            model=model,
            reviewer=reviewer,
            scores=rating.scores,
            note=rating.note,
            highlights=[Highlight(**passage.model_dump()) for passage in rating.highlights],
        )
        for model, rating in sorted(by_model.items())
        if rating.scores or rating.note or rating.highlights
    ]


async def announce(store: Store, key: str) -> None:
    state = await store.states.get(key)
    if state and state.is_unannounced:
        with suppress(UnavailableError):  # The sweep comes back to it.
            await _announce(store, state)


async def announce_all(store: Store) -> None:
    async for state in store.states.scan(Selection(tag=UNANNOUNCED)):
        await _announce(store, state)


async def _announce(store: Store, state: ReviewState) -> None:
    def note_announced(latest: ReviewState) -> None:
        latest.announced = max(latest.announced, state.outcomes)

    workspace, run = state.workspace, state.run
    prefix = f"{storage.run_prefix(workspace, run)}{Stage.REVIEW}/"
    ratings = await storage.write(store.blobs, prefix, await _collect(store, state))
    finish = FinishReview(workspace=workspace, run=run, ratings=ratings, number=state.outcomes)
    try:
        await ask(store.bus, finish)
        await store.states.update(state.key(), note_announced)
    except NotFoundError:
        await store.forget(ForgetReview(workspace=workspace, run=run))


async def _collect(store: Store, state: ReviewState) -> Ratings:
    rulings = {
        overruling.case: overruling.as_of(state.second_reviews)
        async for overruling in store.overrulings.scan(Selection(prefix=state.key()))
    }
    sheets = await store.done_sheets(state)
    reviewers = state.reviewers
    return Ratings(cases=[rated_case(sheets[c], reviewers, rulings.get(c)) for c in sheets])

"""Hands a finished review's ratings to the registry.

Submitting only counts an outcome in the review's state. Announcing it is safe to repeat, and a
sweep does so for whatever a crash left unannounced.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from evalbus_review.state import UNANNOUNCED, Overruling, ReviewState, Ruling, Sheet
from evalbus_review.store import DoneSheets, Store
from evalbus_shared.domain.errors import NotFoundError, UnavailableError
from evalbus_shared.domain.outputs import Handover, Highlight, RatedCase, Rating, Ratings
from evalbus_shared.domain.specs.review import RatingSpec
from evalbus_shared.domain.steps import FinishReview, Stage
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store import storage
from evalbus_shared.platform.store.ownership import erase_run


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
        parts = ruling.by_writer().items()
        case.overruled = [each for writer, ratings in parts for each in _ratings(writer, ratings)]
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


async def announce_again(store: Store, key: str) -> None:
    """For when ratings may have been collected while a save that came too late was in place."""
    await store.states.update(key, ReviewState.count_outcome)
    await announce(store, key)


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
        await erase_run(store.documents, f"{workspace}/{run}")


async def _collect(store: Store, state: ReviewState) -> Ratings:
    overrulings, sheets = await store.overrulings_of(state), await store.done_sheets(state)
    reviewers, cases = state.reviewers, []
    for number, counted in sheets.counted.items():
        overruling = overrulings.get(number) or Overruling(review=state.key(), case=number)
        case = rated_case(counted, reviewers, overruling.as_of(state.second_reviews))
        case.sent_back = overruling.last_sent_back(state.second_reviews) is not None
        case.handovers = list(_handovers(state, counted, sheets))
        cases.append(case)
    return Ratings(cases=cases)


def _handovers(state: ReviewState, counted: list[Sheet], sheets: DoneSheets) -> Iterator[Handover]:
    """Each replacement among the reviewers of one case, and what it did to the case."""
    task, case = counted[0].task, counted[0].case
    for seat in (seat for seat in state.seats if task in seat.tasks):
        names = [*(former.reviewer for former in seat.predecessors), seat.reviewer]
        for former, successor in zip(seat.predecessors, names[1:], strict=True):
            yield Handover(
                old=former.reviewer,
                new=successor,
                kept=any(sheet.seat == former.number for sheet in counted),
                dropped=(former.number, case) in sheets.dropped,
            )

"""The review step: build the cases, and open the review or bring it up to date."""

from functools import partial
from typing import NamedTuple

from evalbus_review.building import build_casebook
from evalbus_review.casebook import Casebook
from evalbus_review.outcome import announce
from evalbus_review.rules import is_done
from evalbus_review.state import ReviewState, Sheet
from evalbus_review.store import Store
from evalbus_shared.domain.steps import StepResult
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.step import Step


class _Update(NamedTuple):
    """What one generation brings. `done` counts each seat's finished cases."""

    book: Casebook
    book_key: str
    generation: int
    done: dict[int, int]
    unfinished: set[tuple[int, int]]


async def open_review(store: Store, step: Step) -> StepResult:
    book = await build_casebook(step)
    book_key = await step.write(book)
    new = ReviewState.of(step.plan)
    state = await store.states.get(new.key()) or new
    generation = step.ticket.generation
    if state.generation < generation:
        unfinished = await _recheck_sheets(store, state, book)
        done = {seat.number: len(await store.done_cases(state, seat)) for seat in state.seats}
        take_up = partial(_take_up, _Update(book, book_key, generation, done, unfinished))
        await store.states.update(state.key(), take_up, missing=lambda: ReviewState.of(step.plan))
    await announce(store, state.key())
    return StepResult(output=book_key)


async def _recheck_sheets(store: Store, state: ReviewState, book: Casebook) -> set[tuple[int, int]]:
    """A retry can bring an answer that had failed. Its case keeps its marks, and is open again.

    Gives the seat and the case of each sheet that is not done.
    """
    cases, unfinished = store.cases(book), set()
    async for sheet in store.sheets.scan(Selection(prefix=state.key())):
        found = await cases.find(sheet.case)
        criteria = book.reviews[sheet.task].criteria
        if sheet.done and found and is_done(sheet.marks, found[0].answers, criteria):
            continue
        unfinished.add((sheet.seat, sheet.case))
        if sheet.done:
            await store.sheets.update(sheet.key(), _reopen)
    return unfinished


def _reopen(sheet: Sheet) -> None:
    sheet.done = False


def _take_up(update: _Update, state: ReviewState) -> None:
    if state.generation >= update.generation:
        return
    state.generation, state.casebook = update.generation, update.book_key
    for seat in state.seats:
        for former in seat.predecessors:
            former.kept = [c for c in former.kept if (former.number, c) not in update.unfinished]
        cases = update.book.count_for(seat)
        seat.submitted = cases == 0 or (seat.submitted and update.done.get(seat.number) == cases)
    state.count_outcome()

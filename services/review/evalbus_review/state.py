"""The documents of a review: its own state, each reviewer's sheets, and the overrulings."""

import secrets

from pydantic import Field

from evalbus_shared.contracts.base import Message
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.errors import ConflictError, ForbiddenError, InvalidInputError
from evalbus_shared.specs.base import suggest
from evalbus_shared.specs.review import MarksSpec, OverrulingSpec
from evalbus_shared.store.collection import Document

UNANNOUNCED = "unannounced"


def review_key(workspace: str, run: str) -> str:
    """Also the prefix of its sheets and overrulings."""
    return f"{workspace}/{run}/"


def case_key(review: str, case: int) -> str:
    return f"{review}{case:013}/"


def seat_tag(review: str, seat: int) -> str:
    return f"{review}{seat}"


class Seat(Message):
    """A reviewer's place. A replacement gets a new number, and so starts with no sheets."""

    number: int
    reviewer: str
    tasks: list[str]
    submitted: bool = False


class ReviewState(Document):
    """`outcomes` counts the times that ratings fell due; `announced`, those the registry has."""

    workspace: str
    run: str
    seats: list[Seat]
    secret: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    casebook: str = ""
    generation: int = -1
    second_reviews: int = 0
    outcomes: int = 0
    announced: int = 0

    @classmethod
    def of(cls, plan: Plan) -> "ReviewState":
        tasks: dict[str, list[str]] = {}
        for task in plan.tasks:
            for reviewer in task.review.reviewers if task.review else []:
                tasks.setdefault(reviewer, []).append(task.name)
        seats = [
            Seat(number=number, reviewer=reviewer, tasks=tasks[reviewer])
            for number, reviewer in enumerate(tasks)
        ]
        return cls(workspace=plan.workspace, run=plan.run, seats=seats)

    def key(self) -> str:
        return review_key(self.workspace, self.run)

    def tags(self) -> tuple[str, ...]:
        return (UNANNOUNCED,) if self.is_unannounced else ()

    @property
    def is_complete(self) -> bool:
        return all(seat.submitted for seat in self.seats)

    @property
    def is_unannounced(self) -> bool:
        return self.is_complete and self.outcomes > self.announced

    @property
    def reviewers(self) -> dict[int, str]:
        return {seat.number: seat.reviewer for seat in self.seats}

    def find_seat(self, reviewer: str) -> Seat | None:
        return next((seat for seat in self.seats if seat.reviewer == reviewer), None)

    def seat_of(self, reviewer: str) -> Seat:
        if seat := self.find_seat(reviewer):
            return seat
        raise ForbiddenError("only the reviewers that this run names can see and score its cases")

    def submit(self, reviewer: str) -> None:
        seat = self.seat_of(reviewer)
        if not seat.submitted:
            seat.submitted = True
            self.count_outcome()

    def count_outcome(self) -> None:
        """If nobody is left to submit, new ratings are due to the registry."""
        if self.is_complete:
            self.outcomes += 1

    def replace(self, old: str, new: str) -> None:
        seat = self.find_seat(old)
        if seat is None:
            hint = suggest(old, self.reviewers.values())
            raise InvalidInputError(f"'{old}' does not review this run; {hint}", "old")
        if seat.submitted:
            raise ConflictError(f"'{old}' has submitted, so their scores stay", "old")
        if self.find_seat(new):
            raise ConflictError(f"'{new}' already reviews this run", "new")
        seat.number = max(self.reviewers) + 1
        seat.reviewer = new


class Sheet(Document):
    """One reviewer on one case. Here `marks.ratings` is by model, not by label."""

    review: str
    case: int
    seat: int
    task: str
    position: int
    marks: MarksSpec = Field(default_factory=MarksSpec)
    done: bool = False

    def key(self) -> str:
        return f"{case_key(self.review, self.case)}{self.seat:06}"

    def tags(self) -> tuple[str, ...]:
        return (seat_tag(self.review, self.seat),)


class Ruling(Message):
    reviewer: str
    overruling: OverrulingSpec


class Overruling(Document):
    """What each second review, counted from 1, said about one case.

    A draft is kept under the next number, so one change to the review's state submits them all.
    """

    review: str
    case: int
    rulings: dict[int, Ruling] = {}

    def key(self) -> str:
        return case_key(self.review, self.case)

    def as_of(self, second_review: int) -> Ruling | None:
        numbers = [number for number in self.rulings if number <= second_review]
        return self.rulings[max(numbers)] if numbers else None

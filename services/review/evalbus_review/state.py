"""The documents of a review: its own state, each reviewer's sheets, and the overrulings."""

import secrets
from collections.abc import Collection, Mapping

from pydantic import Field

from evalbus_shared.domain.base import Message
from evalbus_shared.domain.errors import ConflictError, ForbiddenError, InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.review import SentBack
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.review import MarksSpec, OverrulingSpec, RatingSpec
from evalbus_shared.platform.store.collection import Document

UNANNOUNCED = "unannounced"


def review_key(workspace: str, run: str) -> str:
    """Also the prefix of its sheets and overrulings."""
    return f"{workspace}/{run}/"


def case_key(review: str, case: int) -> str:
    return f"{review}{case:013}/"


def seat_tag(review: str, seat: int) -> str:
    return f"{review}{seat}"


class Predecessor(Message):
    """A reviewer who was replaced. Their sheets count for the `kept` cases alone."""

    number: int
    reviewer: str
    kept: list[int] = []
    unfinished: list[int] = Field([], description="The cases that they had only begun.")


class Seat(Message):
    """A reviewer's place. A replacement gets a new number, and so starts with no sheets.

    `undone` counts the saves that left a finished case unfinished. Whoever acts on a count of the
    finished cases can tell by it that the count still holds.
    """

    number: int
    reviewer: str
    tasks: list[str]
    submitted: bool = False
    undone: int = 0
    predecessors: list[Predecessor] = []
    sent_back: list[int] = []

    @property
    def inherited(self) -> frozenset[int]:
        """The cases that predecessors finished, which are left out of this reviewer's."""
        return frozenset(case for former in self.predecessors for case in former.kept)

    def take_back(self, cases: Collection[int]) -> None:
        """These cases need more work, so they fall to the present reviewer."""
        for former in self.predecessors:
            former.kept = [case for case in former.kept if case not in cases]

    def check_nothing_undone_since(self, earlier: "Seat") -> None:
        if (self.number, self.undone) != (earlier.number, earlier.undone):
            raise ConflictError(say("review.changed_meanwhile", name=self.reviewer))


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
        """By seat number, with those who were replaced."""
        holders: list[Seat | Predecessor] = [*self.seats]
        holders += [former for seat in self.seats for former in seat.predecessors]
        return {holder.number: holder.reviewer for holder in holders}

    def find_seat(self, reviewer: str) -> Seat | None:
        return next((seat for seat in self.seats if seat.reviewer == reviewer), None)

    def seat_of(self, reviewer: str) -> Seat:
        if seat := self.find_seat(reviewer):
            return seat
        raise ForbiddenError(say("review.not_a_reviewer"))

    def submit(self, reviewer: str) -> None:
        seat = self.seat_of(reviewer)
        if not seat.submitted:
            seat.submitted, seat.sent_back = True, []
            self.count_outcome()

    def count_outcome(self) -> None:
        """If nobody is left to submit, new ratings are due to the registry."""
        if self.is_complete:
            self.outcomes += 1

    def is_finished(self, sheet: "Sheet", seat: Seat) -> bool:
        """A case that was sent back must be saved again, if only as it is."""
        is_current = sheet.second_reviews >= self.second_reviews
        return sheet.done and (is_current or sheet.case not in seat.sent_back)

    def send_back(self, cases: Mapping[int, str]) -> None:
        """`cases` has the task of each."""
        for seat in self.seats:
            if own := sorted(case for case, task in cases.items() if task in seat.tasks):
                seat.submitted, seat.sent_back = False, own
                seat.take_back(own)

    def seat_to_hand_over(self, old: str, new: str, keep: bool) -> Seat:
        seat = self.find_seat(old)
        if seat is None:
            hint = suggest(old, [each.reviewer for each in self.seats])
            raise InvalidInputError(say("review.no_such_reviewer", name=old, hint=hint), "old")
        if seat.submitted:
            raise ConflictError(say("review.scores_stay", name=old), "old")
        if seat.sent_back and not keep:
            raise ConflictError(say("review.scores_stay", name=old), "afresh")
        if self.find_seat(new):
            raise ConflictError(say("review.already_reviews", name=new), "new")
        elsewhere = (former for s in self.seats if s is not seat for former in s.predecessors)
        if any(former.reviewer == new and former.kept for former in elsewhere):
            raise ConflictError(say("review.would_score_twice", name=new), "new")
        return seat

    def hand_over(self, seat: Seat, new: str, kept: Collection[int], begun: list[int]) -> None:
        former = Predecessor(
            number=seat.number, reviewer=seat.reviewer, kept=sorted(kept), unfinished=begun
        )
        seat.predecessors.append(former)
        seat.sent_back = [case for case in seat.sent_back if case not in kept]
        seat.number = max(self.reviewers) + 1
        seat.reviewer = new


class Sheet(Document):
    """One reviewer on one case. Here `marks.ratings` is by model, not by label.

    `second_reviews` is how many there had been when it was saved.
    """

    review: str
    case: int
    seat: int
    task: str
    position: int
    marks: MarksSpec = Field(default_factory=MarksSpec)
    done: bool = False
    second_reviews: int = 0

    @property
    def is_half_done(self) -> bool:
        is_rated = any(rating != RatingSpec() for rating in self.marks.ratings.values())
        return not self.done and (is_rated or self.marks.doubtful)

    def key(self) -> str:
        return f"{case_key(self.review, self.case)}{self.seat:06}"

    def tags(self) -> tuple[str, ...]:
        return (seat_tag(self.review, self.seat),)


class Ruling(Message):
    """`reviewer` saved it last, and wrote each part for which no other writer is named."""

    reviewer: str
    overruling: OverrulingSpec
    send_back: str = ""
    sent_back_by: str = ""
    scored_by: dict[str, str] = Field({}, description="By model.")
    noted_by: dict[str, str] = Field({}, description="By model: its note and highlights.")

    def crediting(self, before: "Ruling | None") -> "Ruling":
        """What is as it was `before` stays its writer's."""
        if before is None:
            return self
        ruling = self.model_copy(deep=True)
        if self.send_back and self.send_back == before.send_back:
            ruling.sent_back_by = before.sent_back_by or before.reviewer
        for model, rating in self.overruling.ratings.items():
            earlier = before.overruling.ratings.get(model, RatingSpec())
            if rating.scores == earlier.scores:
                ruling.scored_by[model] = before.scored_by.get(model, before.reviewer)
            if (rating.note, rating.highlights) == (earlier.note, earlier.highlights):
                ruling.noted_by[model] = before.noted_by.get(model, before.reviewer)
        return ruling

    def by_writer(self) -> dict[str, dict[str, RatingSpec]]:
        """Each writer's part of the ratings, by model."""
        parts: dict[str, dict[str, RatingSpec]] = {}
        for model, rating in self.overruling.ratings.items():
            scorer = parts.setdefault(self.scored_by.get(model, self.reviewer), {})
            scorer[model] = RatingSpec(scores=rating.scores)
            noter = parts.setdefault(self.noted_by.get(model, self.reviewer), {})
            noted = noter.setdefault(model, RatingSpec())
            noted.note, noted.highlights = rating.note, rating.highlights
        return parts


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

    def last_sent_back(self, second_review: int) -> SentBack | None:
        for number, ruling in sorted(self.rulings.items(), reverse=True):
            if number <= second_review and ruling.send_back:
                return SentBack(by=ruling.sent_back_by or ruling.reviewer, reason=ruling.send_back)
        return None

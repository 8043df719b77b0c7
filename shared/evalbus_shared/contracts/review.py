"""Human review as reviewers see it, and what the review service can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.contracts.base import Message, Page, Request
from evalbus_shared.contracts.chat import Line
from evalbus_shared.contracts.outputs import Rating
from evalbus_shared.specs.judging import ReviewCriterion
from evalbus_shared.specs.review import MarksSpec, OverrulingSpec


class ReviewerProgress(Message):
    name: str
    cases: int
    done: int = Field(description="Cases that are fully scored, or void.")
    submitted: bool


class Review(Message):
    run: str
    cases: int
    reviewers: list[ReviewerProgress]
    complete: bool = Field(description="Every reviewer has submitted.")
    second_reviews: int = Field(0, description="How many have been submitted.")
    next_case: int | None = Field(None, description="The caller's first case that is not done.")


class ShownAnswer(Message):
    label: str
    text: str
    model: str | None = Field(None, description="Null when the review is blind.")
    dialogue: list[Line] = Field([], description="What came between the input and this reply.")


class ShownCase(Message):
    """One sample with the models' answers side by side. A failed call is not among them."""

    id: int
    number: int = Field(description="Its place in the caller's list, from 1.")
    previous: int | None = None
    next: int | None = None
    task: str
    input: str
    reference: str
    criteria: list[ReviewCriterion]
    answers: list[ShownAnswer]
    clipped: bool = Field(False, description="A text was too long to show whole.")


class Case(ShownCase):
    marks: MarksSpec
    done: bool


class SecondCase(ShownCase):
    """Here an answer's label is its model's name."""

    ratings: list[Rating]
    doubted_by: list[str]
    voided_by: list[str]
    disputed: bool = Field(description="Two scores are over a quarter of the scale apart.")
    overruling: OverrulingSpec


class _AboutRun(Message):
    workspace: str
    run: str


class GetReview(_AboutRun, Request[Review]):
    actor: str


class ListCases(_AboutRun, Request[Page[Case]]):
    """A page may be shorter than `limit`, to stay within a message."""

    actor: str
    cursor: str | None = None
    limit: int = 50


class GetCase(_AboutRun, Request[Case]):
    actor: str
    case: int


class MarkCase(_AboutRun, Request[Case]):
    """Replaces what the actor said about the case before."""

    actor: str
    case: int
    marks: MarksSpec


class SubmitReview(_AboutRun, Request[Review]):
    timeout: ClassVar[float] = 120

    actor: str


class ReplaceReviewer(_AboutRun, Request[Review]):
    """The new reviewer starts afresh. One who has submitted cannot be replaced."""

    old: str
    new: str


class ListSecondCases(_AboutRun, Request[Page[SecondCase]]):
    """Doubtful and disputed cases come first."""

    cursor: str | None = None
    limit: int = 50


class GetSecondCase(_AboutRun, Request[SecondCase]):
    case: int


class OverruleCase(_AboutRun, Request[SecondCase]):
    """A draft, until the second review is submitted."""

    actor: str
    case: int
    overruling: OverrulingSpec


class SubmitSecondReview(_AboutRun, Request[Review]):
    timeout: ClassVar[float] = 120


class ForgetReview(_AboutRun, Request[None]):
    """The run is deleted. It is no error if it had no review."""

"""Human review as reviewers see it, and what the review service can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.domain.base import Message, Page, Paged, RunRequest, WorkspaceRequest
from evalbus_shared.domain.chat import FunctionCall, Line
from evalbus_shared.domain.outputs import Rating
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.judging import ReviewCriterion
from evalbus_shared.domain.specs.review import (
    MarksSpec,
    OverrulingSpec,
    ReplacementSpec,
    RulingSpec,
)


class FormerReviewer(Message):
    name: str
    kept: int = Field(description="Cases on which their scores count.")
    unfinished: list[int] = Field([], description="The ids of the cases that they left half done.")


class ReviewerProgress(Message):
    name: str
    cases: int
    done: int = Field(description="Cases that are fully scored, or void.")
    unfinished: int = Field(0, description="Cases that have some marks, but not every score.")
    submitted: bool
    sent_back: int = Field(0, description="Cases that a second review has opened again.")
    replaces: list[FormerReviewer] = []


class Review(Message):
    run: str
    cases: int
    reviewers: list[ReviewerProgress]
    complete: bool = Field(description="Every reviewer has submitted.")
    second_reviews: int = Field(0, description="How many have been submitted.")
    next_case: int | None = Field(None, description="The caller's first case that is not done.")


class ShownImage(Message):
    """It has a `name` or a `url`."""

    name: str | None = Field(None, description="By which the run serves it.")
    url: str | None = Field(None, description="Where the row says that it is.")


class ShownLine(Line):
    images: list[ShownImage] = []


class AnswerDetails(Message):
    """What there is to read of a reply beside its text."""

    reasoning: str = ""
    tool_calls: list[FunctionCall] = Field([], description="Those that its `text` has as JSON.")
    words: str = Field("", description="What it says beside its tool calls.")
    truncated: bool = Field(False, description="It was cut off at the model's token limit.")


class RowDetails(Message):
    """What the models were given of a row beside the text of its input."""

    system: str = ""
    messages: list[ShownLine] = Field([], description="The input, where it is a conversation.")
    images: list[ShownImage] = []
    columns: dict[str, str] = Field({}, description="Those that the task's prompt uses.")
    choices: list[str] = []
    tools: dict[str, str] = Field({}, description="By name: its description and parameters.")


class ShownAnswer(Message):
    label: str
    text: str
    model: str | None = Field(None, description="Null when the review is blind.")
    dialogue: list[ShownLine] = Field([], description="What came between the input and this reply.")
    afterwards: list[ShownLine] = Field([], description="What the user said last, such as a stop.")
    details: AnswerDetails = Field(default_factory=AnswerDetails)


class SentBack(Message):
    """A second review's request that the reviewers look at a case again."""

    by: str
    reason: str


class ShownCase(Message):
    """One sample with the models' answers side by side. A failed call is not among them."""

    id: int = Field(description="The same for everyone: the sample's place in the run, from 1.")
    number: int = Field(description="Its place in the caller's list, from 1.")
    previous: int | None = None
    next: int | None = None
    task: str
    input: str
    input_in_dialogues: bool = Field(
        False, description="Each answer's `dialogue` has it in its place, as after a greeting."
    )
    reference: str
    details: RowDetails = Field(default_factory=RowDetails)
    criteria: list[ReviewCriterion]
    answers: list[ShownAnswer]
    clipped: bool = Field(False, description="A text was too long to show whole.")
    revision: str = Field("", description="Save with it, so that no newer change is overwritten.")
    sent_back: SentBack | None = None


class Case(ShownCase):
    marks: MarksSpec
    done: bool
    locked: bool = Field(False, description="Its marks cannot be changed now.")


class SecondCase(ShownCase):
    """Here an answer's label is its model's name."""

    ratings: list[Rating]
    unfinished: list[Rating] = Field([], description="Of replaced reviewers. They do not count.")
    doubted_by: list[str]
    voided_by: list[str]
    disputed: bool = Field(description="Two scores are over a quarter of the scale apart.")
    overruling: OverrulingSpec = Field(description="The draft, or else the one that counts.")
    send_back: str = Field("", description="The draft's reason for sending the case back.")
    draft: bool = Field(False, description="There is a change that has not been submitted.")
    submitted: OverrulingSpec | None = Field(None, description="The overruling that counts.")


class GetReview(RunRequest[Review]): ...


class ListCases(Paged, RunRequest[Page[Case]]): ...


class GetCase(RunRequest[Case]):
    case: int


class MarkCase(RunRequest[Case]):
    """Replaces what the actor said about the case before."""

    case: int
    marks: MarksSpec
    revision: str | None = None


class SubmitReview(RunRequest[Review]):
    timeout: ClassVar[float] = 120


class ReplaceReviewer(RunRequest[Review]):
    """One who has submitted cannot be replaced."""

    timeout: ClassVar[float] = 120

    spec: ReplacementSpec


class ListSecondCases(Paged, RunRequest[Page[SecondCase]]):
    """Doubtful and disputed cases come first."""


class GetSecondCase(RunRequest[SecondCase]):
    case: int


class OverruleCase(RunRequest[SecondCase]):
    """A draft, until the second review is submitted."""

    case: int
    ruling: RulingSpec
    revision: str | None = None


class SubmitSecondReview(RunRequest[Review]):
    timeout: ClassVar[float] = 120


class ReopenReview(RunRequest[None]):
    """Tells the registry that cases were sent back to these reviewers. The run keeps its report."""

    reviewers: list[str]


class ListOpenReviews(Paged, WorkspaceRequest[Page[Run]]):
    """Asks the registry for the runs that await review or have cases sent back, newest first."""


class IsReviewOpen(RunRequest[bool]):
    """Of a run that has ended: whether a second review is drafted, or is not yet in its report."""

"""What the answer, score, judge and review steps write.

Each record is about one `position` and `repeat`. Work that was never tried, because the budget ran
out or the model was stopped, has no record.
"""

from dataclasses import dataclass
from operator import not_
from typing import Literal, NamedTuple

from pydantic import Field, JsonValue

from evalbus_shared.contracts.base import Message, Stored, Text, Worded
from evalbus_shared.contracts.chat import ChatMessage, ToolCall
from evalbus_shared.messages import say
from evalbus_shared.specs.models import Price

CAPTURED = "captured"  # where a row has what was captured beside its answer
Captured = dict[str, JsonValue]
LOGPROBS = "logprobs"  # what is captured on a task with `choices`: a number for each option

ENVIRONMENT, USER = "environment", "user"


class RecordId(NamedTuple):
    position: int
    repeat: int

    @classmethod
    def of(cls, record: "Answer | Verdict") -> "RecordId":
        return cls(record.position, record.repeat)


class Failure(Worded):
    """`cause` is a few words that many samples share, such as "HTTP 500" or "timeout"."""

    cause: Text
    detail: Text = ""

    def by(self, judge: str) -> "Failure":
        """The same, as the failure of one judge of a panel."""
        return Failure(cause=say("common.at", place=judge, problem=self.cause), detail=self.detail)

    def of(self, party: str) -> "Failure":
        """The same, as the failure of the `ENVIRONMENT` or the `USER`."""
        return Failure(cause=say(f"cause.of_{party}", cause=self.cause), detail=self.detail)

    def __str__(self) -> str:
        if not self.detail:
            return self.cause
        return say("common.at", place=self.cause, problem=self.detail)


class Usage(Message):
    """What one record cost, retries included. A token count is None when it is not known."""

    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency: float | None = Field(None, description="Seconds, of the last call.")
    first_token: float | None = Field(None, description="Seconds, when streaming.")
    reused: bool = False
    token_time: float | None = Field(
        None, exclude_if=not_, description="Seconds for each token after the first, when streaming."
    )
    sent_at: float | None = Field(None, exclude_if=not_, description="Of the last call: Unix time.")
    earlier_calls: list[tuple[float, float]] | None = Field(
        None, exclude_if=not_, description="The `sent_at` and `latency` of each."
    )


@dataclass(slots=True)
class Spent:
    """All that was sent to one model on one task at one price, whatever became of the replies."""

    task: int
    model: int | None  # its place in the plan, or None for a judge
    price: Price | None = None
    calls: int = 0
    unknown: int = 0  # replies that came without their token counts
    input_tokens: int | None = None
    output_tokens: int | None = None
    is_user: bool = False  # the calls went to the simulated user that `model` talked to
    judge: str = ""  # the judge's id


class Conversation(Message):
    """Every message sent and received. A reply may have `reasoning`, and a result `is_error`."""

    messages: list[ChatMessage]
    opening: int = Field(description="How many of them the row and the prompt gave at the start.")
    is_recorded: bool = Field(False, description="It is from a log, and was not held by evalbus.")
    attempt: int = Field(0, description="How often a retry has started it again.")
    figures: dict[str, float] = Field({}, description="What the environment's `verify` gave.")
    user_usage: Usage | None = None


class Answer(Message):
    position: int
    repeat: int = 0
    text: str = Field("", description="The reply without its reasoning.")
    value: JsonValue = Field(None, description="The reply as it came, when that was not text.")
    reasoning: str | None = None
    truncated: bool = False
    error: Failure | None = None
    usage: Usage | None = None
    finish: str | None = Field(None, description="Why a live reply ended.")
    unknown_finish: str | None = Field(None, description="A reason that was taken for `stop`.")
    tool_calls: list[ToolCall] | None = None
    words: str | None = Field(None, description="What the reply says beside its tool calls.")
    captured: Captured | None = None
    conversation: Conversation | None = None


class AnswerChunk(Stored):
    answers: list[Answer]


class Score(Message):
    """The rule metrics of one answer, by metric label. A failed call has no score."""

    position: int
    repeat: int = 0
    figures: dict[str, dict[str, float]] = {}
    bleu: dict[str, list[int]] = Field(
        {}, description="Answer length, reference length, four matches, four totals."
    )
    errors: dict[str, Failure] = {}
    not_applicable: dict[str, list[str]] | None = Field(
        None, exclude_if=not_, description="The figures that the row does not ask for."
    )
    empty: dict[str, list[str]] | None = Field(
        None,
        exclude_if=not_,
        description="Those of an empty answer that may not have their worst score yet.",
    )


class ScoreChunk(Stored):
    scores: list[Score]
    signatures: dict[str, str] = Field({}, description="sacrebleu's, by metric label.")
    names: dict[str, list[str]] = Field(
        {}, exclude_if=not_, description="Of each metric's figures, even those left out."
    )


Winner = Literal["a", "b", "tie"]


class Claim(Message):
    """One thing that an answer states, and whether the context bears it out."""

    text: str
    supported: bool
    reason: str = ""


class Verdict(Message):
    """A judge on one answer (`scores`, by figure) or on a pair (`winners`).

    `winners` has the verdict with model a shown first, then with model b shown first. Both name
    the model that won, not the place where it was shown.
    """

    position: int
    repeat: int = 0
    scores: dict[str, float] = {}
    winners: list[Winner] = []
    reasons: list[str] = []
    error: Failure | None = None
    usage: Usage | None = None
    unknown_finish: str | None = None
    turn_scores: list[dict[str, float]] = Field([], description="With `per_turn`.")
    claims: list[Claim] = []
    passages: list[str] = Field([], description="What the claims were checked against.")


class VerdictChunk(Stored):
    verdicts: list[Verdict]


class Highlight(Message):
    """A passage of an answer, by code points."""

    start: int
    end: int
    comment: str = ""


class Rating(Message):
    """One reviewer on the first repeat of one model's answer."""

    model: str
    reviewer: str
    scores: dict[str, float]
    note: str = ""
    highlights: list[Highlight] = []


class Handover(Message):
    """A reviewer's replacement, and what became of their finished scores on one case."""

    old: str
    new: str
    kept: bool
    dropped: bool


class RatedCase(Message):
    task: str
    position: int
    ratings: list[Rating]
    overruled: list[Rating] = Field([], description="The second review's scores, which win.")
    doubtful: bool = False
    void: bool = False
    sent_back: bool = False
    handovers: list[Handover] = []


class Ratings(Stored):
    cases: list[RatedCase]


class FunctionResult(Message):
    """A line of the `answers` of a `function`. A row has one line for each repeat."""

    row: int
    value: JsonValue = None
    raised: Failure | None = None

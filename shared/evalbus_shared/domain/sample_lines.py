"""A report's samples: each question with its answers and their scores."""

from collections.abc import Container, Mapping
from operator import not_
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import asdict
from pydantic import Field, JsonValue

from evalbus_shared.domain.base import HasMessages, Message, Text, codes_of
from evalbus_shared.domain.chat import ChatMessage, ToolCall
from evalbus_shared.domain.messages import plain
from evalbus_shared.domain.outputs import (
    Captured,
    Claim,
    Failure,
    Rating,
    StoredExplanation,
    Usage,
    Winner,
)
from evalbus_shared.domain.review import ShownImage
from evalbus_shared.domain.structs import Json, Struct, whole_json

_RECORD_COLUMNS = (
    *("task", "id", "category", "input", "reference"),
    *("model", "repeat", "answer", "error", "wrong", "truncated"),
)
_USAGE_COLUMNS = ("input_tokens", "output_tokens", "latency", "first_token")


# By scorer's label: how many had each cause, commonest first.
Causes = dict[str, dict[str, int]]
MOST_CAUSES_LISTED = 50  # for each scorer
Columns = dict[str, JsonValue]
Only = Literal["wrong", "failed", "disagreeing", "mislabelled", "split"]


class Explanation(HasMessages):
    """Why one scorer gave an answer its score."""

    read: str | None = Field(None, description="What it took the answer, or the verdict, to be.")
    cause: str | None = Field(None, description="A short word to count and filter by.")
    reason: Text | None = Field(None, description="A sentence, or the judge's own words.")


class LabelCheck(Message):
    """An answer's label, and how one scorer's verdict stands to it."""

    label: str
    agrees: bool | None = Field(description="Null if the scorer gave no verdict.")


class SampleMatch(HasMessages):
    """The judge, or a rule, on two answers. `reasons` has one for each order."""

    a: str
    b: str
    repeat: int = 0
    winner: Winner | None = None
    inconsistent: bool = False
    reasons: list[str] = []
    error: Text | None = None


class SampleVerdict(Message):
    """What one model under `judges` said of an answer."""

    label: str
    judge: str
    reasons: list[str] = []
    claims: list[Claim] = []
    passages: list[str] = Field([], description="What the claims were checked against.")


class _HasScores:
    """What is asked of an answer, as it is stored and as it is shown."""

    __slots__ = ()

    if TYPE_CHECKING:
        answer: str | None
        error: str | None
        scores: dict[str, dict[str, float]]
        score_errors: dict[str, Failure]
        usage: Usage | None
        against: dict[str, LabelCheck]

    def is_mislabelled(self, scorer: str | None = None) -> bool:
        """Whether that scorer, or any, disagrees with the answer's label."""
        checks = self.against.items()
        return any(each.agrees is False and scorer in (None, label) for label, each in checks)

    @property
    def failed(self) -> bool:
        return self.error is not None or bool(self.score_errors)

    def flat_scores(self) -> dict[str, float]:
        """By the figure's full name."""
        groups = self.scores.items()
        return {f"{group}.{name}": each for group, own in groups for name, each in own.items()}

    def measure(self, name: str) -> float | None:
        """A figure, `latency` or `length`."""
        if name == "latency":
            return self.usage.latency if self.usage else None
        if name == "length":
            return None if self.answer is None else len(self.answer)
        return self.flat_scores().get(name)


class ScoredAnswer(HasMessages, _HasScores):
    model: str
    repeat: int = 0
    answer: str | None = Field(None, description="Null when the call failed.")
    error: Text | None = Field(None, description="Why the call, or a rule metric, failed.")
    error_cause: Text | None = Field(None, description="The part of `error` that samples share.")
    scores: dict[str, dict[str, float]] = {}
    score_errors: dict[str, Failure] = Field({}, description="By metric or judge.")
    explanations: dict[str, Explanation] = Field(
        default_factory=dict, description="By metric or judge, where it has something to say."
    )
    against: dict[str, LabelCheck] = Field(
        default_factory=dict, description="By metric or judge, if the answer has a label for it."
    )
    wrong: bool = Field(False, description="The task's figure is in the worse half of its scale.")
    truncated: bool = False
    reasoning: str | None = None
    judge_reasons: list[str] = []
    ratings: list[Rating] = Field([], description="The reviewers' first scores.")
    overruled: list[Rating] = Field([], description="The second review's, which count instead.")
    usage: Usage | None = None
    finish: str | None = Field(None, description="Why it ended, such as stop, length or refusal.")
    tool_calls: list[ToolCall] | None = None
    text: str | None = Field(None, description="The reply's words. With tool calls, not `answer`.")
    captured: Captured | None = None
    transcript: list[ChatMessage] | None = Field(None, description="Of a conversation.")
    verdicts: list[SampleVerdict] | None = Field(None, description="Of the task's `judges`.")
    row: Columns | None = Field(
        None, exclude_if=not_, description="If this repeat has another row than its sample's."
    )


class Question(Message):
    task: str
    id: str
    position: int
    category: str | None = None
    input: JsonValue = None
    images: list[ShownImage] | None = Field(None, description="Those of `fields.images`.")
    reference: JsonValue = None
    row: Columns = Field(default_factory=dict, description="The dataset's other columns.")


class SampleResult(Question):
    """One sample with every model's answers, side by side."""

    answers: list[ScoredAnswer]
    matches: list[SampleMatch] = []
    disagreeing: bool = False


class StoredAnswer(Struct, _HasScores):
    """A `ScoredAnswer` as a report writes it."""

    model: str
    repeat: int = 0
    answer: str | None = None
    error: str | None = None
    error_cause: str | None = None
    scores: dict[str, dict[str, float]] = {}
    score_errors: dict[str, Failure] = {}
    explanations: dict[str, StoredExplanation] = {}
    against: dict[str, LabelCheck] = {}
    wrong: bool = False
    truncated: bool = False
    reasoning: str | None = None
    judge_reasons: list[str] = []
    ratings: list[Rating] = []
    overruled: list[Rating] = []
    usage: Usage | None = None
    finish: str | None = None
    tool_calls: list[ToolCall] | None = None
    text: str | None = None
    captured: dict[str, Json] | None = None
    transcript: list[ChatMessage] | None = None
    verdicts: list[SampleVerdict] | None = None
    row: dict[str, Json] | None = None
    codes: Json = None

    def fail(self, error: str, cause: str) -> None:
        self.error, self.error_cause = error, cause
        self.codes = codes_of(error=error, error_cause=cause)


class StoredSample(Struct):
    """A `SampleResult` as a report writes it."""

    task: str
    id: str
    position: int
    answers: list[StoredAnswer]
    category: str | None = None
    input: Json = None
    images: list[ShownImage] | None = None
    reference: Json = None
    row: dict[str, Json] = {}
    matches: list[SampleMatch] = []
    disagreeing: bool = False


class StoredLine(NamedTuple):
    sample: StoredSample
    answer: StoredAnswer

    @property
    def matches(self) -> list[SampleMatch]:
        model, repeat = self.answer.model, self.answer.repeat
        return [m for m in self.sample.matches if m.repeat == repeat and model in (m.a, m.b)]

    def fields(self) -> dict[str, Any]:
        """Those of its `SampleLine`, which would take ten times as long to make."""
        sample, answer = self
        fields = {name: getattr(sample, name) for name in _QUESTION_FIELDS}
        fields |= _without_empty_codes(answer)
        fields["row"] = answer.row or sample.row
        if not answer.tool_calls:  # Then it is stored only once.
            fields["text"] = answer.answer
        whys = answer.explanations.items()
        fields["explanations"] = {label: _without_empty_codes(why) for label, why in whys}
        fields["against"] = {label: vars(check) for label, check in answer.against.items()}
        fields["matches"] = self.matches
        return fields

    def shown(self) -> "SampleLine":
        return SampleLine.model_validate_json(whole_json(self.fields()))


_QUESTION_FIELDS = tuple(Question.model_fields)


def _without_empty_codes(struct: StoredAnswer | StoredExplanation) -> dict[str, Any]:
    fields = asdict(struct)
    if not struct.codes:
        del fields["codes"]
    return fields


class SampleLine(ScoredAnswer, Question):
    """One answer, as a line of samples.jsonl."""

    row: Columns = Field(default_factory=dict, description="The dataset's other columns.")
    matches: list[SampleMatch] = []

    def record(self, figures: Container[str] = ()) -> Columns:
        """One flat row for a data frame. It has a column for each figure, and `detail_columns`."""
        explanations = {label: vars(each) for label, each in self.explanations.items()}
        against = {label: vars(each) for label, each in self.against.items()}
        fields = vars(self) | {"error": self.error and plain(self.error)}
        scores = self.flat_scores()
        details = detail_columns(explanations, against, self.row, figures or scores)
        return main_columns(fields) | scores | details


def main_columns(fields: Mapping[str, Any]) -> Columns:
    """Of a line with those fields: its question, its answer and its usage."""
    columns = {name: fields[name] for name in _RECORD_COLUMNS}
    return columns | {name: getattr(fields["usage"], name, None) for name in _USAGE_COLUMNS}


def detail_columns(
    explanations: Mapping[str, Columns],
    against: Mapping[str, Columns],
    row: Columns,
    figures: Container[str],
) -> Columns:
    """`explanations.LABEL.cause`, `against.LABEL.label` and the like, and `row.COLUMN`.

    A name that is among the `figures`, as when a metric is labelled `row`, gets `_` in front.
    """
    columns: Columns = {}
    for label, explanation in explanations.items():
        for part in ("read", "cause", "reason"):
            columns[f"explanations.{label}.{part}"] = explanation.get(part)
    for label, check in against.items():
        columns |= {f"against.{label}.{part}": check.get(part) for part in ("label", "agrees")}
    columns |= {f"row.{name}": value for name, value in row.items()}
    return {_apart_from(figures, name): value for name, value in columns.items()}


def _apart_from(figures: Container[str], name: str) -> str:
    return _apart_from(figures, f"_{name}") if name in figures else name


class SampleFilter(Message):
    model: str | None = None
    task: str | None = None
    category: str | None = None
    only: Only | None = None
    figure: str | None = Field(None, max_length=400, description="What `only` and `cause` go by.")
    cause: str | None = Field(
        None, min_length=1, max_length=400, description="Given by any scorer, or by the `figure`'s."
    )
    search: str | None = Field(
        None, min_length=1, max_length=400, description="Text in the input or answer, in any case."
    )
    sort: str | None = Field(
        None,
        min_length=1,
        max_length=400,
        description="A figure, `latency` or `length`. It rises, or with `-` in front it falls.",
    )

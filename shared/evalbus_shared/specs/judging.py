"""How an LLM judge and human reviewers are asked to score."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalbus_shared.formats import added
from evalbus_shared.specs.base import (
    AS_MAPPING,
    AS_TEXT,
    BY_SHAPE,
    Description,
    Name,
    Spec,
    mistake,
    refuse_repeats,
)
from evalbus_shared.specs.models import ModelChoice

Language = Literal["en", "zh"]
Guidance = Annotated[str, Field(max_length=20_000)]


def _rising(scale: list[float]) -> list[float]:
    if scale[0] >= scale[1]:
        raise ValueError("write the lowest score first, such as [1, 5]")
    return scale


Scale = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_rising)]


class Criterion(Spec):
    name: Name
    guide: Guidance = ""


class RubricSpec(Spec):
    """What the judge is told. A `name` alone means a registered or preset rubric."""

    name: Name = "rubric"
    description: Description = ""
    language: Language | None = Field(None, description="By default, that of the task's data.")
    persona: Guidance = ""
    task: Guidance = ""
    include_question: bool | None = Field(None, description="By default, yes.")
    include_reference: bool | None = Field(None, description="By default, if the row has one.")
    context: list[str] = Field([], max_length=50, description="More columns to show.")
    strategy: Guidance = Field("", description="How to score.")
    criteria: list[Criterion] = Field([], max_length=20)
    scale: Scale = Field([1, 5])

    @model_validator(mode="after")
    def _criteria_differ(self) -> Self:
        refuse_repeats("criteria", (criterion.name for criterion in self.criteria))
        return self


RubricChoice = Annotated[Annotated[Name, AS_TEXT] | Annotated[RubricSpec, AS_MAPPING], BY_SHAPE]


class JudgeSpec(Spec):
    model: ModelChoice
    mode: Literal["score", "compare"] = "score"
    rubric: RubricChoice = "correctness"
    baseline: Name | None = Field(None, description="Compare with this model, not every pair.")
    per_turn: bool = added(False, format=2, description="Score each reply of a conversation.")

    @model_validator(mode="after")
    def _baseline_is_compared(self) -> Self:
        if self.baseline is not None and self.mode != "compare":
            raise mistake("baseline", "this key needs `mode: compare`")
        if self.per_turn and self.mode != "score":
            raise mistake("per_turn", "this key needs `mode: score`; a pair is compared whole")
        return self


class ReviewCriterion(Criterion):
    scale: Scale = Field([1, 5])


class ReviewSpec(Spec):
    criteria: list[ReviewCriterion] = Field(min_length=1, max_length=20)
    reviewers: list[Name] = Field(min_length=1, max_length=100)
    blind: bool = True
    sample: int | None = Field(None, ge=1, le=10**9, description="Review this many, at random.")

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        refuse_repeats("criteria", (criterion.name for criterion in self.criteria))
        refuse_repeats("reviewers", self.reviewers)
        return self

"""What reviewers write: their marks on a case, and a second review's overruling of them."""

from typing import Self

from pydantic import Field, model_validator

from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import Name, Spec, mistake


class HighlightSpec(Spec):
    """A passage of an answer, counted in code points from 0. `end` is just past it."""

    start: int = Field(ge=0)
    end: int
    comment: str = Field("", max_length=500)

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.end <= self.start:
            raise mistake("end", say("review.empty_highlight"))
        return self


class RatingSpec(Spec):
    scores: dict[str, float] = Field({}, max_length=20, description="By criterion.")
    note: str = Field("", max_length=4000)
    highlights: list[HighlightSpec] = Field([], max_length=50)


class MarksSpec(Spec):
    """All that one reviewer says about one case. It may be unfinished."""

    ratings: dict[str, RatingSpec] = Field({}, max_length=50, description="By the answer's label.")
    doubtful: bool = False
    void: bool = Field(False, description="Leaves the case out of the figures. It needs no scores.")


class OverrulingSpec(Spec):
    """A second review of one case. The reviewers' scores stand where it gives none."""

    ratings: dict[str, RatingSpec] = Field({}, max_length=50, description="By model.")
    void: bool | None = Field(None, description="By default, void if any reviewer said so.")


class RulingSpec(OverrulingSpec):
    """All that a second review says about one case."""

    send_back: str = Field(
        "", max_length=1000, description="Why its reviewers must look at the case again."
    )


class ReplacementSpec(Spec):
    old: Name
    new: Name
    afresh: bool = Field(
        False, description="Drop the cases that `old` finished, and give `new` them all."
    )

"""What the scorer and the judge can be asked."""

from typing import Literal

from pydantic import Field, JsonValue

from evalbus_shared.domain.base import HasMessages, Request, Text
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.plan import FigureInfo, PlannedMetric
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import GradingSpec, Language, RubricSpec


class CheckMetrics(Request[list[PlannedMetric]]):
    """Refuses unknown metrics and bad options under `place`, and fills in `figures`."""

    metrics: list[PlannedMetric]
    place: str


class MetricInfo(HasMessages):
    name: str
    summary: Text
    column: str | None = Field(None, description="Its own reference column, tried first.")
    figures: list[FigureInfo] = Field([], description="Empty for a plug-in.")
    options: dict[str, JsonValue] = Field({}, description="Each option, with its default.")


class ListMetrics(Request[list[MetricInfo]]):
    """The built-in metrics, then those of installed packages."""


class CheckRubric(Request[dict[Language, RubricSpec]]):
    """Refuses a bad rubric under `place`, and gives its whole wording for both languages.

    A rubric with no criteria names a preset, and its keys that are set replace the preset's.
    """

    rubric: RubricSpec
    place: str


class ListPresetRubrics(Request[list[RubricSpec]]):
    language: Language = "en"


class PreviewJudgePrompt(Request[list[ChatMessage]]):
    """The exact messages that the judge gets: about one answer, or two in compare mode.

    `language` is that of the data; a rubric that names its own keeps it.
    """

    rubric: RubricSpec
    sample: Sample
    answer: str
    other_answer: str = ""
    mode: Literal["score", "compare"] = "score"
    language: Language = "en"
    grading: GradingSpec | None = Field(None, description="In place of the rubric.")

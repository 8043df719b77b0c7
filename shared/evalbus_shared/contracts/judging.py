"""What the judge can be asked."""

from typing import Literal

from pydantic import Field

from evalbus_shared.contracts.base import Request
from evalbus_shared.contracts.chat import ChatMessage
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.specs.judging import GradingSpec, Language, RubricSpec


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

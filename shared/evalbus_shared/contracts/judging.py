"""What the judge can be asked."""

from typing import Literal

from evalbus_shared.contracts.base import Request
from evalbus_shared.specs.judging import RubricSpec


class CheckRubric(Request[dict[Literal["en", "zh"], RubricSpec]]):
    """Refuses a bad rubric under `place`, and gives its whole wording for both languages.

    A rubric with no criteria names a preset, and its keys that are set replace the preset's.
    """

    rubric: RubricSpec
    place: str

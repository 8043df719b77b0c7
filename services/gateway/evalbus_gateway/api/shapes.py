"""What several routes take in their path or query."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import Name, Spec

MAX_PAGE = 500

_MOST_DIGITS = 18

RunId = Annotated[Name, Field(description="The run's id.")]
Cursor = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


class Paging(Spec):
    cursor: Cursor | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=MAX_PAGE, description="A page of large items may be shorter.")

    def offset(self) -> int:
        """For a list whose cursor counts its items."""
        start = self.cursor or "0"
        if not (start.isdecimal() and len(start) <= _MOST_DIGITS):
            raise InvalidInputError(say("progress.bad_cursor"), "cursor")
        return int(start)

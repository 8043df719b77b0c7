"""What several routes take in their path or query."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalbus_shared.domain.specs.base import Name, Spec
from evalbus_shared.platform.store.paging import number_in

MAX_PAGE = 500


RunId = Annotated[Name, Field(description="The run's id.")]
Cursor = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


class Paging(Spec):
    cursor: Cursor | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=MAX_PAGE, description="A page of large items may be shorter.")

    def offset(self) -> int:
        """For a list whose cursor counts its items."""
        return number_in(self.cursor)

"""What a workspace may spend in a month, and how long it keeps its runs."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalbus_shared.domain.specs.base import Spec
from evalbus_shared.domain.specs.evals import Budget

Month = Annotated[str, StringConstraints(pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])$")]


class MonthlyCap(Budget):
    """For all of a workspace's calls in a calendar month, in UTC. What is left out has no cap."""

    @property
    def is_set(self) -> bool:
        return (self.calls, self.tokens, self.cost) != (None, None, None)


class RetentionSpec(Spec):
    days: int | None = Field(
        None, ge=1, le=36_500, description="From a run's end. Without it, no run expires."
    )

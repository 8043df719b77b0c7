"""A workspace's monthly spending, its caps, and the expiry of its runs."""

from typing import ClassVar, Literal

from pydantic import Field

from evalbus_shared.domain.base import Message, RunRequest, WorkspaceRequest
from evalbus_shared.domain.costs import CostBounds
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.quotas import MonthlyCap, RetentionSpec

# A workspace's admins set its `cap`. Only the installation's administrators set its `ceiling`.
CapKind = Literal["cap", "ceiling"]


class Amounts(Message):
    calls: int = 0
    tokens: int = Field(0, description="Estimated where an endpoint reported none.")
    cost: float | None = Field(None, description="Of the calls with a price. Null if none had.")
    cost_bounds: CostBounds | None = Field(None, description="Null if the cost is exact.")
    unpriced_calls: int = Field(0, description="Those that `cost` leaves out.")
    free_calls: int = Field(0, description="At a price of 0, so a cap on cost never stops them.")


class NamedAmounts(Amounts):
    name: str


class MonthlySpending(Message):
    month: str = Field(description="Such as 2026-03, in UTC.")
    total: Amounts
    by_model: list[NamedAmounts] = Field(description="By the name that is sent to the endpoint.")
    by_member: list[NamedAmounts]
    allowed: MonthlyCap = Field(description="The lower of the cap and the ceiling, as of now.")
    used_up: CapKind | None = Field(
        None, description="What allows no more calls in the present month. The ceiling, if both."
    )


class GetMonthlySpending(WorkspaceRequest[MonthlySpending]):
    month: str | None = None


class GetMonthlyCap(WorkspaceRequest[MonthlyCap]):
    kind: CapKind


class SetMonthlyCap(WorkspaceRequest[MonthlyCap]):
    kind: CapKind
    cap: MonthlyCap
    revision: str | None = None


class GetRetention(WorkspaceRequest[RetentionSpec]): ...


class SetRetention(WorkspaceRequest[RetentionSpec]):
    spec: RetentionSpec
    revision: str | None = None


class RetentionPreview(Message):
    runs: int = Field(description="How many would expire at once.")


class PreviewRetention(WorkspaceRequest[RetentionPreview]):
    timeout: ClassVar[float] = 120

    spec: RetentionSpec


class KeepRun(RunRequest[Run]):
    keep: bool

"""What a workspace spends and may spend, and how long it keeps its runs."""

from pydantic import Field

from evalbus_gateway import blinding
from evalbus_gateway.api.shapes import RunId
from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.domain.quotas import (
    GetMonthlyCap,
    GetMonthlySpending,
    GetRetention,
    KeepRun,
    MonthlySpending,
    PreviewRetention,
    RetentionPreview,
    SetMonthlyCap,
    SetRetention,
)
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.base import Spec
from evalbus_shared.domain.specs.quotas import Month, MonthlyCap, RetentionSpec

routes = Routes("Spending and retention")


class SpendingQuery(Spec):
    month: Month | None = Field(None, description="Such as 2026-03. By default, this one in UTC.")


@routes.get("/spending", "viewer")
async def get_spending(call: Call, query: SpendingQuery) -> MonthlySpending:
    """Tell what the workspace spent in a month, by model and by member."""
    return await call.ask(GetMonthlySpending(month=query.month))


@routes.get("/spending/cap", "viewer", revised=MonthlyCap)
async def get_cap(call: Call) -> MonthlyCap:
    """Get the monthly cap that the workspace's admins set."""
    return await call.ask(GetMonthlyCap(kind="cap"))


@routes.put("/spending/cap", "admin", revised=MonthlyCap)
async def set_cap(call: Call, body: MonthlyCap) -> MonthlyCap:
    """Replace the workspace's own monthly cap. The ceiling holds whatever this says."""
    return await call.ask(SetMonthlyCap(kind="cap", cap=body, revision=call.revision))


@routes.get("/spending/ceiling", "viewer", revised=MonthlyCap)
async def get_ceiling(call: Call) -> MonthlyCap:
    """Get the monthly cap that the installation's administrators set for the workspace."""
    return await call.ask(GetMonthlyCap(kind="ceiling"))


@routes.put("/spending/ceiling", "administrator", revised=MonthlyCap)
async def set_ceiling(call: Call, body: MonthlyCap) -> MonthlyCap:
    """Replace the monthly cap that the workspace's own admins cannot lift."""
    return await call.ask(SetMonthlyCap(kind="ceiling", cap=body, revision=call.revision))


@routes.get("/retention", "viewer", revised=RetentionSpec)
async def get_retention(call: Call) -> RetentionSpec:
    """Tell for how many days the workspace keeps a run that has ended."""
    return await call.ask(GetRetention())


@routes.put("/retention", "admin", revised=RetentionSpec)
async def set_retention(call: Call, body: RetentionSpec) -> RetentionSpec:
    """Let runs expire by age. Those that are already too old are deleted at once."""
    return await call.ask(SetRetention(spec=body, revision=call.revision))


@routes.post("/retention/dry-run", "admin", changes=False)
async def preview_retention(call: Call, body: RetentionSpec) -> RetentionPreview:
    """Count the runs that would expire at once. Nothing is changed."""
    return await call.ask(PreviewRetention(spec=body))


@routes.put("/runs/{id}/keep", "developer")
async def keep_run(call: Call, id: RunId) -> Run:
    """Mark a run to keep, so that it never expires."""
    return await blinding.ask_for_run(call, KeepRun(run=id, keep=True))


@routes.delete("/runs/{id}/keep", "developer")
async def stop_keeping_run(call: Call, id: RunId) -> Run:
    """Let a run expire like any other."""
    return await blinding.ask_for_run(call, KeepRun(run=id, keep=False))

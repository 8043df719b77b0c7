"""Submitting, following and steering runs."""

from typing import Annotated

from pydantic import Field

from evalbus_gateway import blinding
from evalbus_gateway.api.shapes import Paging, RunId
from evalbus_gateway.call import Call
from evalbus_gateway.preset_tasks import with_presets_registered
from evalbus_gateway.routes import Routes
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.catalogue import DraftPlan
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.previews import DryRun, PreviewRun
from evalbus_shared.domain.quotas import GetMonthlySpending
from evalbus_shared.domain.runs import (
    CancelRun,
    DeleteRun,
    EstimateRescore,
    GetRun,
    GetRunLog,
    GetRunSpec,
    GetRunSpending,
    ListRuns,
    ListSavedAnswers,
    LogLine,
    RescoreEstimate,
    RescoreRun,
    ResumeRun,
    RetryRun,
    Run,
    RunSpending,
    RunStatus,
    SavedAnswer,
    SubmitRun,
)
from evalbus_shared.domain.specs.base import Name, Spec
from evalbus_shared.domain.specs.evals import EvalSpec, RescoreSpec, ResumeSpec, RetrySpec
from evalbus_shared.platform.process.tracing import current_trace

routes = Routes("Runs")


class LabelFilter(Spec):
    label: list[Annotated[str, Field(max_length=401)]] = Field(
        [], max_length=50, description="KEY=VALUE. A run must have all that are given."
    )

    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for pair in self.label:
            key, equals, value = pair.partition("=")
            if not equals or labels.setdefault(key, value) != value:
                raise InvalidInputError(say("history.key_value"), "label")
        return labels


class RunsQuery(Paging, LabelFilter):
    status: RunStatus | None = None
    benchmark: Name | None = None
    monitors: bool = Field(True, description="Whether their windows' runs are listed too.")


class RunQuery(Spec):
    wait: float = Field(
        0, ge=0, le=10, description="Reply once it is no longer active, or after so many seconds."
    )


class SpecQuery(Spec):
    by_name: bool = Field(False, description="Name a registered model even if it has changed.")


_AT_ONCE = RunQuery()


@routes.post("/runs", "developer", status=201)
async def create_run(call: Call, body: EvalSpec) -> Run:
    """Submit an eval file whose data is registered."""
    spec = await _ready_for_the_registry(call, body)
    return await call.ask(SubmitRun(spec=spec, trace=current_trace(), request_id=call.request_id))


@routes.post("/runs/dry-run", "developer", changes=False)
async def dry_run(call: Call, body: EvalSpec) -> DryRun:
    """Check an eval file, show its first requests and estimate its cost. No model is called."""
    spec = await _ready_for_the_registry(call, body)
    plan = await call.ask(DraftPlan(spec=spec, lists_tools=True))
    month = await call.ask(GetMonthlySpending())
    return await call.ask(PreviewRun(plan=plan, month=month))


@routes.get("/runs", "viewer")
async def list_runs(call: Call, query: RunsQuery) -> Page[Run]:
    """List the runs, newest first."""
    filters = query.model_dump(exclude={"label"})
    page = await call.ask(ListRuns(labels=query.labels(), **filters))
    await blinding.veil(call, page.items)
    return page


@routes.get("/runs/{id}", "viewer")
async def get_run(call: Call, id: RunId, query: RunQuery = _AT_ONCE) -> Run:
    """Get a run's status and progress."""
    return await call.ask(GetRun(run=id, wait=query.wait))


@routes.get("/runs/{id}/spec", "viewer")
async def get_run_spec(call: Call, id: RunId, query: SpecQuery) -> EvalSpec:
    """Get what a run does, without secrets, as an eval file that can be submitted again."""
    await blinding.check_run(call, id)
    return await call.ask(GetRunSpec(run=id, by_name=query.by_name))


@routes.get("/runs/{id}/spending", "viewer")
async def get_run_spending(call: Call, id: RunId) -> RunSpending:
    """Tell what a run has spent so far."""
    return await call.ask(GetRunSpending(run=id))


@routes.get("/runs/{id}/answers", "viewer")
async def list_kept_answers(call: Call, id: RunId, query: Paging) -> Page[SavedAnswer]:
    """List the answers that a run has kept so far, unscored. It needs no report."""
    await blinding.check_run(call, id)
    return await call.ask(ListSavedAnswers(run=id, **query.model_dump()))


@routes.get("/runs/{id}/log", "viewer")
async def get_run_log(call: Call, id: RunId) -> Page[LogLine]:
    """Tell what happened in a run."""
    log = await call.ask(GetRunLog(run=id))
    if await blinding.hides_run(call, id):
        # A warning or an error names a model, and may quote its answer.
        log.items = [line for line in log.items if line.level == "info"]
    return log


@routes.delete("/runs/{id}", "developer")
async def delete_run(call: Call, id: RunId) -> None:
    """Delete a run, with its answers and reports."""
    await call.ask(DeleteRun(run=id))


@routes.post("/runs/{id}/cancel", "developer")
async def cancel_run(call: Call, id: RunId) -> Run:
    """Stop a run. It can be resumed."""
    return await blinding.ask_for_run(call, CancelRun(run=id))


@routes.post("/runs/{id}/resume", "developer", revised=ResumeSpec)
async def resume_run(call: Call, id: RunId, body: ResumeSpec) -> Run:
    """Go on with a paused, cancelled or failed run, with a new budget or keys if they are given."""
    request = ResumeRun(run=id, revision=call.revision, **dict(body))
    return await blinding.ask_for_run(call, request)


@routes.post("/runs/{id}/retry", "developer")
async def retry_run(call: Call, id: RunId, body: RetrySpec) -> Run:
    """Ask again for the failed samples alone, with new keys if they are given."""
    return await blinding.ask_for_run(call, RetryRun(run=id, **dict(body)))


@routes.post("/runs/{id}/rescore", "developer", revised=RescoreSpec)
async def rescore_run(call: Call, id: RunId, body: RescoreSpec) -> Run:
    """Score the same answers again. Only judges that are new or changed are called."""
    await blinding.check_run(call, id)  # a new judge would be sent the answers
    return await call.ask(RescoreRun(run=id, spec=body, revision=call.revision))


@routes.post("/runs/{id}/rescore/dry-run", "developer", changes=False)
async def estimate_rescore(call: Call, id: RunId, body: RescoreSpec) -> RescoreEstimate:
    """Check a rescore, and count the calls that it would make. Nothing is changed."""
    await blinding.check_run(call, id)
    return await call.ask(EstimateRescore(run=id, spec=body))


async def _ready_for_the_registry(call: Call, spec: EvalSpec) -> EvalSpec:
    tasks = await with_presets_registered(call, spec.tasks, spec.prompt)
    spec = spec.model_copy(update={"tasks": tasks})
    await blinding.check_spec(call, spec)
    return spec

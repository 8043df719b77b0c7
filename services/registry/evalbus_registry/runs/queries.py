"""Answers questions about runs and leaderboards."""

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.named_collection import use_tag
from evalbus_registry.planning.parts import PartResolver
from evalbus_registry.runs import restarts
from evalbus_registry.runs.blinding import Blinder
from evalbus_registry.runs.state import (
    IN_HISTORY,
    RunState,
    label_tags,
    model_tag,
    name_tag,
    status_tag,
    task_tag,
)
from evalbus_registry.runs.store import RunStore, newest
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.leaderboards import GetLeaderboard, LeaderboardRow
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.monitors import LABEL
from evalbus_shared.domain.runs import (
    CompletedRun,
    GetReportKey,
    GetRun,
    GetRunInputs,
    GetRunLog,
    GetRunSpec,
    ListCompletedRuns,
    ListRuns,
    LogLine,
    Run,
    RunInputs,
    RunStatus,
)
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask

with lazy_imports():
    from evalbus_registry.planning.restating import Restater
    from evalbus_registry.runs.leaderboards import ranking_request


class RunQueries:
    def __init__(
        self, backends: Backends, catalogue: Catalogue, runs: RunStore, blinder: Blinder
    ) -> None:
        self._blinder = blinder
        self._backends = backends
        self._catalogue = catalogue
        self._runs = runs

    async def get(self, request: GetRun) -> Run:
        if request.wait:
            state = await self._runs.get_once_ended(request.workspace, request.run, request.wait)
        else:
            state = await self._runs.get_shared(request.workspace, request.run)
        run = state.view()
        # Only a rescore needs the plan, and a run that is going on is asked for very often.
        is_read = run.benchmark is not None and not run.status.is_active
        is_published = is_read and (await self._runs.context(state)).plan.published
        run.actions = restarts.actions(state, is_published)
        if request.actor and run.is_telling and await self._blinder.hides(run, request.actor):
            run.veil()
        return run

    async def spec(self, request: GetRunSpec) -> EvalSpec:
        context = await self._runs.read(request.workspace, request.run)
        parts = PartResolver(self._backends, self._catalogue, request.workspace)
        return await Restater(parts, context.plan, request.by_name).spec()

    async def completed(self, request: ListCompletedRuns) -> Page[CompletedRun]:
        """Monitors' runs are no history, and nobody's baseline, unless their label is named."""

        def show(state: RunState) -> CompletedRun | None:
            if state.is_a_window and LABEL not in request.labels:
                return None
            if state.run.status is RunStatus.FAILED and not request.with_failed:
                return None
            return as_completed(state) if request.is_met_by(state.run) else None

        tags = label_tags(request.labels)
        tags += [model_tag(request.model)] if request.model else []
        tags += [name_tag(request.name)] if request.name else []
        tags += [task_tag(request.task)] if request.task else []
        if len(tags) == len(request.labels):  # Unfinished runs have their labels' tags too.
            tags.append(IN_HISTORY if request.with_failed else status_tag(RunStatus.COMPLETED))
        selection = Selection(f"{request.workspace}/", descending=not request.oldest_first)
        return await self._runs.collection.listed(request, selection, show, tags)

    async def page(self, request: ListRuns) -> Page[Run]:
        def show(state: RunState) -> Run | None:
            if state.is_a_window and not request.monitors:
                return None
            return state.view() if _matches(state.run, request) else None

        tags = label_tags(request.labels)
        tags += [use_tag("benchmark", request.benchmark)] if request.benchmark else []
        tags += [status_tag(request.status)] if request.status else []
        selection = newest(request.workspace, None)
        return await self._runs.collection.listed(request, selection, show, tags)

    async def log(self, request: GetRunLog) -> Page[LogLine]:
        return Page(items=(await self._runs.get(request.workspace, request.run)).log_lines())

    async def report_key(self, request: GetReportKey) -> str:
        state = await self._runs.get(request.workspace, request.run)
        if state.report is None:
            raise ConflictError(say("run.no_report", status=state.run.status.in_words))
        reports = {**state.earlier_reports, state.run.revision: state.report}
        if request.revision is None:
            return state.report
        if request.revision not in reports:
            raise NotFoundError(
                say("run.no_revision", revision=request.revision, known=list(reports))
            )
        return reports[request.revision]

    async def inputs(self, request: GetRunInputs) -> RunInputs:
        state = await self._runs.get(request.workspace, request.run)
        if state.layout is None:
            raise ConflictError(say("run.no_samples", status=state.run.status.in_words))
        return RunInputs(plan=state.plan, layout=state.layout)

    async def leaderboard(self, request: GetLeaderboard) -> Page[LeaderboardRow]:
        benchmark = await self._catalogue.benchmarks.get(request.workspace, request.benchmark)
        ranking = await ranking_request(self._runs, benchmark, request)
        return await ask(self._backends.bus, ranking) if ranking.entrants else Page(items=[])


def _matches(run: Run, request: ListRuns) -> bool:
    return (
        request.status in (None, run.status)
        and request.benchmark in (None, run.benchmark)
        and request.labels.items() <= run.labels.items()
    )


def as_completed(state: RunState) -> CompletedRun:
    assert state.report, "a completed run has a report"
    about = state.run.model_dump(include=set(CompletedRun.model_fields))
    asked = dict(zip(state.run.tasks, state.asked, strict=False))
    has_failed = state.run.status is RunStatus.FAILED
    return CompletedRun(**about, report=state.report, asked=asked, has_failed=has_failed)

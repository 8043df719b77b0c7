"""Answers requests that start or change a run."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from evalbus_registry.access.idempotency import REPLY_LIFETIME
from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.planning.checks import check_plan
from evalbus_registry.planning.keys import new_credentials, notes_on_changed_models
from evalbus_registry.planning.own_code import refuse_unserved, waits_of
from evalbus_registry.planning.parts import PartResolver
from evalbus_registry.planning.planner import Planner, StoredRun
from evalbus_registry.planning.tool_names import check_tool_names
from evalbus_registry.runs import rescoring, restarts
from evalbus_registry.runs.arrivals import refuse_to_wait_in_vain
from evalbus_registry.runs.events import tell
from evalbus_registry.runs.leaderboards import board_entry
from evalbus_registry.runs.quota import RunQuota
from evalbus_registry.runs.state import RunContext, RunState, baselines_in, request_tag
from evalbus_registry.runs.store import RunStore
from evalbus_registry.spending import Spending
from evalbus_shared.domain.base import now
from evalbus_shared.domain.batches import TendBatches
from evalbus_shared.domain.catalogue import DraftPlan
from evalbus_shared.domain.errors import (
    ChangedError,
    ConflictError,
    NotFoundError,
    UnavailableError,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.runs import (
    AcceptRun,
    CancelRun,
    EstimateRescore,
    RescoreEstimate,
    RescoreRun,
    ResumeRun,
    RetryRun,
    ReviewBlinding,
    Run,
    RunStatus,
    SubmitRun,
)
from evalbus_shared.domain.specs.evals import RescoreSpec, RunKeys, TaskRescore, fingerprint
from evalbus_shared.domain.specs.tasks import CalledMetricSpec
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.security.masking import mask_spec
from evalbus_shared.views.reader import Results


class RunCommands:
    def __init__(self, backends: Backends, catalogue: Catalogue, runs: RunStore) -> None:
        self._backends = backends
        self._catalogue = catalogue
        self._runs = runs
        self._quota = RunQuota(backends, runs)
        self._spending = Spending(backends.documents)

    async def submit(self, request: SubmitRun) -> Run:
        if earlier := await self._made_earlier(request):
            return earlier
        parts = self._parts(request.workspace)
        plan = await Planner(parts, self._find, new_run_id()).plan(request.spec)
        if not self._backends.settings.adopt_runs:  # No worker can find a single command.
            refuse_unserved(plan.unversioned())
        await self._spending.check_prices(plan)
        async with self._quota.taking(request.workspace, plan.run, generation=0):
            state = first_state(request, plan, await self._runs.write_plan(plan), parts.uses)
            state.unversioned = await waits_of(self._catalogue.functions, plan)
            for each in state.unversioned:
                state.note(say("log.waits", cause=each.reason), "warning")
            await self._catalogue.credentials.store(*parts.credentials)
            await self._runs.add(state)
        return state.view()

    async def draft(self, request: DraftPlan) -> Plan:
        parts = self._parts(request.workspace)
        plan = await Planner(parts, self._find, new_run_id()).plan(request.spec)
        if request.lists_tools:
            await check_tool_names(parts, plan)
        await self._spending.check_prices(plan)
        waits = await waits_of(self._catalogue.functions, plan)
        plan.notes += [say("log.waits", cause=each.reason) for each in waits]
        return plan

    async def cancel(self, request: CancelRun) -> Run:
        """Batches can outlive a run that has failed, or whose process has ended."""

        def cancel(context: RunContext) -> None:
            state = context.state
            if not (state.run.status.is_final and state.run.has_batches_going):
                restarts.cancel(state, say("log.cancelled", actor=request.actor))
            state.cancelled_in = state.generation

        run = await self._change(request.workspace, request.run, cancel)
        if not all(batch.is_ended for batch in run.batches):
            with suppress(UnavailableError):  # A runner that comes back finds them by itself.
                await ask(self._backends.bus, TendBatches(workspace=run.workspace, run=run.id))
        return run

    async def accept(self, request: AcceptRun) -> Run:
        def mark(context: RunContext) -> None:
            state, run = context.state, context.state.run
            if request.accept == (run.accepted_by is not None):
                return
            if not request.accept:
                run.accepted_by = None
                state.note(say("history.no_longer_accepted", actor=request.actor))
            elif run.status is RunStatus.COMPLETED:
                run.accepted_by = request.actor
                state.note(say("history.accepted", actor=request.actor))
            else:
                raise ConflictError(say("history.only_completed_serve", status=run.status.in_words))

        return await self._change(request.workspace, request.run, mark)

    async def resume(self, request: ResumeRun) -> Run:
        before = await self._restartable(request.workspace, request.run)
        _check_unchanged(before.state, request.revision)
        plan = before.plan.model_copy(update={"budget": request.budget or before.plan.budget})
        check_plan(plan)
        await self._spending.note_uncounted(plan)
        plan_key = await self._runs.write_plan(plan)

        def resume(context: RunContext) -> None:
            restarts.resume(context, request.actor, request.budget)
            _replace_plan(context.state, before.state.plan, plan_key)

        return await self._restart(before, request.credentials, request.actor, resume)

    async def go_on_with_its_cap(self, workspace: str, run: str) -> None:
        """Its calls stay those of the member who had asked for them."""
        before = await self._restartable(workspace, run)
        member = before.state.restarted_by
        await self._restart(before, RunKeys(), member, restarts.go_on_with_its_cap)

    async def retry(self, request: RetryRun) -> Run:
        before = await self._restartable(request.workspace, request.run)
        retry = partial(restarts.retry, actor=request.actor)
        return await self._restart(before, request.credentials, request.actor, retry)

    async def rescore(self, request: RescoreRun) -> Run:
        before = await self._restartable(request.workspace, request.run)
        _check_unchanged(before.state, request.revision)
        parts = self._parts(request.workspace)
        after, estimate = await self._rehearse(before, parts, request.spec)
        await self._spending.note_uncounted(after.plan)
        plan_key = await self._runs.write_plan(after.plan)
        await self._catalogue.credentials.store(*parts.credentials)

        def rescore(context: RunContext) -> None:
            restated = _with_restated_judges(after.plan, request.spec)
            restarts.rescore(context, after.plan, request.actor, restated)
            _replace_plan(context.state, before.state.plan, plan_key)
            context.state.uses = sorted(parts.uses.union(context.state.uses))
            if estimate.judges:
                context.state.note(say("log.rescore_calls", calls=estimate.calls))

        return await self._change_with_a_place(before.state, request.actor, rescore)

    async def estimate_rescore(self, request: EstimateRescore) -> RescoreEstimate:
        before = await self._restartable(request.workspace, request.run)
        return (await self._rehearse(before, self._parts(request.workspace), request.spec))[1]

    async def _rehearse(
        self, before: RunContext, parts: PartResolver, spec: RescoreSpec
    ) -> tuple[RunContext, RescoreEstimate]:
        """The run as a rescore would leave it, and the calls that it would then make."""
        blobs, state = self._backends.blobs, before.state.model_copy(deep=True)
        planner = Planner(parts, self._find, state.run.id)
        plan = await planner.rescored(before.plan, spec, state.generation + 1)
        restarts.rescore(replace(before, state=state), plan, "", _with_restated_judges(plan, spec))
        after = RunContext(state, plan, before.layout)
        await rescoring.check_first_rows(blobs, before.plan, after)
        report = await (await Results.open(blobs, state.report)).report() if state.report else None
        return after, rescoring.estimate(after, await self._runs.results.current(after), report)

    async def _made_earlier(self, request: SubmitRun) -> Run | None:
        """The run of a request whose reply was lost."""
        if request.request_id:
            tag = request_tag(request.request_id)
            for state in await self._runs.few_tagged(request.workspace, tag):
                if now() - state.run.created_at < REPLY_LIFETIME:
                    return state.view()
        return None

    async def _restart(
        self, before: RunContext, keys: RunKeys, actor: str, edit: Callable[[RunContext], None]
    ) -> Run:
        """The keys are in place before the first step can ask for them."""
        plan = before.plan
        credentials = await new_credentials(self._parts(plan.workspace), plan, keys)
        edit(replace(before, state=before.state.model_copy(deep=True)))  # A refusal changes no key.
        has_a_server = self._backends.settings.adopt_runs
        await refuse_to_wait_in_vain(self._catalogue.functions, self._runs, before, has_a_server)
        for reference, credential in credentials.items():
            await self._catalogue.credentials.put(reference, credential)
        notes = await notes_on_changed_models(self._catalogue, plan)

        def edit_and_note(context: RunContext) -> None:
            edit(context)
            context.state.run.notes = notes
            for note in notes:
                context.state.note(note, "warning")

        return await self._change_with_a_place(before.state, actor, edit_and_note)

    async def _change_with_a_place(
        self, before: RunState, actor: str, edit: Callable[[RunContext], None]
    ) -> Run:
        """A run that had ended counts as unfinished again."""

        def edit_as_the_actor(context: RunContext) -> None:
            generation = context.state.generation
            edit(context)
            if context.state.generation > generation:
                context.state.restarted_by = actor

        run = before.run
        if not run.status.is_final:
            return await self._change(run.workspace, run.id, edit_as_the_actor)
        async with self._quota.taking(run.workspace, run.id, before.generation + 1):
            return await self._change(run.workspace, run.id, edit_as_the_actor)

    async def _change(self, workspace: str, run: str, edit: Callable[[RunContext], None]) -> Run:
        try:
            context, _ = await self._runs.change(workspace, run, edit)
        except NotFoundError:  # Its deletion may have come before this change stored its keys.
            await self._catalogue.credentials.forget(scope_of(workspace, "run", run))
            raise
        return context.state.view()

    async def _restartable(self, workspace: str, run: str) -> RunContext:
        context = await self._runs.read(workspace, run)
        for baseline in context.plan.baselines:
            try:
                await self._runs.get(workspace, baseline)
            except NotFoundError:
                raise ConflictError(say("run.baseline_deleted", run=baseline)) from None
        return context

    async def _find(self, workspace: str, run: str) -> StoredRun:
        context = await self._runs.read(workspace, run)
        return StoredRun(context.state.run, context.plan, context.state.report)

    def _parts(self, workspace: str) -> PartResolver:
        return PartResolver(self._backends, self._catalogue, workspace)


def _with_restated_judges(plan: Plan, spec: RescoreSpec) -> list[str]:
    """Those tasks, by name. A rescore that changes nothing can only be meant for them all."""
    if not spec.tasks:
        return [task.name for task in plan.tasks]
    return [task.name for task in spec.tasks if task.judge or task.judges or _calls_metrics(task)]


def _calls_metrics(task: TaskRescore) -> bool:
    return any(isinstance(metric, CalledMetricSpec) for metric in task.metrics or [])


def _check_unchanged(state: RunState, seen: str | None) -> None:
    """`_replace_plan` refuses a change that comes after this."""
    if seen not in (None, state.spec_revision):
        raise ChangedError(say("library.changed"))


def _replace_plan(state: RunState, old: str, new: str) -> None:
    if state.plan not in (old, new):
        raise ConflictError(say("run.just_changed"))
    state.plan = new


def new_run_id() -> str:
    """Ids sort by time, and the letter keeps YAML from reading one as a number."""
    return f"r{time.time_ns() // 1000:013x}{secrets.token_hex(2)}"


def first_state(request: SubmitRun, plan: Plan, plan_key: str, uses: set[str]) -> RunState:
    reviews = [task.review for task in plan.tasks if task.review]
    run = Run(
        id=plan.run,
        workspace=plan.workspace,
        name=plan.name,
        description=plan.description,
        labels=plan.labels,
        status=RunStatus.QUEUED,
        models=[model.name for model in plan.models],
        tasks=[task.name for task in plan.tasks],
        benchmark=plan.benchmark,
        reviewers=list(dict.fromkeys(name for review in reviews for name in review.reviewers)),
        budget=plan.budget,
        fingerprint=fingerprint(mask_spec(request.spec)),
        created_by=request.actor,
        created_at=now(),
    )
    state = RunState(
        run=run,
        plan=plan_key,
        trace=request.trace,
        request_id=request.request_id,
        uses=sorted(uses),
        blinding=_blinding(plan),
        baselines=baselines_in(plan),
    )
    state.note(say("log.submitted", actor=request.actor))
    for note in plan.notes:
        state.note(note, "warning")
    if plan.published and (plan.limit or plan.sample or plan.stop):
        state.note(say("log.off_the_leaderboard"))
    elif plan.published:
        state.entries = [board_entry(plan, model) for model in plan.models]
    tell(state, "run.queued")
    return state


def _blinding(plan: Plan) -> ReviewBlinding | None:
    """The run itself, and wherever the offline answers to its blind tasks come from."""
    blind_tasks = [task for task in plan.tasks if task.review and task.review.blind]
    if not blind_tasks:
        return None
    runs, datasets = {plan.run}, set()
    for task in blind_tasks:
        for source in (model.offline[task.name] for model in plan.models if model.offline):
            if source.run:
                runs.add(source.run.run)
            else:
                datasets.add((source.dataset or task.dataset).partition("@")[0])
    return ReviewBlinding(runs=sorted(runs), datasets=sorted(datasets))

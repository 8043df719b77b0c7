"""Finds the completed runs that a gate, a report or a history holds a run against."""

from collections.abc import AsyncIterator

from evalbus_registry.catalogue.shelf import use_tag
from evalbus_registry.runs.state import RunContext, RunState, run_key, status_tag
from evalbus_registry.runs.store import RunStore
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.contracts.runs import CompletedRun, ListCompletedRuns, Run, RunStatus
from evalbus_shared.ports.documents import Selection
from evalbus_shared.store.paging import fit_page

_COMPLETED = status_tag(RunStatus.COMPLETED)
_FIRST_BATCH = 5  # The run before is mostly the newest.
_MOST_LOOKED_AT = 200


async def completed_runs(runs: RunStore, request: ListCompletedRuns) -> Page[CompletedRun]:
    found = []
    async for state in _newest_first(runs, request.workspace, _COMPLETED, request.cursor):
        if _fits(state.run, request):
            found.append(_completed(state))
        if len(found) > request.limit:
            break
    return fit_page(found[: request.limit], len(found) > request.limit, lambda run: run.id)


async def latest_with(
    runs: RunStore, plan: Plan, labels: dict[str, str], tasks: list[str]
) -> CompletedRun | None:
    """One with none of the tasks is of another evaluation, whatever its labels.

    So, most likely, is one with neither the plan's name nor any of its models. It is a last resort.
    """
    models = {model.name for model in plan.models}
    stranger, looked_further = None, 0
    async for state in _newest_first(runs, plan.workspace, _COMPLETED):
        run = state.run
        if labels.items() <= run.labels.items() and set(tasks) & set(run.tasks):
            if run.name == plan.name or models & set(run.models):
                return _completed(state)
            stranger = stranger or _completed(state)
        looked_further += stranger is not None
        if looked_further > _MOST_LOOKED_AT:
            break
    return stranger


async def runs_before(runs: RunStore, context: RunContext) -> list[CompletedRun]:
    """Newest first: for each task and model, the latest run that has both, on the same dataset."""
    run, found = context.state.run, {}
    datasets: dict[str, set[tuple[str, str]]] = {}
    for task in context.plan.tasks:
        lines = datasets.setdefault(task.dataset.partition("@")[0], set())
        lines.update((task.name, model) for model in run.models)
    for dataset, lines in datasets.items():
        looked_at = 0
        async for state in _newest_first(runs, run.workspace, use_tag("dataset", dataset), run.id):
            other = state.run
            shared = {(t, m) for t, m in lines if t in other.tasks and m in other.models}
            if shared and other.status is RunStatus.COMPLETED:
                found[other.id] = _completed(state)
                lines -= shared
            if not lines or (looked_at := looked_at + 1) >= _MOST_LOOKED_AT:
                break
    return [found[id] for id in sorted(found, reverse=True)]


async def _newest_first(
    runs: RunStore, workspace: str, tag: str, before: str | None = None
) -> AsyncIterator[RunState]:
    after, batch = run_key(workspace, before) if before else None, _FIRST_BATCH
    while True:
        selection = Selection(f"{workspace}/", tag, after, descending=True)
        page = await runs.collection.page(selection, batch)
        for state in page.items:
            yield state
        if page.next is None:
            return
        after, batch = page.next, _MOST_LOOKED_AT


def _fits(run: Run, request: ListCompletedRuns) -> bool:
    return (
        request.name in (None, run.name)
        and request.task in (None, *run.tasks)
        and request.model in (None, *run.models)
        and request.labels.items() <= run.labels.items()
    )


def _completed(state: RunState) -> CompletedRun:
    assert state.report, "a completed run has a report"
    about = state.run.model_dump(include=set(CompletedRun.model_fields))
    return CompletedRun(**about, report=state.report, plan=state.plan)

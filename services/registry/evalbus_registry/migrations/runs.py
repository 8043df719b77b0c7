"""What a run of either release lacks, and the work that was queued or held when they stopped."""

from contextlib import suppress

from evalbus_registry.migrations.frame import ALL_RUNS, OldRun
from evalbus_registry.runs.leaderboards import board_entry
from evalbus_registry.runs.state import RunState, baselines_in
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.steps import QUEUES
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store import storage
from evalbus_shared.platform.store.collection import Collection

_BATCH = 50


async def name_the_inputs_of_reports(run: OldRun) -> None:
    """Which plan an earlier report had is not known. All of a run's ask the same questions."""
    state = run.state
    keys = {state["report"], *state.get("earlier_reports", {}).values()}
    keys.add(state["board_result"] and state["board_result"]["report"])
    inputs = {"plan": state["plan"], "layout": state["layout"]}
    for key in filter(None, keys):
        await run.store.edit_blob(key, lambda files: files.update(inputs=inputs))


async def rename_blinding(run: OldRun) -> None:
    run.state["blinding"] = run.state.pop("blindfold", None)


async def free_open_steps(run: OldRun) -> None:
    """Their workers are gone through no fault of theirs, so recovery queues them again."""
    for step in run.state["open"].values():
        step |= {"issued_at": None, "worker": None, "held_until": None, "trouble": None}
        step |= {"all_started": False, "done": 0}


async def empty_work_queues(backends: Backends) -> None:
    for queue in set(QUEUES.values()):
        await backends.bus.empty(queue)


async def index_runs(backends: Backends) -> None:
    """Gives each run what it is now found and ranked by. Boards and histories are made again."""
    runs = Collection(backends.documents, "runs", RunState)
    await backends.documents.delete_prefix(storage.HISTORY, "")
    async for state in runs.scan(ALL_RUNS, _BATCH):
        if state.board_result:
            boards = f"{storage.workspace_prefix(state.run.workspace)}boards/"
            await backends.blobs.delete_prefix(boards)
        with suppress(NotFoundError):
            await _index_run(
                runs, state.key(), await storage.read(backends.blobs, state.plan, Plan)
            )
    await runs.retag(ALL_RUNS, _BATCH)


async def _index_run(runs: Collection[RunState], key: str, plan: Plan) -> None:
    def index(state: RunState) -> None:
        state.baselines = baselines_in(plan)
        if state.entries:
            state.entries = [board_entry(plan, model) for model in plan.models]

    await runs.update(key, index)

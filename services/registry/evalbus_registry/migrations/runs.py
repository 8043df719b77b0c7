"""What a run of release 1 or 2 lacks, and the work that was queued or held when they stopped."""

from contextlib import suppress

from pydantic_core import to_json

from evalbus_registry.migrations.frame import ALL_RUNS, OldRun
from evalbus_registry.runs.leaderboards import board_entry
from evalbus_registry.runs.state import RunState, baselines_in
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.contracts.steps import QUEUES
from evalbus_shared.errors import NotFoundError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.store import storage
from evalbus_shared.store.collection import Collection

_BATCH = 50
_OPENING_BYTES = 32


async def put_records_on_lines(run: OldRun) -> None:
    """Release 1 wrote a step's answers, or its verdicts, as one line."""
    blobs = run.store.blobs
    for stage, field in (("answer", "answers"), ("judge", "verdicts")):
        for blob in [each async for each in blobs.scan(f"{run.prefix}{stage}/")]:
            if b"\n" not in await blobs.get_part(blob.key, 0, min(blob.size, _OPENING_BYTES)):
                lines = b",\n".join(map(to_json, (await run.store.read_blob(blob.key))[field]))
                await run.store.write_blob(blob.key, b'{"%s":[\n%s\n]}' % (field.encode(), lines))


async def free_open_steps(run: OldRun) -> None:
    """Their workers are gone through no fault of theirs, so recovery queues them again."""
    for step in run.state["open"].values():
        step |= {"issued_at": None, "worker": None, "held_until": None, "trouble": None}
        step |= {"all_started": False, "done": 0}


async def empty_work_queues(backends: Backends) -> None:
    for queue in set(QUEUES.values()):
        await backends.bus.empty(queue)


async def index_runs(backends: Backends) -> None:
    """Gives each run what it is now found and ranked by."""
    runs = Collection(backends.documents, "runs", RunState)
    async for state in runs.scan(ALL_RUNS, _BATCH):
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

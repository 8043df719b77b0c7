"""Wires the registry together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from evalbus_registry.access import service as access
from evalbus_registry.catalogue.benchmarks import Benchmarks
from evalbus_registry.catalogue.changes import DatasetChanges
from evalbus_registry.catalogue.datasets import Datasets
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.handlers import CatalogueContext, Entries, Models
from evalbus_registry.catalogue.overlap import Overlaps
from evalbus_registry.deletion import Deletion
from evalbus_registry.dependants import Dependants
from evalbus_registry.migrations import upgrade
from evalbus_registry.monitors.handlers import Monitors
from evalbus_registry.monitors.schedule import Schedule
from evalbus_registry.monitors.windows import Windows
from evalbus_registry.planning.entries import EntryPlanner
from evalbus_registry.retention import Retention
from evalbus_registry.runs.arrivals import Arrivals
from evalbus_registry.runs.batches import BatchHandlers
from evalbus_registry.runs.blinding import Blinder
from evalbus_registry.runs.capped import CappedRuns
from evalbus_registry.runs.commands import RunCommands
from evalbus_registry.runs.dispatch import StepHandlers
from evalbus_registry.runs.partial_results import PartialResults
from evalbus_registry.runs.queries import RunQueries
from evalbus_registry.runs.recovery import Recovery
from evalbus_registry.runs.reviews import RunReviews
from evalbus_registry.runs.store import RunStore
from evalbus_registry.spending import Spending
from evalbus_registry.traces.intake import Intake
from evalbus_registry.traces.queries import TraceQueries
from evalbus_registry.traces.sealer import Sealer
from evalbus_shared.domain.catalogue import BENCHMARKS, DATASETS, KINDS, MODELS, MONITORS
from evalbus_shared.domain.kinds import AnyKind
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.background import every, in_background, retry_while_unavailable
from evalbus_shared.platform.runtime.rpc import answering

_FIRST_EXPIRY_SECONDS = 600
_EXPIRY_SECONDS = 12 * 3600
_RETENTION_SECONDS = 3600
_NEW_MONTH_SECONDS = 300


# Any other kind is stored as it was written.
_OWN_HANDLERS: dict[AnyKind, type[Entries[Any]]] = {
    MODELS: Models,
    DATASETS: Datasets,
    BENCHMARKS: Benchmarks,
}


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    catalogue = Catalogue(backends)
    runs = RunStore(backends)
    outbox = runs.outbox
    recovery = Recovery(backends, runs)
    deletion = Deletion(backends, catalogue, runs)
    dependants = Dependants(backends, catalogue, runs)
    retention = Retention(backends, catalogue, runs)
    overlaps = Overlaps(backends.blobs)
    blinder = Blinder(catalogue.versions, runs, overlaps)
    planner_in = partial(EntryPlanner, backends, catalogue)
    context = CatalogueContext(backends, catalogue, outbox, planner_in, dependants.refuse_if_used)
    sealer = Sealer(backends, catalogue, runs)
    windows = Windows(backends.documents, runs, deletion)
    schedule = Schedule(backends, catalogue, runs, windows)
    commands = RunCommands(backends, catalogue, runs)
    capped = CappedRuns(backends, runs, commands)
    answerers = [
        catalogue.credentials,
        *(
            _OWN_HANDLERS.get(kind, Entries)(kind, context)
            for kind in KINDS
            if kind is not MONITORS
        ),
        Monitors(context, windows, schedule),
        DatasetChanges(backends, catalogue),
        Intake(backends, catalogue, sealer, runs),
        TraceQueries(catalogue),
        commands,
        capped,
        RunQueries(backends, catalogue, runs, blinder),
        PartialResults(backends, runs),
        RunReviews(backends, runs),
        blinder,
        StepHandlers(backends, runs),
        BatchHandlers(runs),
        catalogue.functions,
        Arrivals(catalogue.functions, runs),
        Spending(backends.documents),
        retention,
        dependants,
        deletion,
    ]

    async def forward_events() -> None:
        entries = catalogue.benchmarks.collection, catalogue.monitors.collection
        await outbox.forward_all(recovery.pause, runs.collection, *entries)

    async def expire_orphans() -> None:
        await asyncio.sleep(_FIRST_EXPIRY_SECONDS)  # Reading every key would slow a short run.
        await every(_EXPIRY_SECONDS, deletion.expire_orphans)

    await upgrade(backends)
    if backends.settings.old_secret_keys:
        await retry_while_unavailable(catalogue.credentials.reseal_all)
    if backends.settings.embedded:
        await recovery.take_over_from_earlier_process()
    async with (
        aclosing(overlaps),
        aclosing(sealer),
        access.running(backends),
        answering(backends.bus, *answerers),
        in_background(every(recovery.pause, forward_events, nudge=outbox.filled)),
        in_background(every(recovery.pause, recovery.reissue_lost_steps)),
        in_background(every(recovery.pause, sealer.wake_all_due)),
        aclosing(schedule),
        in_background(every(schedule.pause, schedule.follow_those_due, nudge=schedule.changed)),
        in_background(every(_NEW_MONTH_SECONDS, capped.resume_those_with_room, runs.has_capped)),
        in_background(expire_orphans()),
        in_background(every(_RETENTION_SECONDS, retention.expire_runs, nudge=retention.changed)),
    ):
        yield

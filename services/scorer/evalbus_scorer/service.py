"""The scorer: reads datasets, prepares samples, and scores answers by rule."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from evalbus_scorer.checking import MetricChecks, describe_metrics
from evalbus_scorer.data_handlers import DataHandlers
from evalbus_scorer.execution import sandbox_for
from evalbus_scorer.prepare.step import prepare_step
from evalbus_scorer.score_step import score_step
from evalbus_shared.contracts.steps import QUEUES, Stage
from evalbus_shared.ports.backends import Backends
from evalbus_shared.process.cpu import using_processes
from evalbus_shared.runtime.rpc import answering
from evalbus_shared.runtime.worker import StepHandler, Worker

_MOST_STEPS = 8  # a few long prepare steps must leave room for scoring


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    data = DataHandlers(backends.blobs)
    sandbox = sandbox_for(backends.settings)
    checks = MetricChecks(sandbox)
    steps: dict[Stage, StepHandler] = {
        Stage.PREPARE: prepare_step,
        Stage.SCORE: partial(score_step, sandbox),
    }
    with using_processes():
        async with (
            answering(backends.bus, checks.check, describe_metrics, *data.requests),
            Worker(backends, QUEUES[Stage.SCORE], steps, _MOST_STEPS).working(),
        ):
            yield

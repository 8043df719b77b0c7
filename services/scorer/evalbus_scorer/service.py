"""The scorer: reads datasets, prepares samples, and scores answers by rule."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from evalbus_scorer.datasets.ingest import ingest
from evalbus_scorer.metrics.checking import MetricChecks, describe_metrics
from evalbus_scorer.metrics.execution import sandbox_for
from evalbus_scorer.metrics.step import score_step
from evalbus_scorer.prepare.step import prepare_step
from evalbus_shared.domain.base import Request
from evalbus_shared.domain.changes import DatasetDiff, DiffFiles, RewritePages, Rewritten
from evalbus_shared.domain.datasets import DatasetFile, IngestFile
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.previews import (
    CheckRows,
    DryRun,
    PreviewPrompt,
    PreviewRun,
    PreviewSample,
    PromptPreview,
)
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.steps import QUEUES, Stage
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.ports.bus import Bus
from evalbus_shared.platform.runtime.rpc import answering
from evalbus_shared.platform.runtime.worker import StepHandler, Worker

with lazy_imports():
    from evalbus_scorer.changes.diffing import diff
    from evalbus_scorer.changes.editing import Editor
    from evalbus_scorer.prepare import previews

ResultT = TypeVar("ResultT")

_MOST_STEPS = 8  # a few long prepare steps must leave room for scoring


@dataclass(frozen=True)
class DataHandlers:
    """Their work can be long, so it ends when the asker has given up or the service stops."""

    blobs: Blobs
    bus: Bus
    _deadlines: set[asyncio.Timeout] = field(default_factory=set)

    async def ingest_file(self, request: IngestFile) -> DatasetFile:
        return await self._in_time(request, ingest(self.blobs, request))

    async def rewrite_pages(self, request: RewritePages) -> Rewritten:
        return await self._in_time(request, Editor(self.blobs, self.bus, request).rewritten())

    async def diff_files(self, request: DiffFiles) -> DatasetDiff:
        return await self._in_time(request, diff(self.blobs, request))

    async def preview_sample(self, request: PreviewSample) -> Sample:
        return await self._in_time(request, previews.sample_at(self.blobs, request))

    async def preview_prompt(self, request: PreviewPrompt) -> PromptPreview:
        return await self._in_time(request, previews.preview_prompt(self.blobs, request))

    async def preview_run(self, request: PreviewRun) -> DryRun:
        work = previews.dry_run(self.blobs, request.plan, request.month)
        return await self._in_time(request, work)

    async def check_rows(self, request: CheckRows) -> None:
        await self._in_time(request, previews.check_rows(self.blobs, request.tasks, request.limit))

    def stop_within(self, seconds: float) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _in_time(self, request: Request[Any], work: Awaitable[ResultT]) -> ResultT:
        deadline = asyncio.timeout(request.timeout)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                return await work
        except TimeoutError:
            raise UnavailableError(say("system.stopped")) from None
        finally:
            self._deadlines.discard(deadline)


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    sandbox = sandbox_for(backends.settings)
    checks, data = MetricChecks(sandbox), DataHandlers(backends.blobs, backends.bus)
    steps: dict[Stage, StepHandler] = {
        Stage.PREPARE: prepare_step,
        Stage.SCORE: partial(score_step, sandbox),
    }
    async with (
        answering(backends.bus, checks.check, describe_metrics, data),
        Worker(backends, QUEUES[Stage.SCORE], steps, _MOST_STEPS).working(),
    ):
        try:
            yield
        finally:
            data.stop_within(backends.settings.request_drain_seconds)

"""The reporter: statistics, reports, leaderboards, result events and webhooks.

NumPy and SciPy take a while to load, so the modules that need them are imported on first use.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from evalbus_reporter.events import service as events
from evalbus_reporter.head_start import HeadStart
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.leaderboards import LeaderboardRow, RankEntrants
from evalbus_shared.contracts.report import CompareRuns, RunComparison
from evalbus_shared.contracts.steps import Stage, StepResult
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.process.cpu import using_processes
from evalbus_shared.runtime.rpc import answering
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.worker import StepHandler, Worker
from evalbus_shared.store.paging import fitting


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    questions, head_start = _Questions(backends.blobs), HeadStart(backends.blobs)
    steps: dict[Stage, StepHandler] = {
        Stage.LOOK: _look,
        Stage.REPORT: partial(_report, head_start),
    }
    handlers = (questions.compare_runs, questions.rank_entrants, head_start.take_hint)
    with using_processes():
        try:
            async with (
                events.running(backends),
                answering(backends.bus, *handlers),
                Worker(backends, "reporter", steps).working(),
            ):
                yield
        finally:
            await head_start.stop()


async def _look(step: Step) -> StepResult:
    from evalbus_reporter.looking import look

    return await look(step)


async def _report(head_start: HeadStart, step: Step) -> StepResult:
    from evalbus_reporter.reporting import report

    await head_start.end_for(step.assignment.plan)
    return await report(step)


class _Questions:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()

    async def compare_runs(self, request: CompareRuns) -> RunComparison:
        from evalbus_reporter.run_comparison import compare_runs

        return await compare_runs(self._blobs, request)

    async def rank_entrants(self, request: RankEntrants) -> Page[LeaderboardRow]:
        rows = await self._ranked(request)
        page = fitting(rows[request.start :][: request.limit])
        end = request.start + len(page)
        return Page(items=page, next=str(end) if end < len(rows) else None)

    async def _ranked(self, request: RankEntrants) -> list[LeaderboardRow]:
        """Readers of one board take turns, so that all but the first find it worked out."""
        from evalbus_reporter.ranking import rank_entrants

        async with self._turns.setdefault(request.memo, asyncio.Lock()):
            return await rank_entrants(self._blobs, request)

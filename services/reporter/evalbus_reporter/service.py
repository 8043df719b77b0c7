"""The reporter: statistics, reports, leaderboards, result events and webhooks.

NumPy and SciPy take a while to load, so the modules that need them are imported on first use.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalbus_reporter.events import service as events
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.leaderboards import LeaderboardRow, RankEntrants
from evalbus_shared.contracts.report import CompareRuns, RunComparison
from evalbus_shared.contracts.steps import Stage, StepResult
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.runtime.rpc import answering
from evalbus_shared.runtime.step import Step
from evalbus_shared.runtime.worker import Worker
from evalbus_shared.store.paging import fitting

_KEPT_LEADERBOARDS = 64


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    questions = _Questions(backends.blobs)
    worker = Worker(backends, "reporter", {Stage.LOOK: _look, Stage.REPORT: _report})
    async with (
        events.running(backends),
        answering(backends.bus, questions.compare_runs, questions.rank_entrants),
        worker.working(),
    ):
        yield


async def _look(step: Step) -> StepResult:
    from evalbus_reporter.looking import look

    return await look(step)


async def _report(step: Step) -> StepResult:
    from evalbus_reporter.reporting import report

    return await report(step)


class _Questions:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._leaderboards: dict[str, list[LeaderboardRow]] = {}

    async def compare_runs(self, request: CompareRuns) -> RunComparison:
        from evalbus_reporter.run_comparison import compare_runs

        return await compare_runs(self._blobs, request)

    async def rank_entrants(self, request: RankEntrants) -> Page[LeaderboardRow]:
        rows = await self._ranked(request)
        page = fitting(rows[request.start :][: request.limit])
        end = request.start + len(page)
        return Page(items=page, next=str(end) if end < len(rows) else None)

    async def _ranked(self, request: RankEntrants) -> list[LeaderboardRow]:
        """The request names reports, which never change, so the same one gets the same answer."""
        from evalbus_reporter.ranking import rank_entrants

        key = request.model_dump_json(exclude={"start", "limit"})
        rows = self._leaderboards.pop(key, None) or await rank_entrants(self._blobs, request)
        self._leaderboards[key] = rows
        if len(self._leaderboards) > _KEPT_LEADERBOARDS:
            del self._leaderboards[next(iter(self._leaderboards))]
        return rows

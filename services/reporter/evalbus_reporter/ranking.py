"""A leaderboard's ranks. Models that the data cannot tell apart share one."""

import asyncio
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import combinations

from evalbus_reporter.series import Series, estimate
from evalbus_reporter.standings import (
    MOST_JUDGE_ERRORS,
    TaskStanding,
    against_itself,
    judge_error_share,
    mean_gap,
    mean_score,
)
from evalbus_reporter.stats.base import ALPHA
from evalbus_reporter.stats.paired import holm
from evalbus_reporter.stored_series import StoredTask, stored_task
from evalbus_shared.contracts.leaderboards import LeaderboardRow, RankEntrants
from evalbus_shared.contracts.report import Figure
from evalbus_shared.contracts.runs import Headline
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results.reader import Results


async def rank_entrants(blobs: Blobs, request: RankEntrants) -> list[LeaderboardRow]:
    runs = {entrant.run for entrant in request.entrants}
    results = {run: await Results.open(blobs, request.reports[run]) for run in sorted(runs)}
    reports = {run: await each.report() for run, each in results.items()}
    board = Board(request)
    for name in dict.fromkeys(task.name for report in reports.values() for task in report.tasks):
        async with AsyncExitStack() as stack:
            stored = {}
            for run, report in reports.items():
                if task := await stack.enter_async_context(stored_task(results[run], report, name)):
                    stored[run] = task
            await asyncio.to_thread(board.add_task, name, stored)
    return await asyncio.to_thread(board.rows)


class Board:
    """Entrants go by their place in the list, since two may have the same model name."""

    def __init__(self, request: RankEntrants) -> None:
        self._request = request
        self._tasks: list[TaskStanding] = []
        self._figures: dict[int, list[Headline]] = defaultdict(list)
        self._unranked = dict(request.unranked)
        self._notes: list[str] = []

    def add_task(self, name: str, stored: dict[str, StoredTask]) -> None:
        """`stored` has the task by run. Its data is pinned, so all have the same positions."""
        leads = (each.task.figure for each in stored.values() if each.task.figure)
        figure = self._request.primary or next(leads, "")
        series: dict[int, Series] = {}
        for place, entrant in enumerate(self._request.entrants):
            task = stored.get(entrant.run)
            if task and (found := task.series(entrant.model, figure)):
                is_baseline = self._request.baselines.get(name) == entrant.model
                series[place] = against_itself(found) if is_baseline else found
        if not series:
            self._notes.append(f"Task {name} is left out, since no run has a score on it.")
            return
        if any(each.info.assumed for each in series.values()):
            self._notes.append(
                f"Higher was taken as better for {figure} on task {name}. If it is not, publish a "
                "copy of the benchmark whose metric has `better: lower`."
            )
        source = next(iter(stored.values())).identity().data
        standing = TaskStanding.of(name, figure, source, series)
        self._tasks.append(standing)
        for place, own in series.items():
            self._add_figure(place, standing, own, stored[self._request.entrants[place].run])

    def rows(self) -> list[LeaderboardRow]:
        tasks, left_out = self._on_one_scale()
        notes = [*self._notes, *left_out]
        direction = tasks[0].direction if tasks else 1
        means = {
            place: Figure() if place in self._unranked else mean_score(tasks, place)
            for place in range(len(self._request.entrants))
        }
        ranked = [place for place, mean in means.items() if mean.value is not None]
        beaten_by = _count_defeats(tasks, ranked, direction)
        rows = [
            LeaderboardRow(
                **vars(self._request.entrants[place]),
                rank=1 + (len(ranked) if mean.value is None else beaten_by[place]),
                value=mean.value,
                low=mean.low,
                high=mean.high,
                figures=self._figures[place],
                notes=[self._unranked[place]] if place in self._unranked else notes,
            )
            for place, mean in means.items()
        ]
        return sorted(rows, key=lambda row: (row.rank, -direction * (row.value or 0)))

    def _add_figure(
        self, place: int, standing: TaskStanding, series: Series, stored: StoredTask
    ) -> None:
        model, score = self._request.entrants[place].model, standing.scores[place]
        [result] = (each for each in stored.run.results_of(standing.task) if each.model == model)
        if (share := judge_error_share(result, series)) > MOST_JUDGE_ERRORS:
            score = estimate(series)
            self._unranked.setdefault(
                place,
                f"It waits for a retry of its run: the judge had errors on {share:.0%} of its "
                f"answers in task {standing.task}.",
            )
        errors = int(series.failed.sum())
        self._figures[place].append(
            Headline(
                model=model,
                task=standing.task,
                figure=standing.figure,
                errors=errors,
                **vars(score),
            )
        )

    def _on_one_scale(self) -> tuple[list[TaskStanding], list[str]]:
        """The tasks that count, and notes on the rest. If they share a scale, they keep it."""
        if len({task.ends or (task.figure, task.direction) for task in self._tasks}) <= 1:
            return self._tasks, []
        notes = [task.why_it_has_no_scale() for task in self._tasks if task.ends is None]
        return [task.on_unit_scale() for task in self._tasks if task.ends], notes


def _count_defeats(tasks: list[TaskStanding], ranked: list[int], direction: int) -> Counter[int]:
    gaps = {(a, b): mean_gap(tasks, a, b) for a, b in combinations(ranked, 2)}
    p_values = holm([gap.p for gap in gaps.values()])
    defeats: Counter[int] = Counter()
    for ((a, b), gap), p in zip(gaps.items(), p_values, strict=True):
        if gap.value and p is not None and p <= ALPHA:
            defeats[b if gap.value * direction > 0 else a] += 1
    return defeats

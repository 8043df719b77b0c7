"""A leaderboard's ranks. Models that the data cannot tell apart share one."""

import asyncio
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import combinations

from evalbus_reporter.series import Series, difference, direction_of, estimate, worst_of
from evalbus_reporter.stats.base import ALPHA, Difference
from evalbus_reporter.stats.intervals import mean_of_figures
from evalbus_reporter.stats.paired import holm, p_from_interval
from evalbus_reporter.stored_series import StoredTask, stored_task
from evalbus_shared.contracts.leaderboards import Entrant, LeaderboardRow, RankEntrants
from evalbus_shared.contracts.report import Figure
from evalbus_shared.contracts.runs import Headline
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results import Results


async def rank_entrants(blobs: Blobs, request: RankEntrants) -> list[LeaderboardRow]:
    runs = {entrant.run for entrant in request.entrants}
    results = {run: await Results.open(blobs, request.reports[run]) for run in sorted(runs)}
    reports = {run: await each.report() for run, each in results.items()}
    board = Board(request.entrants)
    for name in dict.fromkeys(task.name for report in reports.values() for task in report.tasks):
        async with AsyncExitStack() as stack:
            stored = {}
            for run, report in reports.items():
                if task := await stack.enter_async_context(stored_task(results[run], report, name)):
                    stored[run] = task
            await asyncio.to_thread(_add_stored_task, board, name, request.primary, stored)
    return await asyncio.to_thread(board.rows)


def _add_stored_task(
    board: "Board", name: str, primary: str | None, stored: dict[str, StoredTask]
) -> None:
    """A published benchmark pins its data, so the positions are the same in every run."""
    figure = primary or next((each.task.figure for each in stored.values() if each.task.figure), "")
    series = {
        place: found
        for place, entrant in enumerate(board.entrants)
        if entrant.run in stored and (found := stored[entrant.run].series(entrant.model, figure))
    }
    if series:
        board.add_task(name, figure, series)


@dataclass
class Board:
    """Entrants go by their place in the list, since two may have the same model name."""

    entrants: list[Entrant]
    _tasks: int = 0
    _direction: int = -1
    _figures: dict[int, list[Headline]] = field(default_factory=lambda: defaultdict(list))
    _gaps: dict[tuple[int, int], list[Difference]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add_task(self, task: str, figure: str, series: dict[int, Series]) -> None:
        info = next(iter(series.values())).info
        worst = worst_of(info, list(series.values()), direction_of(info))
        floored = {place: each.with_errors_as(worst) for place, each in series.items()}
        self._tasks += 1
        self._direction = max(self._direction, direction_of(info))
        for place, each in floored.items():
            self._figures[place].append(
                Headline(
                    model=self.entrants[place].model,
                    task=task,
                    figure=figure,
                    errors=int(series[place].failed.sum()),
                    **vars(estimate(each)),
                )
            )
        for a, b in combinations(floored, 2):
            self._gaps[a, b].append(difference(floored[a], floored[b]))

    def rows(self) -> list[LeaderboardRow]:
        means = {place: self._mean(place) for place in range(len(self.entrants))}
        ranked = {place for place, mean in means.items() if mean.value is not None}
        beaten_by = self._count_defeats(ranked)
        rows = [
            LeaderboardRow(
                **vars(self.entrants[place]),
                rank=1 + (beaten_by[place] if place in ranked else len(ranked)),
                value=mean.value,
                low=mean.low,
                high=mean.high,
                figures=self._figures[place],
            )
            for place, mean in means.items()
        ]
        return sorted(rows, key=lambda row: (row.rank, -self._direction * (row.value or 0)))

    def _mean(self, place: int) -> Figure:
        """No value unless every task has one: a missing task must not lift the mean."""
        figures = [Figure.model_validate(vars(headline)) for headline in self._figures[place]]
        if not figures or sum(figure.value is not None for figure in figures) < self._tasks:
            return Figure()
        return figures[0] if self._tasks == 1 else mean_of_figures(figures)

    def _count_defeats(self, ranked: set[int]) -> Counter[int]:
        tests = {pair: _overall(gaps) for pair, gaps in self._gaps.items() if ranked >= set(pair)}
        p_values = holm([p for _, p in tests.values()])
        defeats: Counter[int] = Counter()
        for ((a, b), (gap, _)), p in zip(tests.items(), p_values, strict=True):
            if gap and p is not None and p <= ALPHA:
                defeats[b if gap * self._direction > 0 else a] += 1
        return defeats


def _overall(gaps: list[Difference]) -> tuple[float | None, float | None]:
    """The mean difference over the tasks, and its p-value."""
    if len(gaps) == 1 or any(gap.value is None for gap in gaps):
        return gaps[0].value, gaps[0].p if len(gaps) == 1 else None
    mean = mean_of_figures(list(gaps))
    return mean.value, p_from_interval(mean)

"""One figure over several tasks, for a report's `overall` and for a leaderboard.

A missing score counts as the worst, so that failing the hard samples never helps. Contestants go by
their place in a list.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Self

import numpy as np

from evalbus_reporter.stats.base import UNIT, Difference, FigureT
from evalbus_reporter.stats.intervals import mean_of_figures
from evalbus_reporter.stats.paired import p_from_interval
from evalbus_reporter.stats.series import Series, bounds_of, difference, estimate, worst_of
from evalbus_reporter.stats.unscored import why_undecided
from evalbus_shared.domain.figures import direction_of, ends_of
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Figure, Result

Pair = tuple[int, int]


@dataclass(frozen=True)
class TaskStanding:
    """Every contestant's figure on one task, and the difference of each pair.

    `ends` are the worst score and the best, or None where the scores keep to no known scale. Tasks
    with the same `source` read the same rows. A contestant that is `undecided`, for the reason
    given, has no mean over the tasks.
    """

    task: str
    figure: str
    source: str
    direction: int
    error_score: float
    ends: tuple[float, float] | None
    scores: dict[int, Figure]
    gaps: dict[Pair, Difference]
    undecided: dict[int, str]

    @classmethod
    def of(
        cls,
        task: str,
        figure: str,
        source: str,
        series: dict[int, Series],
        sequential: bool = False,
        pairs: Iterable[Pair] | None = None,
    ) -> Self:
        """With `pairs`, no other difference is worked out."""
        # A metric in Python is a share only in those runs where it gave nothing but 0 and 1.
        info = min((each.info for each in series.values()), key=lambda info: info.kind == "share")
        worst = worst_of(info, list(series.values()), direction_of(info))
        floored = {place: each.at_worst(worst) for place, each in series.items()}
        reasons = {place: why_undecided(each, worst) for place, each in series.items()}
        has_scale = bounds_of(info) or all(
            UNIT.hold(s.means()[s.scored > 0]) for s in series.values()
        )
        return cls(
            task=task,
            figure=figure,
            source=source,
            direction=direction_of(info),
            error_score=worst,
            ends=ends_of(info) if has_scale else None,
            scores={place: estimate(each, sequential) for place, each in floored.items()},
            gaps={
                (a, b): difference(floored[a], floored[b], sequential)
                for a, b in (combinations(floored, 2) if pairs is None else pairs)
                if a in floored and b in floored
            },
            undecided={place: reason for place, reason in reasons.items() if reason},
        )

    def on_unit_scale(self) -> Self:
        """From 0 to 1, with 1 the best."""
        assert self.ends, "only for scores with a scale"
        worst, best = self.ends
        return replace(
            self,
            direction=1,
            ends=(0, 1),
            scores={place: _moved(f, worst, best - worst) for place, f in self.scores.items()},
            gaps={pair: _moved(gap, 0, best - worst) for pair, gap in self.gaps.items()},
        )

    def why_it_has_no_scale(self) -> str:
        return say("report.no_scale", task=self.task, figure=self.figure)


def mean_score(tasks: list[TaskStanding], place: int) -> Figure:
    """No value unless every task has one: a missing task must not lift the mean."""
    scores = [task.scores.get(place, Figure()) for task in tasks]
    if not scores or any(score.value is None for score in scores):
        return Figure()
    if any(place in task.undecided for task in tasks):
        return Figure()
    return scores[0] if len(scores) == 1 else mean_of_figures(scores, [t.source for t in tasks])


def mean_gap(tasks: list[TaskStanding], a: int, b: int) -> Difference:
    """`a` is the earlier place."""
    if any(a in task.undecided or b in task.undecided for task in tasks):
        return Difference(test="paired_t")
    gaps = [task.gaps.get((a, b), Difference(test="paired_t")) for task in tasks]
    if len(gaps) == 1:
        return gaps[0]
    if any(gap.value is None for gap in gaps):
        return Difference(test="paired_t")
    mean = mean_of_figures(gaps, [task.source for task in tasks])
    p = p_from_interval(mean)
    if p is not None:
        p = max(p, _least_p(tasks, gaps))
    return Difference(**vars(mean), p=p, test="paired_t")


def _least_p(tasks: list[TaskStanding], gaps: list[Difference]) -> float:
    """The tasks together prove no more than their own tests, and the same rows count once."""
    one_sided: dict[str, float] = {}
    for task, gap in zip(tasks, gaps, strict=True):
        one_sided[task.source] = min((gap.p or 0) / 2, one_sided.get(task.source, 1))
    return 2 * prod(one_sided.values())


def against_itself(baseline: Series) -> Series:
    """The others' win rates are against the baseline, so on their terms its own is one half."""
    tries = np.ones_like(baseline.scored)
    return replace(baseline, totals=tries / 2, scored=tries, failed=np.zeros_like(tries))


def judge_error_share(result: Result, series: Series, judges: Iterable[str]) -> float:
    """Of the answers that the series is over, those that a judge left without a score.

    `judges` are the labels of the task's.
    """
    answers = float(series.scored.sum() + series.failed.sum())
    not_the_models = max(float(series.failed.sum()) - result.errors, 0)
    return min(sum(map(result.errors_of, judges)), not_the_models) / max(answers, 1)


def _moved(figure: FigureT, zero: float, unit: float) -> FigureT:
    if figure.value is None:
        return figure
    moved = {"value": (figure.value - zero) / unit + 0.0}  # Adding 0 turns -0 into 0.
    if figure.low is not None and figure.high is not None:
        ends = sorted((end - zero) / unit + 0.0 for end in (figure.low, figure.high))
        moved["low"], moved["high"] = ends
    return figure.model_copy(update=moved)

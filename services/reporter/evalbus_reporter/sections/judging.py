"""Matches, ratings, and the judge's own leanings."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.sections.calibration import calibrations
from evalbus_reporter.series import Series, estimate
from evalbus_reporter.stats.base import Floats
from evalbus_reporter.stats.bootstrap import in_groups, percentile_interval
from evalbus_reporter.stats.bradley_terry import bradley_terry
from evalbus_reporter.stats.clusters import Clusters, clustered_bootstrap
from evalbus_reporter.stats.intervals import wilson
from evalbus_shared.contracts.report import Figure, JudgeReport, Match, Strength

_FEWEST_TO_RATE = 3


def matches(tally: Tally) -> list[Match]:
    return [
        Match(
            task=tally.task.name,
            a=a,
            b=b,
            wins=outcomes["a"],
            ties=outcomes["tie"],
            losses=outcomes["b"],
            inconsistent=outcomes["inconsistent"],
            errors=outcomes["error"],
            win_rate=estimate(_points(tally, a, b), sequential=tally.plan.stop is not None),
        )
        for (a, b), outcomes in tally.outcomes.items()
    ]


def judge_report(tally: Tally) -> JudgeReport | None:
    judge = tally.task.judge
    if judge is None:
        return None
    report = JudgeReport(
        name=judge.name,
        mode=judge.mode,
        rubric=judge.rubrics[tally.layout.language].name,
        usage=tally.judges_spending(judge.endpoint),
    )
    if judge.mode == "score":
        report.calibrations = calibrations(tally)
    else:
        report.first_place_rate = _rate(tally.counts.first_place_won)
        report.longer_answer_rate = _rate(tally.counts.longer_answer_won)
        report.ratings = _ratings(tally)
    return report


def _rate(outcomes: Counter[bool]) -> Figure:
    return wilson(outcomes[True], outcomes.total())


def _points(tally: Tally, a: str, b: str) -> Series:
    points = tally.head_to_head(a, b)
    assert points is not None, "only for pairs that the judge saw"
    return points


def _ratings(tally: Tally) -> list[Strength]:
    """A sample's matches share its answers, so whole samples are resampled."""
    played = [pair for pair, n in tally.outcomes.items() if n["a"] + n["tie"] + n["b"]]
    models = [model for model in tally.models if any(model in pair for pair in played)]
    if len(models) < _FEWEST_TO_RATE:
        return []
    # Pairs that never got a verdict still join the models, through their made-up tie.
    pairs = [(a, b) for a, b in tally.pairs if a in models and b in models]
    samples_of = {model: np.zeros(tally.layout.samples, bool) for model in models}
    for a, b in pairs:
        met = _points(tally, a, b).scored > 0
        samples_of[a] |= met
        samples_of[b] |= met
    judged = np.logical_or.reduce(list(samples_of.values()))
    numbered = [(models.index(a), models.index(b)) for a, b in pairs]

    def fit(grouped: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        each_pair = (_points(tally, a, b) for a, b in pairs)
        points_and_games = (np.column_stack([each.totals, each.scored]) for each in each_pair)
        groups = np.stack([grouped(rows) for rows in points_and_games], axis=1)
        return bradley_terry(numbered, points=groups[..., 0], games=groups[..., 1])

    ratings, resampled = fit(lambda rows: in_groups(rows, judged))
    clusters = Clusters.of(tally.clusters, among=judged)
    if clusters:
        every = np.ones(clusters.count, bool)
        _, by_cluster = fit(lambda rows: in_groups(clusters.sums(rows[judged]), every))
    strengths = []
    for place in np.argsort(-ratings, kind="stable"):
        n = int(samples_of[models[place]].sum())
        interval = percentile_interval(float(ratings[place]), resampled[:, place], n)
        if clusters:
            whole = percentile_interval(float(ratings[place]), by_cluster[:, place], clusters.count)
            interval = clustered_bootstrap(interval, whole, clusters)
        strengths.append(Strength(model=models[place], **vars(interval)))
    return strengths

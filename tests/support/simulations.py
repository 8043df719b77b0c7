"""Seeded simulations of the reporter's statistics.

The tests hold them to their promises, and `python -m tests.support.simulations` prints them.
"""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
from scipy import special

from evalbus_reporter.report.stop_check import Look, next_look
from evalbus_reporter.stats.agreement import prediction_powered
from evalbus_reporter.stats.base import ALPHA, UNIT, Bounds
from evalbus_reporter.stats.bleu import corpus_bleu
from evalbus_reporter.stats.bootstrap import percentile_interval
from evalbus_reporter.stats.bradley_terry import bradley_terry
from evalbus_reporter.stats.intervals import t_interval
from evalbus_reporter.stats.paired import holm
from evalbus_reporter.stats.series import Series, difference, estimate, unpaired_difference
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.specs.evals import StopRule

SHARE = FigureInfo(name="accuracy", kind="share", worst=0, best=1)
MEAN = FigureInfo(name="f1", worst=0, best=1)
DECIDED = StopRule(figure="accuracy.accuracy", when="decided")
ONE_TO_FIVE = Bounds(1, 5)


def series_of(scores, info=SHARE):
    """`scores` has a row for each sample, and may have a column for each repeat."""
    scores = np.asarray(scores, float).reshape(len(scores), -1)
    scored = (~np.isnan(scores)).sum(axis=1).astype(float)
    return Series(info, np.nansum(scores, axis=1), scored, np.zeros(len(scores)))


def _share(rng):
    truth = rng.uniform(0.1, 0.9)
    return truth, estimate(series_of(rng.random(100) < truth))


def _skewed_mean(rng):
    return 2 / 7, estimate(series_of(rng.beta(2, 5, 50), MEAN))


def _share_with_repeats(rng):
    ease = rng.beta(0.6, 0.4, (60, 1))
    return 0.6, estimate(series_of(rng.random((60, 5)) < ease))


def _difference_of_shares(rng):
    ease = rng.beta(2, 2, 200)
    a, b = rng.random(200) < ease, rng.random(200) < 0.9 * ease
    return 0.05, difference(series_of(a), series_of(b))


def _difference_of_means(rng):
    ease = rng.beta(2, 2, 50)
    a, b = ease * rng.beta(4, 1, 50), ease * rng.beta(3, 2, 50)
    return 0.1, difference(series_of(a, MEAN), series_of(b, MEAN))


def _corpus_bleu(rng):
    """Answers a little longer than their references, whose n-grams match at known rates."""
    rates = np.array([0.6, 0.4, 0.25, 0.15])
    length = rng.integers(10, 40, 100)
    totals = length[:, None] - np.arange(4)
    matches = rng.binomial(totals, rates * rng.uniform(0.5, 1.5, (100, 1)))
    rows = np.column_stack([length, length - 2, matches, totals, np.ones(100), np.zeros(100)])
    return rates.prod() ** 0.25, corpus_bleu(rows)


def _rating(rng):
    """An answer's luck carries over to all its matches, as it does before a real judge."""
    strengths = np.array([0.5, 0, -0.5])
    quality = strengths + rng.gumbel(size=(100, 3))
    pairs = list(combinations(range(3), 2))
    points = np.column_stack([quality[:, a] > quality[:, b] for a, b in pairs]).astype(float)
    ratings, resampled = bradley_terry(pairs, points, np.ones_like(points))
    return 1000 + 0.5 * 400 / np.log(10), percentile_interval(ratings[0], resampled[:, 0], 100)


# Each with the number of runs that a quick test can afford.
INTERVALS = {
    "a share of 100 samples": (_share, 3000),
    "a skewed mean of 50": (_skewed_mean, 3000),
    "a share of 60 samples with 5 repeats": (_share_with_repeats, 3000),
    "a difference of shares on 200": (_difference_of_shares, 3000),
    "a difference of means on 50": (_difference_of_means, 3000),
    "corpus BLEU of 100": (_corpus_bleu, 1000),
    "a Bradley-Terry rating from 100": (_rating, 600),
}


def coverage(name):
    draw, runs = INTERVALS[name]
    rng = np.random.default_rng(0)
    draws = (draw(rng) for _ in range(runs))
    return np.mean([figure.low <= truth <= figure.high for truth, figure in draws])


def false_difference_among_ten(info, runs=300):
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(runs):
        chance = special.expit(rng.normal(size=200) + rng.normal(size=(10, 200)))
        scores = rng.random(chance.shape) < chance if info.kind == "share" else chance
        models = [series_of(row, info) for row in scores]
        alarms += min(holm([difference(a, b).p for a, b in combinations(models, 2)])) <= ALPHA
    return alarms / runs


def _thirty_clusters(rng, is_even):
    """Each sample's cluster. Uneven ones hold from one sample to some dozens."""
    sizes = np.full(30, 10) if is_even else 1 + rng.lognormal(1.8, 0.8, 30).astype(int)
    return np.repeat(np.arange(30), sizes)


# By how alike a cluster's samples are: each draws a chance of being right, and has this mean.
CLUSTERS = {
    "all right or all wrong": (lambda rng: rng.random(30) < 0.5, 0.5),
    "nearly all right": (lambda rng: rng.beta(0.9, 0.1, 30), 0.9),
    "somewhat alike": (lambda rng: rng.beta(2.1, 0.9, 30), 0.7),
    "not alike": (lambda rng: np.full(30, 0.7), 0.7),
}


def clustered(name, is_even, runs=1000):
    """How often the interval holds the truth, and how often two equal models are told apart."""
    rng = np.random.default_rng(0)
    chances, truth = CLUSTERS[name]
    covered = alarms = 0
    for _ in range(runs):
        labels = _thirty_clusters(rng, is_even)
        a, b = (
            replace(series_of(rng.random(len(labels)) < chances(rng)[labels]), clusters=labels)
            for _ in range(2)
        )
        figure = estimate(a)
        covered += figure.low <= truth <= figure.high
        alarms += difference(a, b).p <= ALPHA
    return covered / runs, alarms / runs


STARS = FigureInfo(name="score", worst=1, best=5)
# What a week of traffic may score, and the sizes of two weeks.
WEEKS = {
    "a share near a half": (SHARE, lambda rng, n: rng.random(n) < 0.55),
    "a share near one": (SHARE, lambda rng, n: rng.random(n) < 0.97),
    "a skewed mean": (MEAN, lambda rng, n: rng.beta(0.6, 3, n)),
    "mostly five stars": (
        STARS,
        lambda rng, n: 5 - rng.choice(5, n, p=[0.8, 0.1, 0.02, 0.02, 0.06]),
    ),
}
WEEK_SIZES = [(30, 30), (200, 200), (100, 300), (30, 1000)]


def equal_weeks_differ(name, sizes, runs=3000):
    rng = np.random.default_rng(0)
    info, draw = WEEKS[name]
    weeks = ([series_of(draw(rng, size), info) for size in sizes] for _ in range(runs))
    p_values = [unpaired_difference(*each).p for each in weeks]
    return np.mean([p is not None and p <= ALPHA for p in p_values])


def samples_until_stop(scores, rule=DECIDED):
    """None if the rule is never met. Chunks start at 16 and grow to an eighth of those so far."""
    look, seen = Look(), 0
    while seen < scores.shape[1]:
        size = max(16, seen // 8)
        look = next_look(look, scores[:, seen : seen + size].astype(float), UNIT, rule)
        seen += size
        if look.met:
            return min(seen, scores.shape[1])
    return None


def stops(first, second, runs=200):
    """Two models that are right independently, which is the hardest case to decide."""
    rng = np.random.default_rng(0)
    return [samples_until_stop(rng.random((2, 10_000)) < [[first], [second]]) for _ in range(runs)]


def generous_judge(runs=1000):
    """Coverage of the reviewers' mean on all 2,000, and the width against theirs on 100."""
    rng = np.random.default_rng(0)
    covered, widths = [], []
    for _ in range(runs):
        truth = np.clip(np.round(rng.normal(3.2, 1, 2000)), 1, 5)
        judge = np.clip(truth + 0.5 + rng.normal(0, 0.5, 2000), 1, 5)
        reviewed = np.where(np.arange(2000) < 100, truth, np.nan)
        corrected = prediction_powered(judge, reviewed, ONE_TO_FIVE)
        alone = t_interval(truth[:100], ONE_TO_FIVE)
        covered.append(corrected.low <= truth.mean() <= corrected.high)
        widths.append((corrected.high - corrected.low) / (alone.high - alone.low))
    return np.mean(covered), np.array(widths)


if __name__ == "__main__":
    for name in INTERVALS:
        print(f"coverage of {name}: {coverage(name):.1%}")
    for info in (SHARE, MEAN):
        print(f"ten equal models differ on a {info.kind}: {false_difference_among_ten(info):.1%}")
    for name, is_even in product(CLUSTERS, (True, False)):
        covered, alarms = clustered(name, is_even)
        about = f"30 {'even' if is_even else 'uneven'} clusters, {name}"
        print(f"{about}: covered {covered:.1%}, equal models differ {alarms:.1%}")
    for name, sizes in product(WEEKS, WEEK_SIZES):
        print(f"equal weeks of {sizes} differ on {name}: {equal_weeks_differ(name, sizes):.1%}")
    print(f"stop tells equal models apart: {np.mean([bool(n) for n in stops(0.5, 0.5)]):.1%}")
    for gap in (0.2, 0.1, 0.05):
        needed = [n or np.inf for n in stops(0.5 + gap, 0.5)]
        print(f"stop decides a gap of {gap} at a median of {np.median(needed):.0f} samples")
    covered, widths = generous_judge()
    print(f"the corrected judge covers {covered:.1%}, at {widths.mean():.2f} of the width")

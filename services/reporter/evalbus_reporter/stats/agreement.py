"""How well raters agree, and what a judge's scores add to those of a few reviewers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import permutations
from math import sqrt

import numpy as np

from evalbus_reporter.stats.base import Bounds, Floats, around, is_constant, t_quantile
from evalbus_reporter.stats.intervals import t_interval
from evalbus_shared.domain.report import Alpha, Figure

Distance = Callable[[Floats, Floats], Floats]

_FEWEST_TO_FIT_A_LINE = 5


def krippendorff_alpha(units: list[list[float]]) -> Alpha:
    """A unit is the scores that one answer got. With a single score it tells nothing."""
    coincidences: dict[tuple[float, ...], float] = defaultdict(float)
    for unit, times in Counter(tuple(sorted(unit)) for unit in units).items():
        for pair in permutations(unit, 2):
            coincidences[pair] += times / (len(unit) - 1)
    scores, places = np.unique(np.array(list(coincidences)).ravel(), return_inverse=True)
    if len(scores) < 2:
        return Alpha()
    first, second = places.reshape(-1, 2).T
    weights = np.array(list(coincidences.values()))
    counts = np.bincount(first, weights)

    def alpha(values: Floats, distance: Distance) -> float:
        observed = weights @ distance(values[first], values[second])
        to_all = [counts @ distance(value, values) for value in values]
        return float(1 - (counts.sum() - 1) * observed / (counts @ to_all))

    return Alpha(
        nominal=alpha(scores, lambda a, b: (a != b).astype(float)),
        ordinal=alpha(np.cumsum(counts) - counts / 2, _squared_gap),
        interval=alpha(scores, _squared_gap),
        ratio=alpha(scores, _squared_relative_gap) if scores[0] >= 0 else None,
    )


def interval_alpha(scores: Floats) -> float | None:
    """Krippendorff's, in a time that does not grow with the number of different scores.

    Each row is a unit, and has a score from every rater.
    """
    if len(scores) < 2 or is_constant(scores.ravel()):
        return None
    return float(1 - scores.var(axis=1, ddof=1).mean() / scores.var(ddof=1))


def _squared_gap(a: Floats, b: Floats) -> Floats:
    return (a - b) ** 2


def _squared_relative_gap(a: Floats, b: Floats) -> Floats:
    return ((a - b) / np.where(a + b == 0, 1, a + b)) ** 2


def correlation(first: Floats, second: Floats) -> float | None:
    if len(first) < 2 or is_constant(first) or is_constant(second):
        return None
    return float(np.corrcoef(first, second)[0, 1])


def prediction_powered(judge: Floats, reviewers: Floats, bounds: Bounds) -> Figure:
    """The reviewers' mean over all samples. `reviewers` is NaN outside a random subset.

    The judge's scores get the weight that best predicts the reviewers', so a judge that knows
    nothing gets none, and costs almost nothing.
    """
    reviewed = ~np.isnan(reviewers)
    truth, guess = reviewers[reviewed], judge[reviewed]
    n, total = len(truth), len(judge)
    if n < _FEWEST_TO_FIT_A_LINE or n == total or is_constant(guess) or is_constant(truth):
        return t_interval(truth, bounds)
    centred = guess - guess.mean()
    weight = float(centred @ truth / (centred @ centred))
    shift = float(judge.mean() - guess.mean())
    residuals = truth - truth.mean() - weight * centred
    unexplained = float(residuals @ residuals) / (n - 2)
    from_the_subset = unexplained * (1 / n - 1 / total + shift**2 / float(centred @ centred))
    from_the_dataset = float(truth.var(ddof=1)) / total
    value = float(np.clip(truth.mean() + weight * shift, *bounds))
    margin = t_quantile(n - 2) * sqrt(from_the_subset + from_the_dataset)
    return around(value, margin, total, bounds)

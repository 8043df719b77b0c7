"""Intervals and tests that stay valid however often the data is looked at.

Imagine betting, sample after sample, that the mean is above some value. If it is not, the chance
that the stake ever grows forty times is at most one in forty (Ville's inequality). The interval
is the values against which neither this bet nor its opposite has won that much. The stake is
spread over many sizes of bet, since the best size depends on the gap, which is not known.

The wealth depends only on how often each score occurred, so a histogram is all that is kept.
"""

import numpy as np

from evalbus_reporter.stats.base import ALPHA, Bounds, Difference, Floats
from evalbus_shared.domain.report import Figure

BINS = 201

_GRID = np.linspace(0, 1, BINS)
_ROOTS = (np.arange(64) + 0.5) / 64
_BETS = _ROOTS**2  # The share of the wealth that each bet can lose on one sample.
_STAKES = _ROOTS * (1 - _BETS) ** 2  # Most goes on small bets, which find small gaps.
_LOG_STAKES = np.log(_STAKES / _STAKES.sum())
_ENOUGH = float(np.log(2 / ALPHA))
_HALVINGS = 40


def histogram(values: Floats, bounds: Bounds) -> Floats:
    """Splits each value between its two nearest bins. That keeps the mean, and wins no more."""
    places = np.clip((values - bounds.low) / bounds.span, 0, 1) * (BINS - 1)
    below = np.minimum(places.astype(np.int64), BINS - 2)
    beyond = places - below
    return np.asarray(
        np.bincount(below, 1 - beyond, BINS) + np.bincount(below + 1, beyond, BINS), np.float64
    )


def limits(counts: Floats, bounds: Bounds) -> Bounds:
    """The 95% confidence sequence at this point."""
    low, high = _lowest_mean(counts), 1 - _lowest_mean(counts[::-1])
    return Bounds(bounds.low + low * bounds.span, bounds.low + high * bounds.span)


def p_of_no_difference(counts: Floats) -> float:
    """For a histogram of differences, whose middle is zero."""
    best = max(_log_wealth(counts, 0.5), _log_wealth(counts[::-1], 0.5))
    return min(1.0, 2 * float(np.exp(-best)))


def sequential_mean(values: Floats, bounds: Bounds) -> Figure:
    if len(values) == 0:
        return Figure()
    low, high = limits(histogram(values, bounds), bounds)
    return Figure(value=float(values.mean()), low=low, high=high, n=len(values))


def sequential_difference(differences: Floats, bounds: Bounds) -> Difference:
    """`bounds` are those of the figure itself."""
    if len(differences) == 0:
        return Difference(test="sequential")
    interval = sequential_mean(differences, bounds.of_differences)
    p = p_of_no_difference(histogram(differences, bounds.of_differences))
    return Difference(**vars(interval), p=p, test="sequential")


def _lowest_mean(counts: Floats) -> float:
    refuted, possible = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (refuted + possible) / 2
        if _log_wealth(counts, middle) >= _ENOUGH:
            refuted = middle
        else:
            possible = middle
    return refuted


def _log_wealth(counts: Floats, mean: float) -> float:
    """After betting that scores from 0 to 1 have a mean above this one."""
    seen = counts > 0
    growth = np.log1p(np.outer(_BETS, _GRID[seen] / mean - 1)) @ counts[seen]
    return float(np.logaddexp.reduce(_LOG_STAKES + growth))

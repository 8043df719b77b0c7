"""Tests of one figure against another, and the correction for making many."""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from evalbus_reporter.stats.base import (
    Bounds,
    Difference,
    Floats,
    Integers,
    Mask,
    Z,
    is_constant,
    t_quantile,
)
from evalbus_reporter.stats.intervals import standard_error, t_interval
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.report import Figure

with lazy_imports():
    import scipy

Counts = int | Integers
Amounts = float | Integers

_PRECISION = 1e-12


class RareDifferences(NamedTuple):
    """Where most samples do not differ, t is too sure of those that do.

    These are wins and losses of one `size`, with the same mean and variance as the differences.
    """

    won: float
    lost: float
    size: float

    @classmethod
    def among(cls, differences: Floats) -> Self | None:
        sizes = np.abs(differences)
        if not 0 < np.count_nonzero(sizes > _PRECISION * sizes.max()) < len(sizes) / 2:
            return None
        size = float(np.square(sizes).sum() / sizes.sum())
        won, lost = sizes[differences > 0].sum(), sizes[differences < 0].sum()
        return cls(float(won) / size, float(lost) / size, size)


def mcnemar(differences: Floats) -> Difference:
    """The exact test on differences of -1, 0 or 1, with Tango's interval."""
    n = len(differences)
    if n == 0:
        return Difference(test="mcnemar")
    only_first, only_second = int((differences > 0).sum()), int((differences < 0).sum())
    low, high = tango(only_first, only_second, n)
    return Difference(
        value=(only_first - only_second) / n,
        low=low,
        high=high,
        n=n,
        p=float(sign_test(only_first, only_second)),
        test="mcnemar",
    )


def tango(won: float, lost: float, n: int) -> Bounds:
    """The score interval. It holds when the few samples that differ all go one way."""
    return Bounds(_least_lead(won, lost, n), -_least_lead(lost, won, n))


def _least_lead(won: float, lost: float, n: int) -> float:
    low, high = -1.0, (won - lost) / n
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if leads_by_more(won, lost, n, middle) else (low, middle)
    return low


def leads_by_more(won: Amounts, lost: Amounts, n: int, lead: float) -> bool | Mask:
    """Tango's test, which takes the variance that they would have if `lead` were the truth."""
    linear = (2 * n - won + lost) * lead - won - lost
    square: Any = linear**2 + 8 * n * lost * lead * (1 - lead)
    losing = (abs(square) ** 0.5 - linear) / (4 * n)  # the likeliest chance of a loss, given `lead`
    variance = n * abs(2 * losing + lead * (1 - lead))
    is_more: bool | Mask = won - lost - n * lead > Z * variance**0.5
    return is_more


def paired_t(differences: Floats, bounds: Bounds | None) -> Difference:
    """`bounds` are those of the figure itself."""
    n = len(differences)
    if n == 0:
        return Difference(test="paired_t")
    limits = bounds.of_differences if bounds else None
    interval = t_interval(differences, limits)
    if is_constant(differences):  # With no spread there is no t, but the signs still tell.
        p = float(sign_test(n if differences[0] else 0, 0))
        return Difference(**vars(interval), p=p, test="paired_t")
    t = float(differences.mean()) / standard_error(differences)
    p = 2 * float(scipy.special.stdtr(n - 1, -abs(t)))
    if rare := RareDifferences.among(differences):
        assert interval.low is not None and interval.high is not None
        low, high = tango(rare.won, rare.lost, n)
        interval.low = min(interval.low, rare.size * low)
        interval.high = max(interval.high, rare.size * high)
        z = abs(rare.won - rare.lost) / sqrt(rare.won + rare.lost)
        p = max(p, 2 * float(scipy.special.ndtr(-z)))
    return Difference(**vars(interval), p=p, test="paired_t")


def unpaired(first: Figure, second: Figure, least_margin: float = 0) -> Difference:
    """Of independent figures, whose margins add in squares. For shares, this is Newcombe's."""
    if first.value is None or second.value is None:
        return Difference(test="unpaired")
    value = first.value - second.value
    gap = Difference(value=value, n=first.n, test="unpaired")
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return gap
    gap.low = value - max(least_margin, hypot(first.value - first.low, second.high - second.value))
    gap.high = value + max(least_margin, hypot(first.high - first.value, second.value - second.low))
    gap.p = p_from_interval(gap)
    return gap


def pooled_margin(a: Floats, b: Floats) -> float:
    """Student's for two means. A small sample that missed the rare scores is too sure alone."""
    freedom = len(a) + len(b) - 2
    if not (len(a) and len(b) and freedom):
        return 0
    variance = float(len(a) * a.var() + len(b) * b.var()) / freedom
    return t_quantile(freedom) * sqrt(variance * (1 / len(a) + 1 / len(b)))


def sign_test(above: Counts, below: Counts) -> Floats:
    fewer, more = np.minimum(above, below), np.maximum(above, below)
    if not np.any(fewer != more):
        return np.ones(np.shape(fewer))
    p: Floats = np.minimum(1.0, 2 * scipy.special.betainc(np.maximum(more, 1), fewer + 1, 0.5))
    return p


def p_from_interval(difference: Figure) -> float | None:
    """The normal p-value that agrees with the side of the interval that faces zero."""
    if difference.value is None or difference.low is None or difference.high is None:
        return None
    margin = abs(difference.value - (difference.low if difference.value > 0 else difference.high))
    if margin == 0:
        return None
    return 2 * float(scipy.special.ndtr(-Z * abs(difference.value) / margin))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected p-values in the same order. A test that could not be made does not count."""
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    scaled = [p * (len(made) - rank) for rank, (p, _) in enumerate(made)]
    corrected: list[float | None] = [None] * len(p_values)
    for (_, place), p in zip(made, np.maximum.accumulate(scaled), strict=True):
        corrected[place] = min(1.0, float(p))
    return corrected

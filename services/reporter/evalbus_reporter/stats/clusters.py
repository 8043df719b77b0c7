"""Intervals and tests for samples that come in clusters, such as the questions on one passage.

A cluster is one draw. Each function takes the result for independent samples, and never narrows it.
"""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import Self

import numpy as np

from evalbus_reporter.stats.base import (
    Bounds,
    Difference,
    FigureT,
    Floats,
    Integers,
    Mask,
    Z,
    around,
    is_constant,
    t_quantile,
)
from evalbus_reporter.stats.intervals import wilson_bounds
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.report import Figure

with lazy_imports():
    import scipy

_FEWEST_TO_SHOW_A_SPREAD = 5


@dataclass(frozen=True)
class Clusters:
    """`members` has each sample's cluster, numbered from 0."""

    members: Integers
    sizes: Integers

    @classmethod
    def of(cls, labels: Integers | None, among: Mask | None = None) -> Self | None:
        """None if no two samples share one."""
        if labels is None:
            return None
        if among is not None:
            labels = labels[among]
        _, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return cls(members, sizes) if len(sizes) < len(labels) else None

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def effective_count(self) -> float:
        """Kish's: how many clusters of equal size would tell as much."""
        return float(self.sizes.sum() ** 2 / (self.sizes**2).sum())

    @property
    def degrees_of_freedom(self) -> float:
        return max(self.effective_count - 1, 1)

    def sums(self, values: Floats) -> Floats:
        """A row for each cluster, from one for each sample."""
        sums = np.zeros((self.count, *values.shape[1:]))
        np.add.at(sums, self.members, values)
        return sums

    def standard_error(self, values: Floats) -> float:
        """Of the mean: the cluster-robust one, with Bell and McCaffrey's correction (CR2)."""
        n = len(values)
        residuals = self.sums(values - values.mean())
        robust = float((residuals**2 / (1 - self.sizes / n)).sum()) / n**2
        return sqrt(max(robust, float(values.var(ddof=1)) / n))

    def independent_samples(self, values: Floats) -> float:
        """How many would tell as much, by Kish's design effect and the intraclass correlation."""
        n = len(values)
        own_means = (self.sums(values) / self.sizes)[self.members]
        within = float(((values - own_means) ** 2).sum()) / (n - self.count)
        correlation = max(0, 1 - within / float(values.var(ddof=1)))
        return n / (1 + (n / self.effective_count - 1) * correlation)


def clustered_mean(
    plain: FigureT, values: Floats, labels: Integers | None, bounds: Bounds | None
) -> FigureT:
    clusters = Clusters.of(labels)
    if clusters is None:
        return plain
    if clusters.count == 1:
        low, high = bounds or (None, None)
        return plain.model_copy(update={"low": low, "high": high})
    mean, error = float(values.mean()), clusters.standard_error(values)
    margin = t_quantile(clusters.degrees_of_freedom) * error
    figure = _covering(plain, around(mean, margin, plain.n, bounds))
    if bounds is None:
        return figure
    # Near an end of the scale t reaches too little inwards. Wilson's interval does not.
    share = float(np.clip((mean - bounds.low) / bounds.span, 0, 1))
    draws = clusters.effective_count
    if not is_constant(values) and 0 < share < 1:
        # A large cluster that is unlike the rest may be unseen, though small ones hint at it.
        variance = max(error**2, float(values.var()) / clusters.independent_samples(values))
        draws = share * (1 - share) * bounds.span**2 / variance
    low, high = (bounds.low + end * bounds.span for end in wilson_bounds(share * draws, draws))
    return _covering(figure, Figure(low=low, high=high))


def clustered_difference(
    plain: Difference, differences: Floats, labels: Integers | None, bounds: Bounds | None
) -> Difference:
    """`bounds` are those of the figure itself."""
    clusters = Clusters.of(labels)
    if clusters is None:
        return plain
    limits = bounds.of_differences if bounds else None
    if clusters.count == 1:
        return clustered_mean(plain, differences, labels, limits).model_copy(update={"p": 1.0})
    mean, error = float(differences.mean()), clusters.standard_error(differences)
    margin = t_quantile(clusters.degrees_of_freedom) * error
    differing = int(np.count_nonzero(clusters.sums(differences)))
    if bounds and (differing < _FEWEST_TO_SHOW_A_SPREAD or is_constant(differences)):
        # The spread says too little, and by Wilson's bound this share of clusters may yet differ.
        margin = max(margin, bounds.span * Z**2 / (clusters.effective_count + Z**2))
    # A few clusters that all lean one way are no better evidence than their signs.
    p_values = [plain.p or 0, min(1.0, 2 * 0.5**differing)]
    if not is_constant(differences):
        p_values.append(
            2 * float(scipy.special.stdtr(clusters.degrees_of_freedom, -abs(mean) / error))
        )
    widened = _covering(plain, around(mean, margin, plain.n, limits))
    return widened.model_copy(update={"p": max(p_values), "test": "paired_t"})


def clustered_bootstrap(plain: FigureT, resampled: Figure, clusters: Clusters) -> FigureT:
    """`resampled` came from whole clusters, which with few of them gives too narrow an interval."""
    value, low, high = resampled.value, resampled.low, resampled.high
    if value is None or low is None or high is None:
        return plain.model_copy(update={"low": None, "high": None})
    unbiased = sqrt(clusters.count / (clusters.count - 1))
    stretch = unbiased * t_quantile(clusters.degrees_of_freedom) / Z
    stretched = Figure(low=value - stretch * (value - low), high=value + stretch * (high - value))
    return _covering(plain, stretched)


def widened_alike(figure: Figure, plain: Figure, clustered: Figure, bounds: Bounds) -> Figure:
    """Adds to a figure the variance that clusters add to another estimate of the same mean."""
    if figure.value is None or plain == clustered:
        return figure
    excess = sqrt(max(0, _margin(clustered) ** 2 - _margin(plain) ** 2))
    margin = hypot(_margin(figure), excess)
    return _covering(figure, around(figure.value, margin, figure.n, bounds))


def _margin(figure: Figure) -> float:
    return ((figure.high or 0) - (figure.low or 0)) / 2


def _covering(figure: FigureT, other: Figure) -> FigureT:
    if figure.low is None or figure.high is None or other.low is None or other.high is None:
        return figure
    ends = {"low": min(figure.low, other.low), "high": max(figure.high, other.high)}
    return figure.model_copy(update=ends)

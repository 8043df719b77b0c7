"""One model's figure for each sample of a task, and the statistic that suits each kind."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalbus_reporter.stats.base import UNIT, Bounds, Difference, Floats, Integers, Mask, is_binary
from evalbus_reporter.stats.bleu import corpus_bleu, paired_bleu, shared_bleu
from evalbus_reporter.stats.clusters import clustered_difference, clustered_mean
from evalbus_reporter.stats.intervals import t_interval, wilson
from evalbus_reporter.stats.paired import mcnemar, paired_t
from evalbus_reporter.stats.sequential import sequential_difference, sequential_mean
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Figure

_ROUNDING = 1e-9  # Means of equal repeats, summed in another order, may differ by this.


@dataclass(frozen=True)
class Series:
    """A row is a sample, with its repeats summed: they are not independent of each other.

    `scored` and `failed` count its repeats. For BLEU, `totals` has a row of counts per sample.
    `clusters` labels the samples that are not independent of each other either. With `weights`, a
    sample's score is a share of that many things, such as instructions.
    """

    info: FigureInfo
    totals: Floats
    scored: Floats
    failed: Floats
    clusters: Integers | None = None
    weights: Integers | None = None

    def take(self, rows: Integers | Mask) -> "Series":
        if rows.dtype == np.bool_ and rows.all():
            return self
        clusters = None if self.clusters is None else self.clusters[rows]
        weights = None if self.weights is None else self.weights[rows]
        parts = (self.totals[rows], self.scored[rows], self.failed[rows])
        return Series(self.info, *parts, clusters, weights)

    def by_weight(self, weights: Integers | None) -> "Series":
        """A row for each thing that is counted. Those of one sample are in one cluster."""
        if weights is None:
            return self
        samples = np.arange(len(weights))
        clusters = samples if self.clusters is None else self.clusters
        return replace(self, clusters=clusters, weights=None).take(np.repeat(samples, weights))

    def means(self) -> Floats:
        """NaN for a sample without a score."""
        return self.totals / np.where(self.scored > 0, self.scored, np.nan)

    def with_errors_as(self, worst: float) -> "Series":
        if self.info.kind == "count" or not self.failed.any():
            return self
        totals = self.totals.copy()
        if self.info.kind == "bleu":
            totals[:, -1] = self.failed
        else:
            totals += self.failed * worst
        scored = self.scored + self.failed
        return replace(self, totals=totals, scored=scored, failed=np.zeros_like(self.failed))

    def opposite(self) -> "Series":
        """The other side of a series of match points."""
        return replace(self, totals=self.scored - self.totals)


def bounds_of(info: FigureInfo) -> Bounds | None:
    if info.worst is None or info.best is None:
        return None
    return Bounds(min(info.worst, info.best), max(info.worst, info.best))


def worst_of(info: FigureInfo, seen: Iterable[Series], direction: int) -> float:
    """A figure with no stated scale takes the worst score seen, or that of 0 to 1 if worse."""
    if info.worst is not None:
        return info.worst
    scores = (direction * series.means()[series.scored > 0] for series in seen)
    assumed = direction * (1 if info.better == "lower" else 0)
    return direction * min(float(each.min(initial=assumed)) for each in scores)


def estimate(series: Series, sequential: bool = False) -> Figure:
    """`sequential` asks for an interval that holds although the data decided when to stop."""
    if series.info.kind == "bleu":
        return corpus_bleu(series.totals, series.clusters)
    series = series.by_weight(series.weights)
    series = series.take(series.scored > 0)
    n = len(series.scored)
    if series.info.kind == "count":
        return Figure(value=float(series.totals.sum()) if n else None, n=n)
    values = series.means()
    plain = _independent_mean(values, series.info, sequential)
    return clustered_mean(plain, values, series.clusters, bounds_of(series.info))


def _independent_mean(values: Floats, info: FigureInfo, sequential: bool) -> Figure:
    bounds = bounds_of(info)
    if sequential and (bounds or UNIT).hold(values):
        return sequential_mean(values, bounds or UNIT)
    if info.kind == "share" and is_binary(values):
        return wilson(int(values.sum()), len(values))
    return t_interval(values, bounds)


def difference(first: Series, second: Series, sequential: bool = False) -> Difference:
    """On the samples that both have."""
    if first.clusters is None:  # Of two runs, only one may have named the clusters.
        first = replace(first, clusters=second.clusters)
    if first.info.kind == "bleu":
        return paired_bleu(first.totals, second.totals, first.clusters)
    first, second = first.by_weight(first.weights), second.by_weight(first.weights)
    shared = (first.scored > 0) & (second.scored > 0)
    first, second = first.take(shared), second.take(shared)
    a, b = first.means(), second.means()
    plain = _independent_difference(a, b, first.info, sequential)
    return clustered_difference(plain, a - b, first.clusters, bounds_of(first.info))


def _independent_difference(a: Floats, b: Floats, info: FigureInfo, sequential: bool) -> Difference:
    bounds = bounds_of(info)
    if sequential and (bounds or UNIT).hold(a) and (bounds or UNIT).hold(b):
        return sequential_difference(a - b, bounds or UNIT)
    if info.kind == "share" and is_binary(a) and is_binary(b):
        return mcnemar(a - b)
    return paired_t(a - b, bounds)


class Sides(NamedTuple):
    """Two series on the samples that both have: their figures, and how often each is higher."""

    first: float | None = None
    second: float | None = None
    first_higher: int | None = None
    second_higher: int | None = None


def sides_of(first: Series, second: Series) -> Sides:
    if first.info.kind == "bleu":  # A sample has no BLEU of its own.
        return Sides(*shared_bleu(first.totals, second.totals) or ())
    shared = (first.scored > 0) & (second.scored > 0)
    if not shared.any():
        return Sides()
    first, second = first.take(shared), second.take(shared)
    a, b = (float(np.average(each.means(), weights=first.weights)) for each in (first, second))
    leans = leanings(first, second)
    return Sides(a, b, int((leans > 0).sum()), int((leans < 0).sum()))


def leanings(first: Series, second: Series) -> NDArray[np.int8]:
    """For each sample: 1 if the first is higher, -1 if lower, and 0 if equal or not scored."""
    gaps = first.means()
    gaps -= second.means()
    return (gaps > _ROUNDING).astype(np.int8) - (gaps < -_ROUNDING)

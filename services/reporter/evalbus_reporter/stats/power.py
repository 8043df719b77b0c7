"""How many samples a paired comparison needs, from how a pilot's differences spread."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf, sqrt
from statistics import NormalDist
from typing import Self

import numpy as np

from evalbus_reporter.stats.base import ALPHA, Difference, Z, is_constant
from evalbus_reporter.stats.clusters import Clusters
from evalbus_reporter.stats.intervals import standard_error
from evalbus_reporter.stats.paired import RareDifferences, leads_by_more, sign_test
from evalbus_reporter.stats.series import Series, bounds_of, difference, paired_scores
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.sample_size import USUAL_POWER

with lazy_imports():
    import scipy

_MOST_SAMPLES = 10**12
_TRIALS, _SEED = 10_000, 12345
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Goal:
    """A true `difference`, positive where the model is the better, and what is to be shown of it.

    With a `margin` that is a gate's outcome. Without one it is a test against zero at `alpha`.
    """

    difference: float
    margin: float | None = None
    power: float = USUAL_POWER
    alpha: float = ALPHA

    @property
    def room(self) -> float:
        return self.difference + (self.margin or 0)


@dataclass(frozen=True)
class Spread:
    """Of the differences on `n` samples. `variance` is n times that of their mean."""

    n: int
    variance: float
    discordance: float | None = None  # where McNemar's test decides: the share that differ
    draws_per_sample: float = 1  # less with clusters
    widening: float = 1  # of an interval that must hold under repeated looks
    unusual: float = inf  # the samples whose difference is not the usual one
    rare: RareDifferences | None = None  # where Tango's interval widens that of t

    @classmethod
    def of(cls, first: Series, second: Series, gap: Difference | None = None) -> Self | None:
        """`gap` is their difference, if it is at hand. None if they show nothing of a spread."""
        gap = gap or difference(first, second)
        if gap.low is None or gap.high is None or gap.n < 2:
            return None
        reach = (gap.high - gap.low) / 2
        if first.info.kind == "bleu":
            return cls(gap.n, gap.n * (reach / Z) ** 2) if reach else None
        a, b, labels = paired_scores(first, second)
        gaps, n = a - b, int(((first.scored > 0) & (second.scored > 0)).sum())
        # Half a sample that differs stands for those that a small pilot may have missed.
        unseen = 0.5 / (n + 1)
        if gap.test == "mcnemar":
            differing = np.count_nonzero(gaps) / (n + 1) + unseen
            return cls(n, differing, discordance=differing, unusual=n * differing)
        clusters = Clusters.of(labels)
        if clusters and clusters.count == 1:
            return None
        if is_constant(gaps):
            bounds = bounds_of(first.info)
            if bounds is None:
                return None
            return cls(
                n, unseen * bounds.span**2, unusual=0, rare=RareDifferences(0, 0, bounds.span)
            )
        error = clusters.standard_error(gaps) if clusters else standard_error(gaps)
        usual = np.quantile(gaps, 0.5, method="lower")
        spread = cls(n, n * error**2, unusual=int((abs(gaps - usual) > _ROUNDING).sum()))
        if clusters:
            return replace(spread, draws_per_sample=clusters.effective_count / n)
        if gap.test == "sequential":
            return replace(spread, widening=reach / Z / error)
        return replace(spread, rare=RareDifferences.among(gaps))

    @classmethod
    def of_one(cls, series: Series) -> Self | None:
        """For a second model that is as variable, and errs on other samples by chance alone."""
        if series.info.kind == "bleu":
            return None
        zeros = replace(series, totals=np.zeros_like(series.totals))
        spread = cls.of(series, zeros)
        if spread is None or spread.discordance is None:
            return spread and replace(spread, variance=2 * spread.variance, rare=None)
        differing = 2 * spread.discordance * (1 - spread.discordance)
        return cls(spread.n, differing, discordance=differing, unusual=spread.n * differing)

    def samples_for(self, goal: Goal) -> int | None:
        """The fewest that reach the goal with its power. None if no number does."""
        if abs(goal.room) <= _ROUNDING:
            return None
        return _fewest(lambda n: self._power(n, goal) >= goal.power)

    def _power(self, n: int, goal: Goal) -> float:
        if self.discordance is not None:
            return _power_of_mcnemar(n, goal, self.discordance)
        if self.rare is None or goal.margin is None:
            return self._power_of_t(n, goal)
        size = max(self.rare.size, abs(goal.difference))
        in_wins = replace(goal, difference=goal.difference / size, margin=goal.margin / size)
        differing = (self.rare.won + self.rare.lost + 0.5) / (self.n + 1)
        return min(self._power_of_t(n, goal), _power_of_mcnemar(n, in_wins, differing))

    def _power_of_t(self, n: int, goal: Goal) -> float:
        freedom = n * self.draws_per_sample - 1
        if freedom < 1:
            return 0
        critical = self.widening * float(scipy.special.stdtrit(freedom, 1 - goal.alpha / 2))
        signal = abs(goal.room) / sqrt(self.variance / n)
        # The spread is estimated too, which the second term allows for.
        return NormalDist().cdf((signal - critical) / sqrt(1 + critical**2 / (2 * freedom)))


def _power_of_mcnemar(n: int, goal: Goal, discordance: float) -> float:
    """By simulation: the normal formula promises too much of an exact test on few samples."""
    differing = max(discordance, abs(goal.difference))
    rng = np.random.default_rng(_SEED)
    unequal = rng.binomial(n, differing, _TRIALS)
    won = rng.binomial(unequal, (1 + goal.difference / differing) / 2)
    lost = unequal - won
    if goal.margin is None:
        is_shown = sign_test(won, lost) <= goal.alpha
        return float(np.mean(is_shown & ((won - lost) * goal.difference > 0)))
    margin = min(goal.margin, 1)
    if goal.room > 0:
        return float(np.mean(leads_by_more(won, lost, n, -margin)))
    return float(np.mean(leads_by_more(lost, won, n, margin)))


def _fewest(is_enough: Callable[[int], bool]) -> int | None:
    """To within a part in 500."""
    too_few, enough = 1, 2
    while not is_enough(enough):
        if enough > _MOST_SAMPLES:
            return None
        too_few, enough = enough, 4 * enough
    while enough - too_few > max(1, enough // 500):
        middle = ceil((too_few + enough) / 2)
        too_few, enough = (too_few, middle) if is_enough(middle) else (middle, enough)
    return enough

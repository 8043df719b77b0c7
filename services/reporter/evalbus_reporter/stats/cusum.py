"""Page's CUSUM test of whether a figure has fallen below a level that is learned as it goes.

Each window is turned into a normal deviate against the level, so windows may differ in size. The
deviates are summed, less an allowance, and the sum never goes below 0. Noise keeps it small, and
any lasting fall makes it grow. A second sum, the other way round, finds the recovery.
"""

from math import copysign, log, sqrt

from evalbus_reporter.stats.base import Bounds, Z, around
from evalbus_shared.domain.charts import Chart, Pool
from evalbus_shared.domain.report import Figure

_ALLOWANCE = 0.6  # in standard errors
_THRESHOLD = 5.0
_PLAIN_FALL = 4.0  # Shewhart's limit: one window this far down is enough.
_RECOVERY_THRESHOLD = 6.0  # a log-likelihood ratio
_DEEPEST_FALL = 4.0  # standard errors. Half way back from a deeper one is no recovery.
_USUAL_NOISE = 1.0  # standard errors. Only a window this near the level speaks for a recovery.
_LEARNING = 5  # windows
_SETTLED = 10
_MEMORY = 100
_ROUNDING = 1e-9


def advance(chart: Chart, window: Pool, bounds: Bounds | None = None, charts: int = 1) -> Chart:
    """The chart after one more window. All the `charts` of a monitor share one false-alert rate."""
    if not chart.usual.n:
        return Chart(usual=window)
    if chart.has_fallen:
        return _toward_recovery(chart, window, bounds)
    fall = shortfall(_reference(chart), window, bounds)
    evidence, doubtful = max(0, chart.evidence + fall - _ALLOWANCE), chart.doubtful + window
    if fall >= _PLAIN_FALL or evidence >= _THRESHOLD + log(charts) / (2 * _ALLOWANCE):
        return Chart(usual=chart.usual, floor=chart.floor, doubtful=doubtful, has_fallen=True)
    if evidence > 0:
        return Chart(usual=chart.usual, floor=chart.floor, doubtful=doubtful, evidence=evidence)
    return _having_learned(chart, doubtful)


def pool_of(figure: Figure) -> Pool | None:
    """For a figure that is known only by its interval."""
    if figure.value is None or figure.low is None or figure.high is None or not figure.n:
        return None
    error = (figure.high - figure.low) / (2 * Z)
    return Pool(n=figure.n, mean=figure.value, variance=error**2 * figure.n, windows=1)


def pool_of_difference(gap: Figure) -> Pool | None:
    """By the side of its interval that faces zero. The other also allows for what was not seen."""
    if gap.value is None or gap.low is None or gap.high is None:
        return None
    margin = gap.value - gap.low if gap.value > 0 else gap.high - gap.value
    return pool_of(around(gap.value, margin, gap.n))


def shortfall(usual: Pool, window: Pool, bounds: Bounds | None) -> float:
    """How many standard errors the window is below the other. The errors of both count.

    A plain z would raise false alerts where bad answers are rare. So the window's own spread counts
    where it is the wider, and no result is surer than if the two had no score in common.
    """
    both, gap = usual + window, usual.mean - window.mean
    if abs(gap) <= _ROUNDING * max(abs(usual.mean), abs(window.mean)):
        return 0
    if bounds and all(bounds.low <= each.mean <= bounds.high for each in (usual, window)):
        squared = _deviance(usual, window, bounds)
    else:
        squared = gap**2 / (max(both.variance, window.variance) * (1 / usual.n + 1 / window.n))
    surest = 2 * sum(each.n * log(both.n / each.n) for each in (usual, window))
    return copysign(sqrt(min(squared, surest)), gap)


def _deviance(usual: Pool, window: Pool, bounds: Bounds) -> float:
    """The quasi-binomial one, which for a share is the likelihood-ratio test."""
    both, deviance = usual + window, 0.0
    for each in (usual, window):
        deviance += 2 * each.n * _entropy(each.mean - bounds.low, both.mean - bounds.low)
        deviance += 2 * each.n * _entropy(bounds.high - each.mean, bounds.high - both.mean)
    return max(deviance, 0) / max(_dispersion(both, bounds), _dispersion(window, bounds))


def _dispersion(pool: Pool, bounds: Bounds) -> float:
    widest = (pool.mean - bounds.low) * (bounds.high - pool.mean)
    return pool.variance * bounds.span / widest if widest > 0 else 0


def _entropy(part: float, expected: float) -> float:
    return part * log(part / expected) if part > 0 else 0


def _reference(chart: Chart) -> Pool:
    """At first every window counts in it, or one lucky start would make all others look low."""
    if (chart.usual + chart.doubtful).windows <= _LEARNING and not chart.has_fallen:
        return chart.usual + chart.doubtful
    return chart.usual.model_copy(update={"mean": chart.level})


def _having_learned(chart: Chart, windows: Pool) -> Chart:
    """The level follows a lasting rise. It falls only within the interval that it has had."""
    usual, floor = chart.usual + windows, chart.floor
    if usual.windows > _MEMORY:
        n = usual.n * _MEMORY / usual.windows
        usual = usual.model_copy(update={"n": n, "windows": _MEMORY})
    if usual.windows >= _SETTLED:
        low = usual.mean - Z * sqrt(usual.variance / usual.n)
        floor = low if floor is None else max(floor, low)
    return Chart(usual=usual, floor=floor)


def _toward_recovery(chart: Chart, window: Pool, bounds: Bounds | None) -> Chart:
    """Weighs the usual level against that of the incident so far."""
    usual, incident = _reference(chart), chart.doubtful
    if_still_fallen = incident.model_copy(update={"n": window.n})
    depth = min(shortfall(usual, if_still_fallen, bounds), _DEEPEST_FALL)
    gain = depth * (min(depth / 2, _USUAL_NOISE) - shortfall(usual, window, bounds))
    evidence = max(0, chart.evidence + gain)
    if evidence >= _RECOVERY_THRESHOLD or depth <= 0:
        return Chart(usual=chart.usual, floor=chart.floor)
    return chart.model_copy(update={"doubtful": incident + window, "evidence": evidence})

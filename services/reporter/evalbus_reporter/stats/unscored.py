"""When answers without a score leave a figure unfit to decide by.

Gates, ranks, `overall`, `stop`, a sweep and the verdict count each such answer as the worst score,
so that failing the hard samples never helps. These are the two cases in which that would mislead.
"""

from evalbus_reporter.stats.series import Series, bounds_of
from evalbus_shared.domain.messages import say

# A refusal or a judge's error is no wrong answer, so only this share may stand in as one.
MOST_UNSCORED = 0.1

_ROUNDING = 1e-9


def has_missing_scores(series: Series) -> bool:
    """Whether any answer failed, gave nothing to score, or was empty."""
    missing = (series.failed, series.unscored, series.empty)
    return any(each is not None and each.any() for each in missing)


def too_many_unscored(share: float) -> str | None:
    """Why that share of unscored answers is too large, if it is."""
    if share <= MOST_UNSCORED + _ROUNDING:
        return None
    return say("gate.too_many_unscored", share=share, limit=MOST_UNSCORED)


def no_worst_score(series: Series, worst: float) -> str | None:
    """Why `worst` cannot stand in for a missing score, if it is only the worst that was seen."""
    info = series.info
    if bounds_of(info) or worst in (0, 1) or not (info.better or info.assumed):
        return None
    return say("gate.no_worst_score") if has_missing_scores(series) else None


def why_undecided(series: Series, worst: float) -> str | None:
    return too_many_unscored(series.unscored_share()) or no_worst_score(series, worst)

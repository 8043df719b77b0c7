"""A seeded bootstrap for figures that are functions of sums over samples."""

from functools import lru_cache

import numpy as np

from evalbus_reporter.stats.base import ALPHA, Floats, Mask
from evalbus_shared.domain.report import Figure

RESAMPLES = 1000

_MOST_GROUPS = 1000
_SEED = 12345


def in_groups(rows: Floats, counted: Mask) -> Floats:
    """Sums of random groups of the counted rows, so that resampling costs the same for any number.

    The groups depend on their number alone, so paired series stay paired.
    """
    count = int(counted.sum())
    if count <= _MOST_GROUPS:
        return rows[counted].astype(np.float64)
    groups = np.random.default_rng(_SEED).permutation(count) % _MOST_GROUPS
    # A column at a time, since a copy of a million rows would double the memory.
    return np.stack([np.bincount(groups, column[counted]) for column in rows.T], axis=1)


def resampled_sums(groups: Floats) -> Floats:
    """One row of column sums for each resample."""
    # Not `@`: its threads cost ten times what they save when the processors are busy.
    columns = np.ascontiguousarray(groups.T)
    sums: Floats = np.einsum("rg,cg->rc", _times_drawn(len(groups)), columns)
    return sums


@lru_cache(maxsize=1)
def _times_drawn(count: int) -> Floats:
    drawn = np.random.default_rng(_SEED).integers(count, size=(RESAMPLES, count))
    cells = drawn + count * np.arange(RESAMPLES)[:, None]
    times = np.bincount(cells.ravel(), minlength=RESAMPLES * count).reshape(RESAMPLES, count)
    return times.astype(np.float64)


def percentile_interval(value: float, resampled: Floats, n: int) -> Figure:
    if n == 1:
        return Figure(value=value, n=n)
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])
    return Figure(value=value, low=min(value, float(low)), high=max(value, float(high)), n=n)

"""Corpus BLEU from each sample's counts, for a thousand resamples at once.

A row has the answer's length, the reference's length, four matches and four totals, and then how
many answers were scored and how many count as failed. BLEU shrinks by the failed share.
"""

import numpy as np
from scipy import special

from evalbus_reporter.stats.base import ALPHA, Difference, Floats, Mask
from evalbus_reporter.stats.bootstrap import in_groups, percentile_interval, resampled_sums
from evalbus_shared.contracts.report import Figure

COUNTS = 10


def corpus_bleu(rows: Floats) -> Figure:
    kept = _is_counted(rows)
    if not kept.any():
        return Figure()
    return percentile_interval(*_with_resamples(rows, kept), n=int(kept.sum()))


def paired_bleu(first: Floats, second: Floats) -> Difference:
    kept = _is_counted(first) & _is_counted(second)
    n = int(kept.sum())
    if n == 0:
        return Difference(test="paired_bootstrap")
    a, a_resampled = _with_resamples(first, kept)
    b, b_resampled = _with_resamples(second, kept)
    gaps = a_resampled - b_resampled
    interval = percentile_interval(a - b, gaps, n)
    return Difference(**vars(interval), p=_p_value(gaps, n), test="paired_bootstrap")


def _p_value(gaps: Floats, n: int) -> float:
    against = min(int((gaps <= 0).sum()), int((gaps >= 0).sum()))
    p = 2 * (against + 1) / (len(gaps) + 1)
    if against == 0 and gaps.std() > 0:
        # Resamples cannot show less than 0.002, which Holm's correction would swallow for eight
        # models or more. Beyond them, the normal tail stands in.
        p = min(p, 2 * float(special.ndtr(-abs(gaps.mean()) / gaps.std())))
    # A handful of samples that all lean one way are no better evidence than their signs.
    fewest_that_tell = np.log2(2 / ALPHA)
    return min(1.0, max(p, 2 * 0.5**n) if n < fewest_that_tell else p)


def _is_counted(rows: Floats) -> Mask:
    return np.asarray(rows[:, COUNTS:].any(axis=1))


def _with_resamples(rows: Floats, kept: Mask) -> tuple[float, Floats]:
    groups = in_groups(rows, kept)
    return float(_bleu(groups.sum(axis=0, keepdims=True))[0]), _bleu(resampled_sums(groups))


def _bleu(sums: Floats) -> Floats:
    """As sacrebleu computes it with exponential smoothing and effective order, over 100."""
    length, reference_length, scored, failed = sums[:, [0, 1, 10, 11]].T
    matches, totals = sums[:, 2:6], sums[:, 6:10]
    in_use = totals > 0
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
    log_precisions = np.log(smoothed / np.maximum(totals, 1)) * in_use
    log_mean = log_precisions.sum(axis=1) / np.maximum(in_use.sum(axis=1), 1)
    log_brevity = np.minimum(0, 1 - reference_length / np.maximum(length, 1))
    bleu = np.exp(log_brevity + log_mean) * matches.any(axis=1)
    return np.asarray(bleu * (scored / (scored + failed)))

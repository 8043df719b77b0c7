"""Unbiased estimates of what k tries at a sample would give, from its scored repeats."""

import scipy

from evalbus_reporter.stats.base import Floats


def all_of_k(hits: Floats, tries: Floats, k: int) -> Floats:
    """pass^k, for the samples that have at least k tries."""
    enough = tries >= k
    chances: Floats = scipy.special.comb(hits[enough], k) / scipy.special.comb(tries[enough], k)
    return chances


def any_of_k(hits: Floats, tries: Floats, k: int) -> Floats:
    """pass@k, for the samples that have at least k tries."""
    return 1 - all_of_k(tries - hits, tries, k)

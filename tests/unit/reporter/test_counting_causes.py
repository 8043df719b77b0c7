"""Causes are counted exactly, however many different ones there are."""

from collections import Counter

import numpy as np

from evalbus_reporter.stats.causes import GivenCauses, add_names, code_of_cause


def given(causes_by_position, names):
    rows = [(position, code_of_cause(cause)) for position, cause in causes_by_position]
    return GivenCauses({"m": np.array(rows)}, frozenset(names))


def test_a_common_cause_is_exact_among_thousands_of_rare_ones():
    """It is as rare as they are at first, and so its name is dropped for a time."""
    causes = [f"rare {n}" for n in range(20_000)] + ["late"] * 40
    causes[4500] = "late"
    names = Counter()
    for start in range(0, len(causes), 500):
        names = add_names(names, Counter(causes[start : start + 500]))
        assert len(names) <= 4000
    listed = given(enumerate(causes), names).commonest()["m"]
    assert next(iter(listed.items())) == ("late", 41)
    assert len(listed) == 50 and sum(listed.values()) == 41 + 49


def test_a_sample_counts_once_for_each_cause_of_its_repeats():
    repeats = given([(0, "a"), (0, "a"), (0, "b"), (1, "a"), (2, "b")], "ab")
    assert repeats.commonest() == {"m": {"a": 3, "b": 2}}
    assert repeats.among(np.array([True, True, False])).commonest() == {"m": {"a": 2, "b": 1}}
    assert repeats.among(np.zeros(3, bool)).commonest() == {}

import numpy as np
import pytest

from evalbus_shared.domain.specs.evals import StopRule
from tests.support import simulations


@pytest.mark.parametrize("name", simulations.INTERVALS)
def test_intervals_cover_the_truth_about_95_times_in_100(name):
    assert 0.93 <= simulations.coverage(name) <= 0.97


@pytest.mark.parametrize("info", [simulations.SHARE, simulations.MEAN], ids=["share", "mean"])
def test_ten_equal_models_rarely_show_a_difference(info):
    assert simulations.false_difference_among_ten(info) <= 0.05


@pytest.mark.parametrize("is_even", [True, False], ids=["even", "uneven"])
@pytest.mark.parametrize("name", simulations.CLUSTERS)
def test_thirty_clusters_are_covered_and_rarely_tell_equal_models_apart(name, is_even):
    covered, alarms = simulations.clustered(name, is_even)
    assert covered >= 0.93 and alarms <= 0.06


@pytest.mark.parametrize("sizes", simulations.WEEK_SIZES, ids=str)
@pytest.mark.parametrize("name", simulations.WEEKS)
def test_the_unpaired_test_rarely_tells_equal_weeks_apart(name, sizes):
    assert simulations.equal_weeks_differ(name, sizes) <= 0.06


def test_repeated_looks_rarely_tell_equal_models_apart():
    assert np.mean([used is not None for used in simulations.stops(0.5, 0.5)]) <= 0.05


def test_a_gap_of_ten_points_is_decided_within_600_samples():
    assert np.median(simulations.stops(0.6, 0.5)) <= 600


def test_a_width_waits_for_the_least_certain_model():
    rule = StopRule(figure="accuracy.accuracy", width=0.1)
    scores = np.random.default_rng(0).random((2, 10_000)) < [[0.99], [0.5]]
    both = simulations.samples_until_stop(scores, rule)
    assert simulations.samples_until_stop(scores[:1], rule) < 400 < both < 1500


def test_scores_outside_the_scale_never_stop_a_run():
    scores = np.array([[1.0] * 500, [0.0] * 500])
    assert simulations.samples_until_stop(scores) == 16
    scores[0, 3] = 7
    assert simulations.samples_until_stop(scores) is None


def test_the_corrected_judge_covers_the_truth_and_beats_the_reviewers_alone():
    covered, widths = simulations.generous_judge()
    assert covered >= 0.93
    assert widths.max() < 1

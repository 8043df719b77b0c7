import pytest

from evalbus_reporter.stats.power import Goal, Spread
from evalbus_reporter.stats.series import difference
from tests.support import label_simulations as simulations
from tests.support.simulations import STARS, series_of


@pytest.mark.parametrize("name", simulations.PLANS)
def test_the_planned_samples_decide_about_four_times_in_five(name):
    assert 0.75 <= simulations.planned_power(name, pilots=20, runs_each=30) <= 0.85


def test_scores_need_what_the_tables_for_a_paired_t_test_say():
    """Cohen's d of 0.5 takes 34 pairs at 80% power, and one of 0.2 takes 265 at 90%."""
    assert Spread(100, 1).samples_for(Goal(0.5)) == 34
    assert Spread(100, 1).samples_for(Goal(0.2, power=0.9)) == 265


def test_a_pilot_without_a_difference_does_not_promise_that_there_is_none():
    same = series_of([0, 1] * 10)
    small, large = Spread.of(same, same), Spread.of(*[series_of([0, 1] * 1000)] * 2)
    assert small.samples_for(Goal(0, 0.02)) > 3 * large.samples_for(Goal(0, 0.02))


@pytest.mark.parametrize("pilot", [[3] * 100, [3] * 99 + [5]], ids=["none differ", "one differs"])
def test_a_gate_on_grades_asks_for_enough_to_rule_out_a_rare_loss(pilot):
    spread = Spread.of(series_of(pilot, STARS), series_of([3] * 100, STARS))
    same = series_of([3] * spread.samples_for(Goal(0, 0.04)), STARS)
    assert difference(same, same).low >= -0.04


def test_the_release_template_passes_an_equal_child_nine_times_in_ten():
    assert simulations.release_passes(runs=400) >= 0.9


def test_a_pilot_of_grades_knows_how_few_of_them_differ():
    same = series_of([3] * 100, STARS)
    assert Spread.of(same, same).unusual == Spread.of_one(same).unusual == 0
    assert Spread.of(series_of([3] * 96 + [4] * 4, STARS), same).unusual == 4

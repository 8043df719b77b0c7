"""The one way in which numbers are written."""

import pytest

from evalbus_shared.domain.messages import say, worded
from evalbus_shared.domain.report import Figure, GateResult
from evalbus_shared.views.numbers import SHARE, cost, limit, number, reason_of


@pytest.mark.parametrize(
    ("value", "kind", "written"),
    [
        (0.853, SHARE, "85.3%"),
        (-0.0001, SHARE, "0.0%"),
        (0.853, "mean", "0.853"),
        (0.00042, "mean", "0.00042"),
        (-1e-17, "mean", "0.000"),
        (1234.0, "count", "1,234"),
        (None, SHARE, "–"),
    ],
)
def test_a_figure_is_written_by_its_kind(value, kind, written):
    assert number(value, kind) == written


def test_a_limit_and_a_small_cost_lose_no_digit():
    assert [limit(0.8525, SHARE), limit(0.9, SHARE), cost(2e-5)] == ["85.25%", "90.0%", "0.000020"]


def test_a_share_that_just_misses_its_gate_is_not_rounded_onto_the_limit():
    reason = say("gate.below", shown=say("gate.value", value=0.89996), limit=0.9)
    about = {"task": "t", "model": "m", "figure": "f", "measured": Figure()}
    gate = GateResult(**about, outcome="failed", min=0.9, reason=reason)

    gate.reason = reason_of(gate, SHARE)

    assert gate.reason == reason_of(gate, SHARE) == "89.996% is below 90.0%"
    assert worded(gate.reason, "zh") == "89.996% 低于 90.0%"

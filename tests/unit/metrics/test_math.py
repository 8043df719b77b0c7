"""Replies and references here are model-written and model-labelled."""

import os
import signal
from importlib.metadata import EntryPoint, EntryPoints

import psutil
import pytest

from evalbus_scorer.metrics import maths, registry
from evalbus_shared.platform.process.cpu import call_apart
from tests.support.scoring import figures_of, scores_of, task_with


@pytest.mark.parametrize(
    ("reference", "reply", "is_right"),
    [
        (r"\frac{1}{2}", r"First $\boxed{3}$ seemed right. It is in fact $\boxed{0.5}$.", True),
        (r"We add, and get $\boxed{\dfrac{3}{4}}$. Then $x = 9$.", r"\boxed{3/4}", True),
        (r"$\frac{3}{4}$", "The answer is 0.75.", True),
        ("3 and 15 make 18.\n#### 18", "The answer is 18", True),
        (r"\$18.90", r"\boxed{18.9}", True),
        (25, r"\boxed{025}", True),
        ("4a-2", "4a - 2", True),
        ("2", "4a - 2", False),
        (r"2\sqrt{3}", r"\sqrt{12}", True),
        (["1", "-1"], r"\boxed{-1}", True),
        (r"\text{Evelyn}", r"\boxed{\text{Evelyn}}", True),
        (r"2\sqrt{3}", r"The answer is 2\sqrt{3}.", True),
        ("2", r"The answer is 2\sqrt{3}.", False),
        (r"3\pi", "So.\n**Answer:** 3\\pi\nI hope that helps.", True),
        ("1024", "答案是 2^{10}。", True),
        ("5", r"So \boxed{4}. Wait, no. \boxed{5}", True),
        ("5", r"I am to use \boxed{}. So \boxed{5}, in \boxed{}", True),
        ("5", r"The final answer is $4$. I hope it is correct. No: $\boxed{5}$", True),
        ("5", r"$\boxed{4}$ or $\boxed{5}$", False),
        ("1, -2", r"$x = \boxed{-2}$ and $x = \boxed{1}$", True),
        (r"\{1, 2\}", r"\boxed{\{2, 1\}}", True),
        (0.00001, r"\boxed{0.00001}", True),
        ("7", r"<think>\boxed{7}</think>\boxed{8}", False),
    ],
)
def test_equal_mathematics(reference, reply, is_right):
    assert figures_of("math", reference, reply) == {"accuracy": is_right, "unread": 0}


def test_a_reply_without_mathematics_is_unread():
    assert figures_of("math", "7", "I would rather not say.") == {"accuracy": 0, "unread": 1}


def test_an_answer_that_never_ends_costs_only_its_own_sample():
    replies = [r"\boxed{7}", r"\boxed{9^{9^{9^9}}}", r"\boxed{14/2}"]
    scores = scores_of(task_with("math"), {"reference": "7"}, replies)
    assert [score.figures["accuracy"] for score in scores] == [1, 0, 1]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGABRT])
def test_an_idle_helper_that_is_killed_costs_no_answer(how):
    helper = psutil.Process(call_apart(os.getpid, maths._MAX_BYTES))
    helper.send_signal(how)
    assert figures_of("math", "7", r"\boxed{14/2}") == {"accuracy": 1, "unread": 0}


def be_killed(references, answer):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_helper_that_is_killed_each_time_is_an_error_and_no_wrong_answer(monkeypatch):
    monkeypatch.setattr(maths, "_compare", be_killed)
    [score] = scores_of(task_with("math"), {"reference": "7"}, ["7"])
    assert score.figures == {} and "killed" in score.error.detail


def own_math(row, answer):
    return {"mine": 1}


def test_an_installed_metric_of_the_same_name_wins_with_a_note(monkeypatch, request):
    installed = EntryPoint("math", f"{__name__}:own_math", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(registry, "entry_points", lambda group: EntryPoints([installed]))
    for cached in (registry.is_overridden, registry._plug_in):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)

    assert figures_of("math", {"question": "q"}, "7") == {"mine": 1}
    assert "is the installed metric" in task_with("math").metrics[0].notes[-1]

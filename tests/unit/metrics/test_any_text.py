"""No metric fails on any text, and every figure stays within its declared range."""

import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalbus_scorer.metrics.hybrid import CHECK_TYPES
from evalbus_scorer.metrics.references import check_sample
from evalbus_scorer.metrics.registry import BUILT_IN
from evalbus_shared.domain.errors import InvalidInputError
from tests.support.scoring import figures_of, sample_of, scores_of, task_with

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)

PIECES = [
    *(
        "答案",
        "answer is ",
        "####",
        "\\boxed{",
        "\\frac{",
        "}",
        "{",
        "[",
        "]",
        '"',
        "```",
        "'",
        "|",
    ),
    *("A", "b", " and ", "0", "12", ",000", ".", "/", "-", "e", "%", "½", "²", "٣", " ", "\n"),
    *("</think>", "最终答案", "o_text", "$and", ":"),
    *("<answer>", "</answer>", " or ", "(", ")", ",", "=", "+", "x", "B. ", "Wait, ", "验证答案"),
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=15).map("".join)
KEYS = st.sampled_from(["o_text", "$and", "$or", "x"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
BY_REFERENCE = [name for name, metric in BUILT_IN.items() if metric.expects == "reference"]
VALID = {
    "choice": "B",
    "model_ie": [{"o_text": "A"}],
    "kbqa_intent": [["A"]],
    "tool_calls": [{"name": "x"}],
}


@pytest.mark.parametrize("name", BY_REFERENCE)
@SEEDED
@given(reference=JSON, reply=TEXT | JSON)
def test_a_reference_is_refused_early_or_scores_any_reply(name, reference, reply):
    try:
        check_sample(task_with(name), sample_of({"reference": reference}))
    except InvalidInputError:
        reference = VALID.get(name, "12 A")
    declared = {info.name: info for info in BUILT_IN[name].figures}
    for figure, value in figures_of(name, {"reference": reference}, reply).items():
        info = declared[figure]
        if info.kind == "share":
            assert value in (0, 1)
        elif info.best is not None:
            assert info.worst <= value <= info.best


@SEEDED
@given(check=TEXT.filter(str.strip), reply=TEXT)
def test_any_check_scores_any_reply(check, reply):
    for kind in CHECK_TYPES:
        row = {"check_type": kind.chinese, "check": check}
        assert figures_of("hybrid", row, reply)["score"] in (1, 5)


@pytest.mark.parametrize("name", BY_REFERENCE)
def test_an_empty_answer_gets_the_worst_headline_figure(name):
    headline = BUILT_IN[name].figures[0]
    assert figures_of(name, VALID.get(name, "12 A"), None)[headline.name] == headline.worst


@pytest.mark.parametrize("depth", [500, 100_000])
def test_deeply_nested_json_costs_at_most_its_sample(depth):
    nested = "[" * depth + "]" * depth
    assert figures_of("kbqa_intent", [["A"]], nested) == {"accuracy": 0}
    task = task_with("accuracy", extract="$..a")
    scores = scores_of(task, {"reference": "x"}, [nested, '{"a": "x"}'])
    assert scores[1].figures == {"accuracy": 1}


REPEATED = [
    *(
        "\\boxed{",
        "\\boxed{}",
        "\\boxed{1",
        "<answer>",
        "<answer>x</answer>",
        "if ",
        "#",
        " ",
        "\n",
    ),
    *(
        "check the answer: 1+",
        "验证答案1+1=2。",
        "Wait, ",
        "answer is 1+1=",
        "answer is A. x B. y ",
    ),
    *("answer would be 1 x ", "1 or ", "(1,", "1=", "(", "*", "A\n", "\\text{", "assistantfinal"),
]


@pytest.mark.parametrize("name", ["choice", "number"])
@pytest.mark.parametrize("unit", REPEATED)
def test_long_repetitive_text_is_read_in_good_time(name, unit):
    """A reader that takes quadratic time needs minutes for these."""
    text = unit * (100_000 // len(unit))
    start = time.process_time()
    figures_of(name, VALID.get(name, "12"), f"{text} 1 or{' ' * 50}x 2")
    with suppress(InvalidInputError):
        check_sample(task_with(name), sample_of({"reference": f"1{text}"}))
    assert time.process_time() - start < 5

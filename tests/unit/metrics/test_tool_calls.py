"""`tool_calls`, beyond the lines of cases.jsonl."""

import pytest

from evalbus_scorer.metrics.base import UnscorableError
from evalbus_scorer.metrics.tool_calls import ToolUsage, expected_calls, tool_calls
from evalbus_shared.domain.text.tools import Toolset, read_tools
from tests.support.scoring import figures_of


def f(name="f", **arguments):
    return {"name": name, "arguments": arguments}


def figures(reference, answer, **options):
    return figures_of("tool_calls", {"reference": reference}, answer, **options)


@pytest.mark.parametrize(
    ("reference", "answer", "is_right"),
    [
        ([f(city="Rome")], [f(city="rome")], False),
        ([f(on=True)], [f(on=1)], False),
        ([f(a=[1, {"b": 2}])], [f(a=[1.0, {"b": 2.0}])], True),
        ([f(a=[1, 2])], [f(a=1)], False),
        ([f(a=1)], [f(a=1, b=None)], False),
        ([f(a=1)], '```json\n{"name": "f", "parameters": {"a": 1}}\n```', True),
        ('[{"function": {"name": "f", "arguments": "{}"}}]', {"tool_calls": [f()]}, True),
        ([], '{"name": "Ada", "born": 1815}', True),
        ([], '{"answer": "none of them fits"}', True),
        ([], [f()], False),
        ([f()], "I would call f.", False),
        ([{"m.f": {"city": ["New York, NY"], "n": ["", 1]}}], [f("m_f", city="new york ny")], True),
        ([{"f": {"city": ["Rome"], "n": [1]}}], [f(city="Rome")], False),
        ([{"f": {"city": ["Rome"]}}], [f(city="Rome", n=1)], False),
        ([{"f": {"box": [{"w": [1, 2], "h": [""]}]}}], [f(box={"w": 2})], True),
        ([{"f": {"tags": [["A b", "c"]]}}], [f(tags=["ab", "C"])], True),
        ([{"f": {"n": [1, 2]}}, {"f": {"n": [1]}}], [f(n=1), f(n=2)], True),
    ],
)
def test_accuracy(reference, answer, is_right):
    assert figures(reference, answer)["accuracy"] == is_right


@pytest.mark.parametrize(
    "answer",
    [
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "On it"},
                {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}},
            ],
        },
        {
            "role": "assistant",
            "content": None,
            "function_call": {"name": "f", "arguments": '{"a": 1}'},
        },
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"a": 1}}}]},
        [{"function": "f", "arguments": {"a": 1}}],
        'On it.\n<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>',
        "[f(a=1)]",
    ],
)
def test_a_call_is_a_call_however_it_is_written(answer):
    assert (figures([f(a=1)], answer)["accuracy"], figures([], answer)["accuracy"]) == (1, 0)


@pytest.mark.parametrize("answer", ['<tool_call>{"name": "f", "argu', "[f(a=b)]", "[f(1)]"])
def test_a_call_that_cannot_be_read_is_still_a_call(answer):
    assert (figures([f(a=1)], answer)["accuracy"], figures([], answer)["accuracy"]) == (0, 0)


def test_order_counts_only_when_it_is_asked_for():
    reference, answer = [f("a"), f("b"), f("c")], [f("b"), f("c"), f("a")]

    assert set(figures(reference, answer).values()) == {1}
    assert figures(reference, answer, ordered=True) == pytest.approx(
        {"accuracy": 0, "names": 0, "precision": 2 / 3, "recall": 2 / 3}
    )


@pytest.mark.parametrize(
    "reference", [None, "", "weather(city)", [{"name": "f", "arguments": "{"}]]
)
def test_a_reference_that_is_no_list_of_calls_is_refused(reference):
    with pytest.raises(UnscorableError, match="for no call, write"):
        expected_calls(reference)


def is_valid(call, schema):
    tools = read_tools([{"name": "f", "parameters": schema}])
    return tool_calls([], ToolUsage([call], tools)).figures["valid"]


def test_valid_holds_the_arguments_to_the_tools_schema():
    schema = {"type": "dict", "properties": {"n": {"type": "float"}}, "required": ["n"]}

    verdicts = [is_valid(call, schema) for call in (f(n=1), f(n="1"), f(), f("g", n=1))]

    assert verdicts == [True, False, False, False]


def test_a_schema_can_fetch_nothing(tmp_path):
    (other := tmp_path / "schema.json").write_text("{}")

    with pytest.raises(UnscorableError, match="the schema of 'f' cannot be used"):
        is_valid(f(), {"$ref": other.as_uri()})


def test_every_name_gets_an_allowed_one_of_its_own_and_comes_back():
    names = ["a.b", "a b", "a_b", "天气", "时间", "9" * 70, "9" * 71, "-x"]
    tools = Toolset(read_tools([{"name": name} for name in names]))

    sent = [tool["function"]["name"] for tool in tools.offered]

    assert all(
        name.replace("-", "_").isidentifier() and name.isascii() and len(name) <= 64
        for name in sent
    )
    assert ([tools.own_name(name) for name in sent], sent[2]) == (names, "a_b")

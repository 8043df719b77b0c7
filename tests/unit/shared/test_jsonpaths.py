from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.text.jsonpaths import NoMatchError, compile_path, lookup

DATA = {
    "数据": {"回答": "好"},
    "where": None,
    "top-k": [{"text": "a.b", "分": 0.7}, {"text": "c", "分": 0.2}],
    "one": [{"n": 1}],
    " Answer ": "x",
    "$.odd": "a column",
}


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("$.数据.回答", "好"),
        ("$..回答", "好"),
        ("$['数据']['回答']", "好"),
        ("$.where", None),
        ("$.top-k[*].text", ["a.b", "c"]),
        ("$.top-k[-1].text", "c"),
        ("$.top-k[?(@.分 > 0.5)].text", "a.b"),
        ("$.top-k[?(@.text == 'a.b')].分", 0.7),
        ("$.one[*]", [{"n": 1}]),
        ("answer", "x"),
        ("$.odd", "a column"),
    ],
)
def test_finds_a_column_or_a_path(place, value):
    assert lookup(DATA, place) == value


@pytest.mark.parametrize("place", ["$.reply", "reply"])
def test_no_match_shows_the_keys(place):
    with pytest.raises(NoMatchError, match="the keys are: 数据, where"):
        lookup(DATA, place)


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("$.a.length()", r"'length\(\)'"),
        ("$.a[?(@.b in ['x'])]", "'in'"),
        ("$.a[?(@.b =~ /x/)]", "'=~'"),
        ("$.a * 999999999", "arithmetic"),
        ("$..*..*..*", "more than 2"),
        ("$.a[", "looks like"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(path, named):
    with pytest.raises(InvalidInputError, match=f"answer_path: .*{named}"):
        compile_path(path, "answer_path")


PIECES = [*"$.[]()?@*'\"\\:,-&|!=<> 01", "..", "top-k", "one", "分", "where", "[?(@.n", ")]", "[*]"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_a_path_is_refused_or_can_be_used(path):
    with suppress(InvalidInputError):
        assert isinstance(compile_path(f"${path}").find(DATA), list)

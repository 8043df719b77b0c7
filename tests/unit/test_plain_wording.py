"""Counts, labels, roles and figures read as a person would write them."""

import re

import pytest

from evalbus_gateway.console.rendering import chinese, number, translate
from evalbus_shared.domain.messages import CodedText, entries, say, worded
from evalbus_shared.views import numbers
from evalbus_shared.views.figure_names import spoken
from tests.unit.test_messages import CATALOGUE

COUNTED = re.compile(
    r"\{(\w+)(?::,)?\} (?:other |more )?"
    r"(?:sample|row|call|token|answer|request|case|run|file|task|turn|cluster|day|second|window)s\b"
)
# The values that are a constant far above 1, or no number.
NEVER_ONE = {"limit", "most", "least", "model"}
# An article before a label that is a phrase or has an article of its own.
PASTED = re.compile(r"(\b(an?|the|its|no)|'s) “(An?|Or|Only|By|Keep|Better|Fail|Limits and) ")


class Ones(dict):
    def __missing__(self, name):
        return 1


def test_no_count_stands_before_a_fixed_plural():
    wordings = [entry.get(key, "") for entry in CATALOGUE.values() for key in ("en", "console_en")]
    fixed = [text for text in [*wordings, *chinese()] if set(COUNTED.findall(text)) - NEVER_ONE]

    assert fixed == []
    assert COUNTED.findall("{count:,} samples") == ["count"]


@pytest.mark.parametrize(("count", "text"), [(1, "1 row"), ("1", "1 row"), ("1,001", "1,001 rows")])
def test_a_phrase_of_the_console_agrees_with_its_count(count, text):
    assert translate("en", "{count} {count:row|rows}", count=count) == text


def test_a_label_that_is_no_noun_never_follows_an_article():
    keys = "|".join(map(re.escape, entries("labels")))
    with_keys = [code for code, entry in CATALOGUE.items() if re.search(f"`({keys})`", entry["en"])]
    texts = [worded(CodedText("", code, Ones()), "en", console=True) for code in with_keys]

    assert len([text for text in texts if "“" in text]) > 100
    assert [text for text in texts if PASTED.search(text)] == []
    note = say("note.tools_end_turns", task="t", model="m")
    assert worded(note, "en", console=True).endswith("add an environment.")


def test_chinese_has_no_english_name_of_a_role():
    refusal = say("request.needs_role", least="developer", role="viewer")

    assert refusal == "this needs the role developer, and yours is viewer"
    assert worded(refusal, "zh") == "此操作需要开发者角色，而你的角色是访客"
    named = re.compile(r"\b(sender|viewer|reviewer|developer|admin)\b(?![`}:])|\{role\}")
    chat = ("chat.unknown_role", "chat.call_by_another")  # They quote what the user's file has.
    assert [c for c, e in CATALOGUE.items() if named.search(e["zh"]) and c not in chat] == []


@pytest.mark.parametrize(
    ("figure", "english", "in_chinese"),
    [
        ("grounded.score_by_judge2", "grounded score by judge2", "grounded 得分（由 judge2 评）"),
        ("ok.false_alarms", "ok false alarms", "ok 误报率"),
        ("g.score_by_j_turn_2", "g score by j in turn 2", "g 得分（由 j 评）（第 2 轮）"),
    ],
)
def test_a_figure_is_spoken_without_its_code(figure, english, in_chinese):
    assert (spoken(figure, "en"), spoken(figure, "zh")) == (english, in_chinese)


def test_a_small_cost_is_never_written_as_nothing():
    assert [numbers.cost(each) for each in (4e-4, 4e-5, 4e-7)] == [
        "0.0004",
        "0.000040",
        "0.00000040",
    ]
    for written in (numbers.number(0.0004, "mean"), number(0.0004), numbers.brief(0.0004)):
        assert float(written) == 0.0004
    assert [numbers.brief(each) for each in (0, 100, 0.5, 2 / 3)] == ["0", "100", "0.5", "0.667"]

"""The real parsers' usual complaints have Chinese, so an upgrade that rewords one is noticed."""

import json
import re

import pytest
from pydantic_core import from_json

from evalbus import InvalidInputError
from evalbus_shared.domain.messages import code_of, worded
from evalbus_shared.domain.messages.recognising import recognised
from evalbus_shared.domain.text.jsonpaths import compile_path
from evalbus_shared.domain.text.patterns import check_pattern
from evalbus_shared.domain.text.prompting import check_template
from evalbus_shared.platform.security.sandbox import check_source

BAD_JSON = [
    '{"a": ',
    "{a: 1}",
    '{"a": 北京}',
    '{"a" 1}',
    "[1 2]",
    "[1,]",
    '"\\x"',
    '"a\nb"',
    "{} 1",
]


def check_code(source, field):
    check_source(source, None, field)


MISTAKES = {
    compile_path: ["$.[", "$.a]", "$['a", "$[#]"],
    check_pattern: ["(", ")", "[a", "*", "a**", "(?<", "\\", "\\e", "[z-a]", "\\2", "a\n("],
    check_template: [
        *("{{ a", "{{ a }", "{{ }}", "{{ a b }}", "{{ a. }}", "{{ a，}}", "{{ (a] }}", "{# a"),
        *("{% a %}", "{% %}", "{% if a %}", "{% if a %}{% endfor %}", "{% for a %}"),
    ],
    check_code: ["def f(a:", "def f(a)\n  1", "def f(a):\n1", "f（1）", "a = '1", "a", "import no"],
}


def english_in(message):
    return re.findall("[A-Za-z]+ [a-z]{2,}|Error", worded(message, "zh", console=True))


@pytest.mark.parametrize("check", MISTAKES)
def test_a_mistake_of_syntax_is_told_in_chinese(check):
    for text in MISTAKES[check]:
        with pytest.raises(InvalidInputError) as refusal:
            check(text, "place")
        assert english_in(refusal.value.detail) == [], refusal.value.detail


@pytest.mark.parametrize("read", [from_json, json.loads])
def test_bad_json_is_told_in_chinese_and_its_english_stays(read):
    for text in BAD_JSON:
        with pytest.raises(ValueError, match=r"line \d") as refusal:
            read(text)
        english = getattr(refusal.value, "msg", str(refusal.value)).removesuffix(" at")
        message = recognised(english)
        assert (english_in(message), worded(message, "en", console=True)) == ([], english)


def test_an_unknown_complaint_and_what_the_user_wrote_stay_as_they_are():
    assert code_of(recognised("a new kind of mistake")) is None
    assert "“Extra data”" in worded(recognised("Encountered unknown tag 'Extra data'."), "zh")

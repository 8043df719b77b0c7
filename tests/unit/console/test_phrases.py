"""The templates hold the English phrases, and the files in zh/ must have exactly those."""

from string import Formatter

from jinja2 import Environment, nodes

from evalbus_gateway.console.rendering import HERE, chinese


def english():
    """Each phrase, with the values that the template gives it."""
    environment = Environment(extensions=["jinja2.ext.do"])
    return [
        (call.args[0].value, {keyword.key for keyword in call.kwargs})
        for template in (HERE / "templates").rglob("*.html")
        for call in environment.parse(template.read_text("utf-8")).find_all(nodes.Call)
        if getattr(call.node, "name", "") == "t"
    ]


def placeholders(phrase):
    return {name for _, name, _, _ in Formatter().parse(phrase) if name}


def test_every_phrase_is_translated_with_its_placeholders_and_none_is_left_over():
    phrases = english()

    assert {phrase for phrase, _ in phrases} == set(chinese())
    for phrase, given in phrases:
        assert placeholders(phrase) == placeholders(chinese()[phrase]) == given, phrase

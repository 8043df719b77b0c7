"""Gives a code to what a library's parser says of JSON, a path, a pattern, a template or Python."""

import re
from functools import cache
from string import Formatter

from evalbus_shared.messages import CodedText, entries

_LONGEST_COMPLAINT = 400
# The values that are the parser's words again. Any other is a number, or what the user wrote.
_NESTED = ("problem", "expected", "found")


def recognised(complaint: object) -> str:
    """The same English. It has no code if no entry of parser.toml fits it."""
    english = str(complaint)
    if isinstance(english, CodedText) or len(english) > _LONGEST_COMPLAINT:
        return english
    for name, pattern in _patterns().items():
        if match := pattern.fullmatch(english):
            parts = match.groupdict().items()
            values = {key: recognised(part) if key in _NESTED else part for key, part in parts}
            return CodedText(english, f"parser.{name}", values)
    return english


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {name: _pattern_of(entry["en"]) for name, entry in entries("parser").items()}


def _pattern_of(wording: str) -> re.Pattern[str]:
    parts = [
        re.escape(words) + (f"(?P<{name}>.+?)" if name else "")
        for words, name, _, _ in Formatter().parse(wording)
    ]
    return re.compile("".join(parts), re.DOTALL)

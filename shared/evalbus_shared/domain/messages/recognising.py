"""Gives a code to English that comes without one, by matching it against the catalogue."""

import re
from functools import cache
from string import Formatter

from evalbus_shared.domain.messages import CodedText, entries

_LONGEST = 600
# The values that are the parser's words again. Any other is a number, or what the user wrote.
_NESTED = ("problem", "expected", "found")


def recognised(complaint: object) -> str:
    """What a library's parser said. It has no code if no entry of parser.toml fits it."""
    english = str(complaint)
    for name in () if isinstance(english, CodedText) else entries("parser"):
        if (parts := _values_in(english, f"parser.{name}")) is not None:
            values = {key: recognised(v) if key in _NESTED else v for key, v in parts.items()}
            return CodedText(english, f"parser.{name}", values)
    return english


def _values_in(english: str, code: str) -> dict[str, str] | None:
    match = _pattern_of(code).fullmatch(english) if len(english) <= _LONGEST else None
    return match.groupdict() if match else None


@cache
def _pattern_of(code: str) -> re.Pattern[str]:
    area, _, name = code.partition(".")
    parts = [
        re.escape(words) + (f"(?P<{value}>.+?)" if value else "")
        for words, value, _, _ in Formatter().parse(entries(area)[name]["en"])
    ]
    return re.compile("".join(parts), re.DOTALL)

"""Gives a code to English that comes without one, by matching it against the catalogue."""

import re
from functools import cache
from string import Formatter

from evalbus_shared.messages import CodedText, entries, say

_LONGEST = 600
# The values that are the parser's words again. Any other is a number, or what the user wrote.
_NESTED = ("problem", "expected", "found")
_LEFT_OUT = re.compile(r"(\d[\d,]*) of (\d[\d,]*) in ([^,]+)")


def recognised(complaint: object) -> str:
    """What a library's parser said. It has no code if no entry of parser.toml fits it."""
    english = str(complaint)
    for name in () if isinstance(english, CodedText) else entries("parser"):
        if (parts := _values_in(english, f"parser.{name}")) is not None:
            values = {key: recognised(v) if key in _NESTED else v for key, v in parts.items()}
            return CodedText(english, f"parser.{name}", values)
    return english


def dataset_note(note: str) -> str:
    """A dataset keeps its notes as text that users can edit, also the two that evalbus writes."""
    coded = note
    if parts := _values_in(note, "preset.can_change"):
        coded = say("preset.can_change", **parts)
    elif parts := _values_in(note, "preset.leaves_out"):
        counts = [
            say("preset.left_out_of", count=_number(count), total=_number(total), subset=subset)
            for count, total, subset in _LEFT_OUT.findall(parts["counts"])
        ]
        what = _preset_phrase(parts["what"])
        coded = say("preset.leaves_out", preset=parts["preset"], what=what, counts=counts)
    return coded if coded == note else note


def _preset_phrase(english: str) -> str:
    for name, entry in entries("preset").items():
        if entry["en"] == english:
            return CodedText(english, f"preset.{name}", {})
    return english


def _number(text: str) -> int:
    return int(text.replace(",", ""))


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

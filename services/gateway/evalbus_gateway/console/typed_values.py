"""The values that people mean by what they type in a box, and the text that reads back as each."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json, to_json

_ONE_VALUE = re.compile(r'\s*("(?:\\.|[^"\\])*"(?=\s*(?:[,，]|$))|[^,，]+)')
_STARTS_AS_JSON = re.compile(r'\s*[\[{［｛]\s*["“]')
_BETWEEN_NUMBERS = re.compile(r"[,、;\s]+")
_IN_CURLY_QUOTES = re.compile(r'(^|[,，])\s*“([^“”"]*)”\s*(?=[,，]|$)')
_AS_IN_PYTHON = {"True": True, "False": False}


def is_json(text: str) -> bool:
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError:
        return False
    return True


def loosely(text: str) -> Any:
    """JSON if it is that, else the text."""
    return from_json(text) if is_json(text) else text


def read_setting(text: str) -> Any:
    """Like `loosely`, but it knows `False`, and a number from a Chinese keyboard.

    Raises `ValueError` for JSON with a mistake, which would otherwise be sent as text.
    """
    if _STARTS_AS_JSON.match(text) and "{{" not in text:
        return from_json(text, allow_inf_nan=False)
    if (number := _number(text)) is not None:
        return number
    return _AS_IN_PYTHON.get(text.strip(), loosely(text))


def stays_text(text: str) -> bool:
    """Whether `read_setting` gives it back, with no quotes around it."""
    try:
        return bool(read_setting(text) == text)
    except ValueError:
        return False


def split_values(line: str) -> list[Any]:
    """Commas part them, but for those in quotes, in JSON or on a line with a template."""
    return _split(line, loosely)


def among_values(value: Any) -> str:
    """The text that `split_values` and `split_settings` read as this one value."""
    is_bare = (
        isinstance(value, str)
        and re.fullmatch(r'[^,，"“{\[［｛]+', value)
        and value.isprintable()
        and split_settings(value) == [value]
    )
    return value if is_bare else to_json(value).decode()


def split_settings(line: str) -> list[Any]:
    """As `split_values` does. Numbers may also be parted by spaces, semicolons or 、."""
    numbers = [_number(each) for each in _BETWEEN_NUMBERS.split(_narrow(line)) if each]
    if None not in numbers:
        return numbers
    return _split(_IN_CURLY_QUOTES.sub(r'\1"\2"', line), read_setting)


def _split(line: str, read: Callable[[str], Any]) -> list[Any]:
    if is_json(listed := f"[{line}]"):
        return list(from_json(listed))
    if "{{" in line:
        return [line.strip()]
    return [read(text.strip()) for text in _ONE_VALUE.findall(line) if text.strip()]


def _number(text: str) -> float | None:
    # JSON wants a digit before the point.
    value = loosely(re.sub(r"^(\s*-?)\.", r"\g<1>0.", _narrow(text)))
    return value if type(value) in (int, float) else None


def _narrow(text: str) -> str:
    """Only full-width characters change, so that ² or ① is no digit."""
    letters = (
        unicodedata.normalize("NFKC", each) if unicodedata.east_asian_width(each) == "F" else each
        for each in text
    )
    return "".join(letters).replace("。", ".")

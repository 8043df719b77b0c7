"""Messages for users. Each has a code and values, and is worded in English and in Chinese.

The part of a code before its first dot names a TOML file of this folder, which is read when one of
its messages is first used. docs/reference/messages.md says how to write an entry.
"""

import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from string import Formatter
from typing import Any, Self

FOLDER = Path(__file__).parent

_LONGEST_VALUE, _MOST_ITEMS = 10_000, 200
_KEY = re.compile(r"`([^`{}]+)`")
# English wants a noun after these, and not every label is one.
_WANTS_A_NOUN = re.compile(r"(\b(an?|the|its|one|no|another|own|higher|whose)|'s) $", re.I)
# Chinese sets a key off with spaces, and a label in its quotes needs none.
_SPACED_LABEL = re.compile(r" ?(“[^“”]*”|\{\w+:key\}) ?")
# By format spec: what stands between the items of a list, and before the last one.
_SEPARATORS = {
    "": {"en": (", ", ", "), "zh": ("、", "、")},
    ";": {"en": ("; ", "; "), "zh": ("；", "；")},
    "and": {"en": (", ", " and "), "zh": ("、", " 和 ")},
    "or": {"en": (", ", " or "), "zh": ("、", " 或 ")},
    "either": {"en": (" or ", " or "), "zh": ("、", " 或 ")},
}


class CodedText(str):
    """A message's English text, which remembers what it was made from."""

    code: str
    values: dict[str, Any]

    def __new__(cls, english: str, code: str, values: dict[str, Any]) -> Self:
        text = super().__new__(cls, english)
        text.code, text.values = code, values
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedText, (plain(self), self.code, self.values)

    def __str__(self) -> str:
        # So that `str(error)` keeps the code of the message that the error was raised with.
        return self


def say(code: str, /, **values: object) -> str:
    """A value is a number, a text, another message, an exception, or a list of those."""
    storable = {name: _storable(value) for name, value in values.items()}
    return CodedText(_Wording("en").of(code, storable), code, storable)


def worded(text: str, language: str, *, console: bool = False) -> str:
    """The message in that language. The `console` has its forms' labels for an eval file's keys.

    Text without a code stays as it is, and so does a message that only another release knows.
    """
    if not isinstance(text, CodedText) or (language == "en" and not console):
        return text
    try:
        return _Wording(language, console).of(text.code, text.values)
    except (LookupError, TypeError, ValueError):
        return plain(text)


def filled(template: str, language: str, values: Mapping[str, Any]) -> str:
    """A phrase of the console, which is written as a message's wording is."""
    return _Wording(language, console=True).fill(template, values)


def plain(text: str) -> str:
    """The English alone."""
    return str.__str__(text)


def edited(text: str, edit: Callable[[str], str]) -> str:
    """With `edit` applied to the English and to each text among the values, as to hide a secret."""
    if not isinstance(text, CodedText):
        return edit(text)
    values = {name: _edited(value, edit) for name, value in text.values.items()}
    return CodedText(edit(text), text.code, values)


def shortened(text: str, most: int) -> str:
    """Cut to that many characters. A slice would lose the code."""
    return edited(text, lambda part: part[:most])


def code_of(text: object) -> str | None:
    return text.code if isinstance(text, CodedText) else None


def values_of(text: object) -> dict[str, Any]:
    """As JSON. A message among them is an object with its `code`, `values` and English `text`."""
    if not isinstance(text, CodedText):
        return {}
    return {name: as_json(value) for name, value in text.values.items()}


def restored(english: str, code: str | None, values: Mapping[str, Any]) -> str:
    """The message that `code_of` and `values_of` took apart."""
    if code is None:
        return english
    return CodedText(english, code, {name: from_json(value) for name, value in values.items()})


def sendable(text: str) -> str:
    """It may quote the input, which can be long and need not be valid Unicode."""
    return text[:_LONGEST_VALUE].encode(errors="backslashreplace").decode()


@cache
def entries(area: str) -> dict[str, dict[str, Any]]:
    """One file's wordings, by the rest of the code and then by language."""
    file = FOLDER / f"{area}.toml"
    if not (area.isidentifier() and file.exists()):
        raise LookupError(f"no messages start with '{area}'")
    return tomllib.loads(file.read_text(encoding="utf-8"))


@cache  # A reason is worded for each wrong answer.
def _parsed(template: str) -> list[tuple[str, str | None, str]]:
    """Its words, each with the name and spec of the value that follows."""
    return [(words, name, spec or "") for words, name, spec, _ in Formatter().parse(template)]


class _Wording:
    def __init__(self, language: str, console: bool = False) -> None:
        self._language = language
        self._console = console

    def of(self, code: str, values: Mapping[str, Any]) -> str:
        area, _, name = code.partition(".")
        entry = entries(area)[name]
        template = entry[self._language]
        if self._console:
            template = entry.get(f"console_{self._language}", template)
        if self._console and not entry.get("keeps_keys"):
            template = _KEY.sub(lambda key: self._key(key[1], key.string[: key.start()]), template)
        if self._console and self._language == "zh":
            template = _SPACED_LABEL.sub(r"\1", template)
        return self.fill(template, values)

    def fill(self, template: str, values: Mapping[str, Any]) -> str:
        text = ""
        for words, name, spec in _parsed(template):
            text += words
            if name and spec == "key" and isinstance(values[name], str):
                text += self._key(values[name], text)
            elif name:
                text += self.format_field(values[name], spec)
        return text

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return self._listed(value, format_spec)
        if isinstance(value, CodedText):
            return worded(value, self._language, console=self._console)
        if "|" in format_spec:
            one, many = format_spec.split("|")
            return one if value in (1, "1") else many
        if format_spec == "role":
            return str(entries("labels").get(f"role: {value}", {}).get(self._language, value))
        if format_spec == "key":
            return self._key(value)
        if format_spec == "quoted":
            return f"“{value}”" if self._language == "zh" else f"'{value}'"
        return format(value, format_spec)

    def _listed(self, items: list[Any], format_spec: str) -> str:
        """The spec has a separator, a spec for each item, or both, as in `or quoted`."""
        first, _, rest = format_spec.partition(" ")
        joint, each = (first, rest) if first in _SEPARATORS else ("", format_spec)
        between, before_last = _SEPARATORS[joint][self._language]
        words = [self.format_field(item, each) for item in items]
        if len(words) < 2:
            return "".join(words)
        return between.join(words[:-1]) + before_last + words[-1]

    def _key(self, key: str, before: str = "") -> str:
        label = entries("labels").get(key) if self._console else None
        if label is None:
            return f"`{key}`"
        if self._language == "en" and "noun" in label and _WANTS_A_NOUN.search(before):
            return str(label["noun"])
        return f"“{label[self._language]}”"


def _storable(value: object) -> Any:
    if value is None or type(value) in (str, int, float, bool, CodedText):
        return value
    if isinstance(value, list):  # before the abstract classes, which are slow to test
        return list(map(_storable, value))
    if isinstance(value, Real):  # numpy's, which JSON cannot hold
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes):
        return [_storable(item) for item in value]
    return str(value)


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_edited(item, edit) for item in value]
    return edited(value, edit) if isinstance(value, str) else value


def as_json(value: Any) -> Any:
    """A value, or a whole message, in a form from which `from_json` makes it again."""
    if isinstance(value, CodedText):
        return {"code": value.code, "values": values_of(value), "text": sendable(value)}
    if isinstance(value, list):
        return [as_json(item) for item in value[:_MOST_ITEMS]]
    return sendable(value) if isinstance(value, str) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return restored(value["text"], value["code"], value["values"])
    return [from_json(item) for item in value] if isinstance(value, list) else value

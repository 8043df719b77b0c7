"""What an unquoted YAML scalar means. This is YAML 1.2: `no`, `12:30` and dates are text."""

import re
from typing import Self

from pydantic import JsonValue

_CONSTANTS: dict[str, JsonValue] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100


class _AsWritten:
    """A number that keeps its spelling where text is wanted, as in `model: 3.10` or `name: 007`."""

    _spelling: str

    def spelled(self, spelling: str) -> Self:
        self._spelling = spelling
        return self

    def __str__(self) -> str:
        return self._spelling


class _Integer(_AsWritten, int): ...


class _Decimal(_AsWritten, float): ...


def read_plain(text: str) -> JsonValue:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return _Integer(text).spelled(text)
    if _DECIMAL.fullmatch(text):
        return _Decimal(text).spelled(text)
    return text

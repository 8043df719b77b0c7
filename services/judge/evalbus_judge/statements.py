"""Finding what looks like a verdict in a judge's reply: a JSON object, or `[[...]]`.

Judges write JSON loosely (single quotes, bare keys, a trailing comma, Chinese punctuation), so
keys and values are picked out by pattern. Nothing inside a string is taken for a verdict.
"""

import re
import unicodedata
from collections.abc import Iterator

import orjson

Statement = dict[str, str]

BRACKETED = "[[]]"  # the key under which the N of [[N]] is given

_STRING = r'"(?:[^"\\]|\\.)*+"'
_FLAT_OBJECT = rf'\{{(?:[^{{}}"\\]|{_STRING})*+\}}'
_OBJECT = rf'\{{(?:[^{{}}"\\]|{_STRING}|{_FLAT_OBJECT})*+\}}'
_CANDIDATE = re.compile(rf"\[\[ *+(?P<bracketed>[\w./ +-]{{1,20}})\]\]|{_OBJECT}", re.DOTALL)

_QUOTED = rf"{_STRING}|'[^'\n]{{0,2000}}'|“[^“”]*+”"
_BARE = r"(?:[^,，\n{}]|,[0-9])*+"  # so that 8,5 is not cut down to 8
_PAIR = re.compile(
    rf"(?P<key>{_QUOTED}|\w++)\s*+[:：]\s*+(?P<value>{_QUOTED}|{_FLAT_OBJECT}|{_BARE})"
    rf"|{_STRING}|\w++",  # passed over whole
    re.DOTALL,
)


def statements(reply: str) -> Iterator[Statement]:
    """In the reply's order, with folded keys. An object comes after those inside it."""
    for candidate in _CANDIDATE.finditer(reply):
        if candidate["bracketed"]:
            yield {BRACKETED: folded(candidate["bracketed"])}
        else:
            yield from _objects(candidate[0])


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:200]).strip().casefold()


def _objects(text: str) -> Iterator[Statement]:
    statement = {}
    for pair in _PAIR.finditer(text):
        if pair["key"] is None:
            continue
        value = pair["value"]
        if value.startswith("{"):
            *_, inner = _objects(value)
            yield inner
            value = inner.get("score", "")  # as in {"style": {"score": 4, "reason": "..."}}
        statement[_unquoted(pair["key"])] = _unquoted(value)
    yield statement


def _unquoted(text: str) -> str:
    try:
        return folded(str(orjson.loads(text)) if text.startswith('"') else text.strip("'“” "))
    except orjson.JSONDecodeError:
        return folded(text.strip('"'))

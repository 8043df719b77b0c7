"""Numbers in free text, as exact values."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Figures, UnscorableError
from evalbus_scorer.metrics.cells import accepted_texts, shown, structured
from evalbus_scorer.metrics.cues import LEAD_IN, cue_ends
from evalbus_scorer.metrics.text import fold_width

_MAX_LENGTH = 1000  # reading a number takes quadratic time

_SCALES = {
    "%": Fraction(1, 100),
    "percent": Fraction(1, 100),
    "万亿": Fraction(10**12),
    "万": Fraction(10**4),
    "亿": Fraction(10**8),
    "thousand": Fraction(10**3),
    "million": Fraction(10**6),
    "billion": Fraction(10**9),
}
_FRACTION_SIGNS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅛": "1/8"}

_GROUPING = r"(?:,\\!|\{,\}|\\,|[,\xa0\u2009\u202f])"
_DECIMAL = rf"""(?:
    (?: [1-9][0-9]{{0,2}} (?:{_GROUPING}[0-9]{{3}}(?![0-9]))++ | [0-9]++ ) (?:\.[0-9]++)?
  | (?<![A-Za-z0-9.)]) \.[0-9]++
)"""
_NUMBER = rf"""
    (?P<minus> (?<![A-Za-z0-9)%-]) [-−–] (?:\\?[$¥£€])? | 负 | (?i:negative)[ ] )?
    (?P<percent_first> 百分之 )?
    (?:
        (?P<whole> [0-9]++ )? [ ]?? \\[dt]?frac
        (?: \{{ [ ]? (?P<top> -?{_DECIMAL} ) [ ]? \}} [ ]?
            \{{ [ ]? (?P<bottom> -?{_DECIMAL} ) [ ]? \}}
          | (?P<top_digit> [0-9] ) (?P<bottom_digit> [0-9] ) )
      | (?P<mixed> [0-9]++ ) [ 又] (?P<part> [1-9] ) / (?P<parts> [2-9] | 1[0-9] ) (?![0-9]|\.[0-9])
      | (?P<value> {_DECIMAL} )
        (?: [ ]? [/⁄] [ ]? (?P<divisor> {_DECIMAL} )
          | (?: [eE] | [ ]? (?:[×x*]|\\times|\\cdot) [ ]? 10\^\{{? )
            (?P<exponent> [-+]?[0-9]{{1,3}} ) (?![0-9]) )?
    )
    (?: [ ]? \\? (?P<scale> {"|".join(_SCALES)} ) (?!ile) )?
"""
# The 2 of "cm^2", "x_{2}" and "m2" is not a value. It is matched only so that it is passed over.
_SCRIPT = r"(?P<script> (?: \^ | (?<=[A-Za-z])_ ) \{? -? [0-9]++ | m[23](?![0-9]) )"
_ABOUT = r"大约 | 等于 | 一共 | 总共 | [约共≈¥£€] | \\approx | USD | RMB | about | approximately"
_TERM = r"\$?[0-9.,]{1,20}+"
_WORKING = rf"(?: [A-Za-z] | {_TERM} (?: [ ]? [-+*×÷x] [ ]? {_TERM} ){{1,9}}+ ) [ ]? ="

_ANYWHERE = re.compile(f"{_SCRIPT} | {_NUMBER}", re.VERBOSE)
_AFTER_CUE = re.compile(
    rf"(?: {LEAD_IN} | {_ABOUT} | {_WORKING} | \+ ){{0,40}}+ {_NUMBER}", re.VERBOSE
)
_LISTING_COMMA = re.compile(r"(?<![０-９])，|，(?![０-９])")
_FRACTION_SIGN = re.compile(f"(?P<whole>[0-9]?)(?P<sign>[{''.join(_FRACTION_SIGNS)}])")


class Quantity(NamedTuple):
    """`35%` is 35 on a scale of 1/100, and `1.2万` is 1.2 on a scale of 10,000."""

    written: Fraction
    scale: Fraction = Fraction(1)

    def equals(self, other: "Quantity") -> bool:
        if self.written * self.scale == other.written * other.scale:
            return True
        # A question that names the unit is answered with or without it.
        return self.written == other.written and 1 in (self.scale, other.scale)


def number(accepted: list[Quantity], answer: str) -> Figures:
    """The value after the last cue, or else the last number, equals the reference's."""
    given = final_quantity(answer)
    right = given is not None and any(map(given.equals, accepted))
    return {"accuracy": right, "unread": given is None}


def accepted_quantities(reference: JsonValue) -> list[Quantity]:
    accepted = list(filter(None, map(final_quantity, accepted_texts(structured(reference)))))
    if not accepted:
        raise UnscorableError(f"the reference {shown(reference)} holds no number")
    return accepted


def final_quantity(text: str) -> Quantity | None:
    text = _plain(text)
    announced = (_AFTER_CUE.match(text, end) for end in cue_ends(text))
    return _first_quantity(announced) or _first_quantity(reversed(list(_numbers(text))))


def quantities(text: str) -> Iterator[tuple[str, Quantity]]:
    """Each number, with the few characters before it."""
    text = _plain(text)
    for match in _numbers(text):
        if quantity := _quantity(match):
            yield text[max(match.start() - 20, 0) : match.start()], quantity


def is_bare_number(text: str) -> bool:
    return _ANYWHERE.fullmatch(_plain(text)) is not None


def _plain(text: str) -> str:
    """The Chinese comma in "100，200" parts two numbers, so it must not fold into an ASCII one."""
    if text.isascii():
        return text
    return _FRACTION_SIGN.sub(_spelled_out, fold_width(_LISTING_COMMA.sub("、", text)))


def _spelled_out(match: re.Match[str]) -> str:
    return f"{match['whole']} {_FRACTION_SIGNS[match['sign']]}".lstrip()


def _numbers(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _ANYWHERE.finditer(text) if not match["script"])


def _first_quantity(matches: Iterable[re.Match[str] | None]) -> Quantity | None:
    return next(filter(None, map(_quantity, filter(None, matches))), None)


def _quantity(match: re.Match[str]) -> Quantity | None:
    if len(match[0]) > _MAX_LENGTH:
        return None
    if match[0].isdecimal():  # by far the most common, and fractions are slow
        return Quantity(Fraction(int(match[0])))
    whole = _value(match["whole"] or match["mixed"] or "0")
    top = _value(match["value"] or match["top"] or match["top_digit"] or match["part"])
    bottom = _value(
        match["divisor"] or match["bottom"] or match["bottom_digit"] or match["parts"] or "1"
    )
    if not bottom:
        return None
    size = (whole + top / bottom) * Fraction(10) ** int(match["exponent"] or 0)
    scale = _SCALES.get("%" if match["percent_first"] else match["scale"], Fraction(1))
    return Quantity(-size if match["minus"] else size, scale)


def _value(digits: str) -> Fraction:
    return Fraction(re.sub(r"[^-.0-9]", "", digits))

"""Numbers in free text, as exact values."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Figures, UnscorableError
from evalbus_scorer.metrics.cells import accepted_texts, shown, structured
from evalbus_scorer.metrics.cues import LEAD_IN, cue_ends
from evalbus_scorer.metrics.notation import plain_numbers

_MAX_LENGTH = 1000  # reading a number takes quadratic time

_SCALES = {  # each as a power of ten, and a longer name before its beginning
    **{"%": -2, "percent": -2, "per cent": -2, "‰": -3},
    **{"万亿": 12, "千亿": 11, "百亿": 10, "亿": 8, "千万": 7, "百万": 6, "万": 4, "千": 3},
    **{"thousand": 3, "million": 6, "billion": 9, "trillion": 12},
}

_GROUPING = r"(?:,\\!|\{,\}|\\,|[,\xa0\u2009\u202f]|,?[ ](?=0))"
_DECIMAL = rf"""(?:
    (?: [1-9][0-9]{{0,2}} (?:{_GROUPING}[0-9]{{3}}(?![0-9]))++ | [0-9]++ ) (?:\.[0-9]++)?
  | (?<![A-Za-z0-9.)]) \.[0-9]++
)"""
_MINUS = r"""
    (?<![A-Za-z0-9)%-]) (?<![0-9][年月日天元岁个米]) [-−–‑] (?:\\?[$¥£€])?   # but not in "3天-5天"
  | (?<=\{) -[ ] | (?<![胜欺背辜肩]) 负 | 零下 | (?<!-) (?i:negative)[ ]
"""
_SCALE_NAMES = "|".join(map(re.escape, _SCALES))
_SCALE = rf"""
    (?: [ *$] | \\[,; ] | \\text\{{ ){{0,3}} \\? (?P<scale> (?i:{_SCALE_NAMES}) )
    (?! ile | (?<=千)[克米瓦卡焦帕伏] )
"""
_NUMBER = rf"""
    (?P<minus> {_MINUS} )?
    (?P<percent_first> 百分之 )?
    (?:
        (?P<whole> [0-9]++ )? [ ]?? \\[dt]?frac
        (?: \{{ [ ]? (?P<top> -?{_DECIMAL} ) [ ]? \}} [ ]?
            \{{ [ ]? (?P<bottom> -?{_DECIMAL} ) [ ]? \}}
          | [ ]? (?P<top_digit> [0-9] ) [ ]? (?P<bottom_digit> [0-9] ) )
      | (?P<mixed> [0-9]++ ) [ 又] (?P<part> [1-9] ) / (?P<parts> [2-9] | 1[0-9] ) (?![0-9]|\.[0-9])
      | (?P<value> {_DECIMAL} )
        (?: [ ]? [/⁄] [ ]? (?P<divisor> {_DECIMAL} )
          | \^ [{{(]? (?P<power> [0-9]{{1,2}} ) (?![0-9/]|\.[0-9])
          | (?: [eE] | [ ]? (?:[×x*·]|\\times|\\cdot) [ ]? 10\^[{{(]? )
            (?P<exponent> [-+−]?[0-9]{{1,3}} ) (?![0-9]) )?
    )
    (?: (?P<symbol> π | √[0-9]++ ) | {_SCALE} )?
"""
# The 2 of "cm^2", "x_{2}", "m2" and "CO2" is no value. It is matched only to be passed over.
_SCRIPT = r"""(?P<script>
    (?: \^ | (?<=[A-Za-z])_ ) [{(]? -? [0-9]++ | (?: m[23] | [CHNO][2-4] ) (?![0-9]|\.[0-9])
)"""
_ABOUT = r"""
    大约 | 等于 | 一共 | 总共 | 人民币 | [约共≈¥£€] | \\approx | USD? | RMB | about | approximately
"""
_TERM = r"\(? \$? [0-9.,]{1,20}+ \)?"
_OPERATOR = r"(?: [-+−*×÷x] | \\times | \\cdot | \\div )"
_WORKING = rf"(?: [A-Za-z] | {_TERM} (?: [ ]? {_OPERATOR} [ ]? {_TERM} ){{1,9}}+ ) [ ]? ="
_FIRST_STEP = r"(?<=\n) 1 [.、)] [ *]{0,3} [^\W\d]"

_ANYWHERE = re.compile(f"{_SCRIPT} | {_NUMBER}", re.VERBOSE)
_AFTER_CUE = re.compile(
    rf"(?: {_WORKING} | {LEAD_IN} | {_ABOUT} | \+ ){{0,40}}+ (?!{_FIRST_STEP}) {_NUMBER}",
    re.VERBOSE,
)


class Quantity(NamedTuple):
    """`35%` is 35 with a scale of -2, `1.2万` is 1.2 with one of 4, and `2π` is 2 of a symbol."""

    written: Fraction
    scale: int = 0
    symbol: str | None = None

    def equals(self, other: "Quantity") -> bool:
        if self.symbol != other.symbol:
            return False
        if self.scale == other.scale:
            return self.written == other.written
        if self.written == other.written * Fraction(10) ** (other.scale - self.scale):
            return True
        # A question that names the unit is answered with or without it.
        return self.written == other.written and 0 in (self.scale, other.scale)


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
    text = plain_numbers(text)
    announced = (_AFTER_CUE.match(text, end) for end in cue_ends(text))
    return _first_quantity(announced) or _first_quantity(reversed(list(_numbers(text))))


def quantities(text: str) -> Iterator[tuple[str, Quantity]]:
    """Each number, with the few characters before it."""
    text = plain_numbers(text)
    for match in _numbers(text):
        if quantity := _quantity(match):
            yield text[max(match.start() - 20, 0) : match.start()], quantity


def is_bare_number(text: str) -> bool:
    return _ANYWHERE.fullmatch(plain_numbers(text)) is not None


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
    exponent = int((match["exponent"] or "0").replace("−", "-"))
    size = (whole + top / bottom) ** int(match["power"] or 1) * Fraction(10) ** exponent
    scale = "%" if match["percent_first"] else match["scale"] or ""
    return Quantity(
        -size if match["minus"] else size, _SCALES.get(scale.lower(), 0), match["symbol"]
    )


def _value(digits: str) -> Fraction:
    return Fraction(re.sub(r"[^-.0-9]", "", digits))

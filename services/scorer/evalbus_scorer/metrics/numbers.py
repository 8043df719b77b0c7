"""Numbers in free text, as exact values."""

import re
from collections.abc import Iterator
from decimal import Context, Decimal, Inexact
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics import expressions
from evalbus_scorer.metrics.base import Fault, UnscorableError, scored
from evalbus_scorer.metrics.cells import accepted_texts, shown, structured
from evalbus_scorer.metrics.cues import LEAD_IN, MARKUP, Place, Role, announcements
from evalbus_scorer.metrics.notation import plain_numbers
from evalbus_scorer.metrics.text import lazy_pattern
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Score
from evalbus_shared.domain.scores import cut

_MAX_LENGTH = 1000  # reading a number takes quadratic time
_DIGITS_SHOWN = 40
_SHOWN_IN_FULL = 10**_DIGITS_SHOWN
_SCALE_SIGNS = {0: "", -2: "%", -3: "‰"}

_SCALES = {  # each as a power of ten, and a longer name before its beginning
    **{"%": -2, "percent": -2, "per cent": -2, "‰": -3},
    **{"万亿": 12, "千亿": 11, "百亿": 10, "亿": 8, "千万": 7, "百万": 6, "万": 4, "千": 3},
    **{"thousand": 3, "million": 6, "billion": 9, "trillion": 12},
}

_LATEX_GROUPING = r"(?: ,[ ]?\\! | \{,\}(?:\\!)? | \\[,;] | \\thinspace ) [ ]?"
_GROUPING = rf"(?: {_LATEX_GROUPING} | [,\xa0\u2009\u202f] | ,?[ ](?=0) )"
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

_ANYWHERE = lazy_pattern(f"{_SCRIPT} | {_NUMBER}", re.VERBOSE)
_BEFORE_VALUE = lazy_pattern(rf"(?: {_WORKING} | {LEAD_IN} | {_ABOUT} | \+ ){{0,40}}+", re.VERBOSE)
_VALUE = lazy_pattern(f"(?!{_FIRST_STEP}) {_NUMBER}", re.VERBOSE)
# An empty box echoes the prompt, and a boxed option letter leaves its value to the text.
_NO_ANSWER_IN_BOX = lazy_pattern(
    rf"(?:{MARKUP})*+ (?: [A-O] | (?i:(?:your[ ])?answer) | 答案 | \.\.\. )? (?:{MARKUP})*+",
    re.VERBOSE,
)


class NoValue(Enum):
    """Why an answer is not a quantity."""

    NO_NUMBER = auto()
    COMPOUND = auto()  # a tuple, an interval, a set, an expression or a hedge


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

    def __str__(self) -> str:
        scale = _SCALE_SIGNS.get(self.scale, f"×10^{self.scale}")
        return f"{_in_digits(self.written)}{scale}{cut(self.symbol or '', _DIGITS_SHOWN)}"


Reading = Quantity | NoValue


def number(accepted: list[Quantity], answer: str) -> Score:
    """The value after the last cue, or else the last number, equals the reference's."""
    given = _read(plain_numbers(answer))
    right = isinstance(given, Quantity) and any(map(given.equals, accepted))
    figures = {"accuracy": right, "unread": given is NoValue.NO_NUMBER}
    if right:
        return scored(figures, read=str(given))
    expected = list(map(str, accepted))
    if given is NoValue.NO_NUMBER:
        return scored(figures, Fault("unread", say("reason.no_number", expected=expected)))
    if given is NoValue.COMPOUND:
        return scored(figures, Fault("not one number", say("reason.compound", expected=expected)))
    read = str(given)
    reason = say("reason.gave", given=read, expected=expected)
    return scored(figures, Fault("wrong value", reason), read)


def accepted_quantities(reference: JsonValue) -> list[Quantity]:
    accepted = []
    for text in accepted_texts(structured(reference)):
        key = _read_key(plain_numbers(text))
        if key is NoValue.COMPOUND:
            raise UnscorableError(say("metric.not_one_number", reference=shown(text)))
        if isinstance(key, Quantity):
            accepted.append(key)
    if not accepted:
        raise UnscorableError(say("metric.no_number", reference=shown(reference)))
    return accepted


def final_quantity(text: str) -> Quantity | None:
    reading = _read(plain_numbers(text))
    return reading if isinstance(reading, Quantity) else None


def quantities(text: str) -> Iterator[tuple[str, Quantity]]:
    """Each number, with the few characters before it."""
    text = plain_numbers(text)
    for match in _numbers(text):
        if quantity := _quantity(match):
            yield text[max(match.start() - 20, 0) : match.start()], quantity


def is_bare_number(text: str) -> bool:
    return _ANYWHERE.fullmatch(plain_numbers(text)) is not None


def _read_key(text: str) -> Reading:
    """A bare formula is read as strictly as a box, and a worked solution like a reply."""
    if announcements(text, letters=False).places:
        return _read(text)
    if expressions.is_formula(text):
        return _in_formula(text)
    return NoValue.COMPOUND if expressions.ends_in_two_values(text) else _read(text)


def _read(text: str) -> Reading:
    places, valid_from, checks = announcements(text, letters=False)
    last_equals = text.rfind("=")
    for place in places:
        if place.role is Role.SUGGESTS and place.start < last_equals:
            continue  # the working goes on, so this was an estimate
        if reading := _at_place(text, place):
            return reading
    numbers = list(_numbers(text, valid_from))
    checked = {position for check in checks for position in check}
    unchecked = [match for match in numbers if match.start() not in checked]
    return _last_of(unchecked or numbers) or NoValue.NO_NUMBER


def _at_place(text: str, place: Place) -> Reading | None:
    """None when the cue announces nothing, so that an earlier one may."""
    if place.end is None:
        return _after_cue(text, place)
    if place.role is Role.TAG:
        return _after_cue(text, place) or _last_of(list(_numbers(text[place.start : place.end])))
    if place.end - place.start > _MAX_LENGTH:
        return NoValue.NO_NUMBER
    content = text[place.start : place.end]
    if _NO_ANSWER_IN_BOX.fullmatch(content):
        return None
    reading = _in_formula(content)
    boxed = next(_numbers(text, place.start), None)
    if isinstance(reading, Quantity) and boxed and _is_hedged(boxed):
        return NoValue.COMPOUND
    return reading


def _after_cue(text: str, place: Place) -> Reading | None:
    lead_in = _BEFORE_VALUE.match(text, place.start)
    start = lead_in.end() if lead_in else place.start
    match = _VALUE.match(text, start)
    quantity = _quantity(match) if match else None
    if match is None or quantity is None:
        is_expression = expressions.opens_with_a_variable(text, start)
    elif place.role is Role.SUGGESTS and not expressions.ends_clause(match):
        return NoValue.COMPOUND if _is_hedged(match) else None  # "must be 3 times as much"
    elif expressions.is_part_of_more(match):
        is_expression = True
    else:
        return NoValue.COMPOUND if _is_hedged(match) or _starts_list(match) else quantity
    return NoValue.COMPOUND if is_expression and not expressions.is_working(text, start) else None


def _last_of(numbers: list[re.Match[str]]) -> Reading | None:
    for match in reversed(numbers):
        if quantity := _quantity(match):
            is_compound = expressions.is_part_of_more(match) or _is_hedged(match)
            return NoValue.COMPOUND if is_compound else quantity
    return None


def _in_formula(formula: str) -> Reading:
    """The first side that is one value: the 6 of `x = 2 + 4 = 6`."""
    for side in expressions.sides(formula):
        match = next(_numbers(f"{{{side.strip()}}}"), None)  # in braces, "- 5" is no bullet
        if match and expressions.fills_formula(match):
            return _quantity(match) or NoValue.NO_NUMBER
        if expressions.is_equation(side):
            break
    return NoValue.COMPOUND if re.search("[0-9]", formula) else NoValue.NO_NUMBER


def _is_hedged(match: re.Match[str]) -> bool:
    """Whether the number before it, or the one after it, is offered as an alternative."""
    before, after = _previous(match), _next(match)
    if after and expressions.Link(match, after).is_hedge() and not _restates(match, after):
        return True
    if before is None or _restates(before, match):
        return False
    link = expressions.Link(before, match)
    return link.is_hedge() and not link.is_worked_out()


def _starts_list(match: re.Match[str]) -> bool:
    second = _next(match)
    if second is None or _restates(match, second):
        return False
    return expressions.Link(match, second).is_list()


def _restates(first: re.Match[str], second: re.Match[str]) -> bool:
    """Whether both are one value, as in "1/2 or 50%" and "1/3 or 0.33"."""
    one, other = _quantity(first), _quantity(second)
    if one is None or other is None:
        return False
    if one.equals(other):
        return True
    decimals = re.search(r"\.([0-9]++)", second[0])
    if decimals is None or not re.search("/|frac|[√π]", first[0]):
        return False
    # A root or π has no exact value to compare, so a decimal after it is taken on trust.
    value = one.written * Fraction(10) ** (one.scale - other.scale)
    return bool(one.symbol) or round(value, len(decimals[1])) == other.written


def _previous(match: re.Match[str]) -> re.Match[str] | None:
    start = max(match.start() - expressions.REACH, 0)
    earlier = list(_numbers(match.string, start, match.start()))
    return earlier[-1] if earlier else None


def _next(match: re.Match[str]) -> re.Match[str] | None:
    return next(_numbers(match.string, match.end(), match.end() + expressions.REACH), None)


def _numbers(text: str, start: int = 0, end: int | None = None) -> Iterator[re.Match[str]]:
    found = _ANYWHERE.finditer(text, start, len(text) if end is None else end)
    return (match for match in found if not match["script"])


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


def _in_digits(value: Fraction) -> str:
    """A decimal where that is exact, or else a fraction. One with too many digits is rounded."""
    top, bottom = value.as_integer_ratio()
    is_short = max(abs(top), bottom) < _SHOWN_IN_FULL
    if is_short and bottom == 1:
        return str(top)
    context = Context(prec=_DIGITS_SHOWN)
    decimal = context.divide(Decimal(top), Decimal(bottom)).normalize(context)
    if not context.flags[Inexact]:
        return f"{decimal:f}" if is_short else f"{decimal:g}"
    return f"{top}/{bottom}" if is_short else f"≈{decimal:g}"

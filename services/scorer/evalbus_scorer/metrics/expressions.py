"""Tells a number that stands alone from a part of a tuple, an interval, a hedge or an expression.

Prose is taken to be innocent, so a number in it stands alone unless what touches it says
otherwise. A formula, such as a box holds, is one value only if little else is in it.
"""

import re

from evalbus_scorer.metrics.cues import MARKUP
from evalbus_scorer.metrics.text import lazy_pattern

REACH = 60  # how far from a number its neighbours are sought

# Not m, g, s, h and the other letters that are more often units.
_VARIABLE = r"(?: [abijnqrxyzα-κ] (?![A-Za-z]) | \\(?:alpha|beta|theta|lambda) )"
_FUNCTION = r"\\?(?: sqrt | sin | cos | tan | cot | log | ln ) (?![a-z])"
_OPERATOR = r"(?: [-+−±×÷] | \\(?:pm|times|cdot|div) (?![a-z]) )"
_OPERAND = rf"(?: \(? [0-9π] | \\d?frac | {_FUNCTION} | (?!a[ -][a-z]) \(? [a-z] (?![A-Za-z.']) )"
_RELATION = r"(?: [<>≤≥≠] =? | \\(?:[lg]eq?|neq?) )"
_DEGREES_OR_ORDINAL = r"\^ \{? (?: \\circ | o\b | (?:\\text\{)? (?:st|nd|rd|th) )"

_JOINED_AFTER = lazy_pattern(
    rf"""
      (?! x [ ] (?: as | more | the | [a-z]{{2,9}}er ) \b ) {_VARIABLE}    # 2i, but not "3x faster"
    | [a-z]? [ ]? {_OPERATOR} [ ]? {_OPERAND}                            # 3 + 2i
    | (?: [*/] | [ ][*/][ ] ) (?: [0-9(] | [xyz]\b )                     # 3 * 4
    | [ ]? (?: {_FUNCTION} | {_RELATION} [ ]? {_VARIABLE} )              # 2 \sin x, 2 < x
    | (?! {_DEGREES_OR_ORDINAL} ) \^                                     # 2^n
    | _ [{{(]{{0,2}} [0-9] | [₀-₉] | [ ] \(? (?:in[ ])? base [ ] [2-9]   # 101_2
    """,
    re.VERBOSE,
)
_JOINED_BEFORE = lazy_pattern(
    rf"""(?:
      (?<![A-Za-z']) [a-z] (?: \^ \{{? [0-9]{{1,2}} \}}? )? [ ]? {_OPERATOR}   # x^2 - 4
    | (?<![A-Za-z']) {_VARIABLE} [ ]? (?: / | {_RELATION} )                    # x/2, x > 2
    | [0-9π)}}] [ ]? (?![-−]) {_OPERATOR}                                      # 1 + 5, but not 3-6
    | [0-9)] (?: \* | [ ]\*[ ] )                                               # 3 * 4
    | [0-9] _ [{{(]{{0,2}} | [0-9] [ ] \(? (?:in[ ])? base                     # 101_2
    | \}}\{{ | {_FUNCTION} [ ]? [({{]?                                         # \frac{{x}}{{2}}
    ) [ ]? \Z""",
    re.VERBOSE,
)
_ITEM = r"[ ]? [-+−]? (?: [0-9./π√{}∞] | \\[a-z]{2,6}+ | [a-z](?![a-z]) ){1,24}+ [ ]?"
_TUPLE = lazy_pattern(
    rf"""
    (?: [(\[] | (?<![a-z}}_^]) \{{ )    # a brace that is not a command's
    {_ITEM} (?: [,、] {_ITEM} )++
    (?: [)\]] | \\\}} | (?<=\}}) )
    """,
    re.VERBOSE,
)
_OPENS_WITH_A_VARIABLE = lazy_pattern(
    rf"-? {_VARIABLE} (?: \^ | [ ]? (?: {_OPERATOR} | / ) [ ]? {_OPERAND} )", re.VERBOSE
)
_EQUALS_FOLLOWS = lazy_pattern(rf"(?: [^\n=.,、;。] | \.[0-9] ){{0,{REACH}}}+ =", re.VERBOSE)

_PERHAPS = r"""
    maybe | perhaps | possibly | about | approximately | \\approx | it[ ]is | the[ ]answer[ ]is
  | (?:it[ ])? (?:could|might|may) [ ] be | [a-z] (?:_[0-9])? [ ]? = | 可能 | 答案 | [是为约¥£€]
"""
_LINK = lazy_pattern(
    rf"""
    (?:{MARKUP})*+ (?P<unit> [°%] | [A-Za-z]{{1,12}} | [\u4e00-\u9fff]{{1,3}}? )?? (?:{MARKUP})*+
    (?: [,、]? (?:{MARKUP})*+
        (?: (?P<either> (?<![a-z]) or \b | 或者? | 或许 | 还是 | 也(?:可能|许) | maybe | possibly )
          | (?<![a-z]) (?:and|to) \b | [和与及到至–] )
      | [,、;] | (?<=~) )
    (?: {MARKUP} | {_PERHAPS} )*+
    """,
    re.VERBOSE | re.IGNORECASE,
)
_UNIT = lazy_pattern(rf"(?:{MARKUP}){{0,9}}+ (?P<unit> [°%] | [A-Za-z]++ | [^\W\d] )", re.VERBOSE)
_ENDS_CLAUSE = lazy_pattern(
    rf"""(?:{MARKUP}){{0,9}}+
    (?: [\n.,、;。!] | \Z | < | (?:and|or|because|since|after)\b | [和或] )""",
    re.VERBOSE,
)
_RANGE = lazy_pattern(r"[到至~–]|\bto\b")
_THAT_IS = lazy_pattern(r"[,、][ $]{0,3}or(?![ ](?:maybe|perhaps|possibly|it))")
_ENDS_WITH_AN_UNKNOWN = lazy_pattern(r"(?<![-+*/] )(?<![\w+*/-])[a-z] ?= ?\Z")
_CURRENCY = lazy_pattern(r"[$¥£€]")

_EQUALS = lazy_pattern(r"=|≈|\\approx")
_WORDS = lazy_pattern(
    r"""(?<!\^) (?<!\^\{)    # a raised "th" is decoration, and goes with its ^
    \\ (?: text[a-z]{0,2} | mbox | mathrm | operatorname | (?:text)?color ) [ ]? \{ [^{}0-9]*+ \}
    """,
    re.VERBOSE,
)
_ASIDE = lazy_pattern(r"(?<=[0-9a-z%{}\u4e00-\u9fff])(?:[ ]\(|\((?=[\u4e00-\u9fff]))[^()]*+\)")
_DECORATION = lazy_pattern(
    rf"""
      {_DEGREES_OR_ORDINAL} | \\(?:Omega|mu|degree|circ|mbox|pounds|euro|yen) (?![a-z])
    | (?: \\cdot | / ) [ ]? [A-Za-z]++ | [A-Za-z]-(?=[A-Za-z]) | \\% | {MARKUP}
    """,
    re.VERBOSE,
)
_UNIT_POWER = lazy_pattern(
    r"(?:(?<=[A-Za-z}])\^\{?-?[1-4]\}?|(?<=m)[23]|(?<=[CHNO])[2-4])(?![0-9])"
)
_MATHS = lazy_pattern(r"[-+−±×÷^<>≤≥≠|∞√\\0-9]")
_MATHS_BEFORE = lazy_pattern(r"(?<![A-Za-z])[a-z][(,/]|[A-Za-z](?<!\\left)\(\Z")
_MATHS_AFTER = lazy_pattern(
    r"""
      ! | [kuvw]\b | (?![ms]) [A-Za-z] \^          # 5!, 2k and 3R^2, but not 3m^2
    | [ ]? [,(] [ ]? [a-z] \b                      # 2, y
    | [ ] [ixyz] \b (?![ ][a-z])                   # 2 i
    """,
    re.VERBOSE,
)
_TERM_WITH_A_VARIABLE = lazy_pattern(rf"[0-9] {_VARIABLE} | {_VARIABLE} \^", re.VERBOSE)
_PARTS_EQUATIONS = lazy_pattern(r"[,、;或和]|\b(?:or|and)\b")
_PROSE = lazy_pattern(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log)[A-Za-z]{3}|[\u4e00-\u9fff]|\n|>>")
_ONE_AND_ANOTHER = lazy_pattern(
    r"(?:[0-9][ ]and[ ]|[0-9][ ]?[和与及][ ]?) -?[0-9.]{1,20}+ [。$]? \Z", re.VERBOSE
)
_IN_MIXED_UNITS = lazy_pattern(
    r"(?: [0-9.]{1,20}+ [ ]? [^\W\d]{1,12}+ ,? [ ]? (?:and[ ])? ){2,4}+ [.。]?", re.VERBOSE
)


class Link:
    """The words between two numbers, when they make a hedge, a list or a range of the two."""

    def __init__(self, first: re.Match[str], second: re.Match[str]) -> None:
        self._first, self._second = first, second
        is_near = second.start() - first.end() <= REACH
        self._words = is_near and _LINK.fullmatch(first.string, first.end(), second.start())

    def is_hedge(self) -> bool:
        """As in "2 or 5" and "between 2 and 5"."""
        if not self._words or self._changes_unit(self._words["unit"]):
            return False
        return bool(self._words["either"]) or "between" in _before(self._first)[-10:]

    def is_worked_out(self) -> bool:
        """Whether "or" means "that is", as in "half of 24, or 12" and "2x = 6, or x = 3"."""
        before = _before(self._first)
        if not self._words or _ENDS_WITH_AN_UNKNOWN.search(before):
            return False
        if before.endswith(" of ") or is_part_of_more(self._first):
            return True
        return "=" in self._words[0] or _THAT_IS.search(self._words[0]) is not None

    def is_list(self) -> bool:
        """As in "2, 5" and "2 to 5", but not "2, and 5 are left"."""
        if not self._words or self._changes_unit(self._words["unit"]):
            return False
        if "=" in self._words[0] and not _ENDS_WITH_AN_UNKNOWN.search(_before(self._first)):
            return False  # "12, and x = 3" goes on to another matter
        return _RANGE.search(self._words[0]) is not None or ends_clause(self._second)

    def _changes_unit(self, unit: str | None) -> bool:
        """One amount is said twice in "120 minutes or 2 hours"."""
        following = _UNIT.match(self._second.string, self._second.end())
        if self._second.string.startswith("% of", self._second.end() - 1):
            return not self._first[0].endswith("%")
        if following is None:
            return False
        if unit is None:
            signs = [_CURRENCY.match(_before(side)[-1:]) for side in (self._first, self._second)]
            return bool(signs[0]) and not signs[1]
        return unit[0].lower() != following["unit"][0].lower()


def is_part_of_more(number: re.Match[str]) -> bool:
    """Whether a number in prose belongs to an expression, a tuple, an interval or a set."""
    text, (start, end) = number.string, number.span()
    if _JOINED_AFTER.match(text, end) or _JOINED_BEFORE.search(_before(number).removesuffix("$")):
        return True
    tuples = _TUPLE.finditer(text, max(start - REACH, 0), end + REACH)
    # The comma of "(1,250)" is the number's own.
    return any(
        found.start() < start and end < found.end() and len(found[0].strip()) > end - start + 2
        for found in tuples
    )


def ends_in_two_values(key: str) -> bool:
    """As "The roots are 2 and 7" and "3 hours 20 minutes" do."""
    key = key.strip()
    return bool(_ONE_AND_ANOTHER.search(key[-REACH:]) or _IN_MIXED_UNITS.fullmatch(key))


def opens_with_a_variable(text: str, start: int) -> bool:
    return _OPENS_WITH_A_VARIABLE.match(text, start) is not None


def is_working(text: str, start: int) -> bool:
    """Whether the clause that starts here goes on to an equals sign."""
    return _EQUALS_FOLLOWS.match(text, start) is not None


def ends_clause(number: re.Match[str]) -> bool:
    return _ENDS_CLAUSE.match(number.string, number.end()) is not None


def is_formula(text: str) -> bool:
    return "\\begin{" in text[:20] or not _PROSE.search(_WORDS.sub("", text).strip())


def sides(formula: str) -> list[str]:
    """What stands between a formula's equals signs, without asides such as "(2 boxes)"."""
    return _EQUALS.split(_ASIDE.sub("", formula))


def is_equation(side: str) -> bool:
    """Whether what this side equals is no answer, as after "2x + 3y" or the "2, y" of x=2, y=5."""
    if _TERM_WITH_A_VARIABLE.search(side) and re.search("[-+]", side):
        return True
    return _PARTS_EQUATIONS.search(re.sub(r"\([^()]*+\)|\\[,;]|,[0-9]{3}", "", side)) is not None


def fills_formula(number: re.Match[str]) -> bool:
    """Whether its formula holds only this number, with words, units and markup around it."""
    before, after = number.string[: number.start()], number.string[number.end() :]
    if _JOINED_AFTER.match(after) or _MATHS_AFTER.match(after) or _MATHS_BEFORE.search(before):
        return False
    if "," in number[0] and before.endswith(("(", "[", "\\{")):
        return False
    rest = f"{before.rstrip().removesuffix('+')} {_UNIT_POWER.sub('', after)}"
    return not _MATHS.search(_DECORATION.sub("", _WORDS.sub("", rest)))


def _before(number: re.Match[str]) -> str:
    return number.string[max(number.start() - REACH, 0) : number.start()]

"""Rewrites the rarer ways to write a number into the few that `numbers` reads."""

import re

from evalbus_scorer.metrics.text import fold_width, lazy_pattern

_FRACTION_SIGNS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅛": "1/8"}
_FRACTION_SIGN = lazy_pattern(f"(?P<whole>[0-9]?)(?P<sign>[{''.join(_FRACTION_SIGNS)}])")
_RAISED = lazy_pattern(r"(?<=[0-9])⁻?[⁰¹²³⁴-⁹]++")
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")

# A Chinese comma parts two numbers, as in "100，200", unless they are plainly one amount.
_COMMA = lazy_pattern(
    r"""
      (?<![0-9.，]) (?P<amount> [1-9][0-9]? (?:，[0-9]{3}){1,5} (?=[ ]?[元。.]|\Z)
                              | [1-9][0-9]{0,2} (?:，0[0-9]{2}){1,5} (?![0-9]) )
    | (?<![０-９]) ， | ， (?![０-９])
    """,
    re.VERBOSE,
)
_IN_TWO_UNITS = lazy_pattern(
    r"""
    (?<![0-9.]) (?P<large> [0-9]{1,4} ) (?P<unit> [万亿] )
    (?: (?P<thousands> [0-9] ) 千 | (?P<small> [0-9]{4} ) (?![0-9]) )
    """,
    re.VERBOSE,
)

# LaTeX needs no braces around one digit: \frac9{19} and \frac{270}7.
_HALF_BRACED = lazy_pattern(r"(?<=frac) ?([0-9]) ?\{([0-9]++)\}|(?<=frac)\{([0-9]++)\} ?([0-9])")

# A root or π ends up after its factor: \frac{\sqrt{3}}{2} becomes \frac{1}{2}√3.
_SYMBOL_REWRITES = [
    (re.compile(r"\\pi(?![a-z])"), "π"),
    (re.compile(r"(?:\\sqrt ?|√)(?:[{(]([0-9]++)[})]|([0-9]++))"), r"√\1\2"),
    (re.compile(r"(?<=[0-9}]) (?=[√π])"), ""),
    (re.compile(r"(?<![0-9}])(?=√[0-9])|(?<=\{)(?=π)"), "1"),
    (re.compile(r"(π|√[0-9]++)(\}\{[0-9]++\}|/[0-9]++)"), r"\2\1"),
]
_SYMBOLS = ("\\pi", "\\sqrt", "π", "√")


def plain_numbers(text: str) -> str:
    if not text.isascii():
        text = fold_width(_COMMA.sub(_comma, text))
        text = _FRACTION_SIGN.sub(_spelled_out, text)
        text = _RAISED.sub(_as_power, text)
        text = _IN_TWO_UNITS.sub(_in_one_unit, text)
    if "frac" in text:
        text = _HALF_BRACED.sub(r"{\1\3}{\2\4}", text)
    if any(symbol in text for symbol in _SYMBOLS):
        for pattern, replacement in _SYMBOL_REWRITES:
            text = pattern.sub(replacement, text)
    return text


def _comma(match: re.Match[str]) -> str:
    return match["amount"] or "、"


def _spelled_out(match: re.Match[str]) -> str:
    return f"{match['whole']} {_FRACTION_SIGNS[match['sign']]}".lstrip()


def _as_power(match: re.Match[str]) -> str:
    return f"^{match[0].translate(_LOWERED)}"


def _in_one_unit(match: re.Match[str]) -> str:
    """1万2千 is 12000, and 1亿2000万 is 12000万."""
    if match["unit"] == "亿" and not match.string.startswith("万", match.end()):
        return match[0]
    return match["large"] + (match["small"] or f"{match['thousands']}000")

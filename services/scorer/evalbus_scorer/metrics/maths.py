"""`math`: whether two pieces of LaTeX are the same mathematics, by math-verify.

An answer can keep sympy busy for ever, so each is checked in a child process with a time limit.
"""

import re
from functools import cache, partial
from typing import Any, Literal

from evalbus_scorer.metrics.base import Figures, UnscorableError
from evalbus_shared.process.cpu import call_apart, cpu_limit

MAX_SECONDS = 5

_MAX_BYTES = 2**30
_LONGEST_BARE_ANSWER = 500
_BOXES = ("\\boxed", "\\fbox")
_MATH_MODE = re.compile(r"(?<!\\)\$|\\\(|\\\[")
_COMMAND = re.compile(r"\\(?:begin|end|text\w*|mbox|mathrm)\{[^{}]*\}|\\[A-Za-z]+")
_WORD = re.compile(r"[A-Za-z]{3}|[\u3400-\u9fff]")

_Verdict = Literal["equal", "different", "unread", "no reference"]


def math(references: list[str], answer: str) -> Figures:
    """The boxed or final expression is mathematically equal to the reference."""
    work = partial(_compare, [*map(_marked_reference, references)], _marked_answer(answer))
    try:
        verdict = call_apart(work, _MAX_BYTES)
    except MemoryError:  # The child ran out of time or memory.
        verdict = "unread"
    if verdict == "no reference":
        raise UnscorableError("math-verify finds no mathematics in the reference")
    return {"accuracy": verdict == "equal", "unread": verdict == "unread"}


def _marked_reference(reference: str) -> str:
    """math-verify reads only LaTeX that is marked as such."""
    if any(box in reference for box in _BOXES):
        return reference
    final = reference.rpartition("####")[2].strip()
    return final if _MATH_MODE.search(final) else _boxed(final)


def _marked_answer(answer: str) -> str:
    """A reply that is a formula and nothing else is taken whole."""
    is_marked = any(box in answer for box in _BOXES) or _MATH_MODE.search(answer)
    if is_marked or len(answer) > _LONGEST_BARE_ANSWER or len(answer.strip().splitlines()) != 1:
        return answer
    return answer if _WORD.search(_COMMAND.sub("", answer)) else _boxed(answer.strip(" \n."))


def _boxed(latex: str) -> str:
    return f"$\\boxed{{{latex}}}$"


def _compare(references: list[str], answer: str) -> _Verdict:
    library = _math_verify()
    with cpu_limit(MAX_SECONDS):
        expected = [library.parse(each, parsing_timeout=None) for each in references]
        if not any(expected):
            return "no reference"
        given = library.parse(answer, parsing_timeout=None)
        if not given:
            return "unread"
        is_equal = any(library.verify(each, given, timeout_seconds=None) for each in expected)
    return "equal" if is_equal else "different"


@cache
def _math_verify() -> Any:
    """Its first parse builds the grammar, which must not count against an answer's time."""
    import math_verify

    math_verify.parse(_boxed(r"\frac{x+1}{2}"), parsing_timeout=None)
    return math_verify

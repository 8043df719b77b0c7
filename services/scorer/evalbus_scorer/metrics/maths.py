"""`math`: whether two pieces of LaTeX are the same mathematics, by math-verify.

An answer can keep sympy busy for ever, so each is checked in a child process with a time limit.
"""

from collections import deque
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Fault, UnscorableError, scored
from evalbus_scorer.metrics.cells import accepted_texts, shown
from evalbus_scorer.metrics.text import lazy_pattern
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Score
from evalbus_shared.domain.scores import cut
from evalbus_shared.platform.process.cpu import ChildLostError, call_apart, cpu_limit

MAX_SECONDS = 5

_MAX_BYTES = 2**30
_LONGEST_FORMULA, _LONGEST_JOINT, _MOST_BOXES = 2000, 60, 20
_BOX = lazy_pattern(r"\\(?:boxed|fbox) ?\{")
_BRACE = lazy_pattern(r"\\.|[{}]")
_MARKUP = lazy_pattern(r"\\(?:q?quad|text|.)|[\s${}*]")
_JOINT = lazy_pattern(r"(?:[,，、]|,?(?:and|or)|[和或])(?:\w(?:_\w)?=)?")  # such as `and y =`
_CUE = lazy_pattern(r"(?i:answer(?: is:?|\**:))|答案(?:[是为][:：]?|[:：])")
_SCIENTIFIC = lazy_pattern(r"-?\d(?:\.\d+)?e[-+]\d{2,3}")
_MATH_MODE = lazy_pattern(r"(?<!\\)\$|\\\(|\\\[")
_DELIMITER = lazy_pattern(r"(?<!\\)\$|\\[()\[\]]")
_COMMAND = lazy_pattern(r"\\(?:begin|end|text\w*|mbox|mathrm)\{[^{}]*\}|\\[A-Za-z]+")
_WORD = lazy_pattern(r"[A-Za-z]{3}|[\u3400-\u9fff]")


class _Comparison(NamedTuple):
    """What math-verify read in the references and in the answer, as LaTeX."""

    expected: list[str]
    given: str | None = None
    is_equal: bool = False


def math(references: list[str], answer: str) -> Score:
    """The boxed or final expression is mathematically equal to the reference."""
    work = partial(_compare, references, _marked_answer(answer))
    unread = {"accuracy": 0, "unread": 1}
    try:
        expected, given, is_equal = call_apart(work, _MAX_BYTES)
    except ChildLostError:
        raise UnscorableError(say("metric.checker_killed")) from None
    except MemoryError:  # The answer used up the time or the memory.
        return scored(unread, Fault("unread", say("reason.too_hard", seconds=MAX_SECONDS)))
    if not expected:
        raise UnscorableError(say("metric.no_mathematics"))
    if given is None:
        return scored(unread, Fault("unread", say("reason.no_mathematics", expected=expected)))
    if is_equal:
        return scored({"accuracy": 1, "unread": 0}, read=given)
    reason = say("reason.gave", given=given, expected=expected)
    return scored({"accuracy": 0, "unread": 0}, Fault("wrong value", reason), given)


def marked_references(reference: JsonValue) -> list[str]:
    """math-verify reads only LaTeX that is marked as such."""
    return list(map(_marked_reference, accepted_texts(reference)))


def _marked_reference(reference: str) -> str:
    if boxed := _last_boxes(reference):
        return boxed
    final = reference.rpartition("####")[2].strip()
    if _SCIENTIFIC.fullmatch(final):  # as a small number in JSON becomes
        final = f"{Decimal(final):f}"
    marks, bare = _MATH_MODE.findall(final), _DELIMITER.sub("", final).strip()
    is_closed = bare and _up_to_its_closing_brace(bare + "}") == bare
    if not is_closed or marks.count("$") % 2:
        raise UnscorableError(say("metric.not_latex", reference=shown(final)))
    return final if marks else _boxed(final)


def _marked_answer(answer: str) -> str:
    """A formula that is all of the reply, or all that follows its last cue, is taken whole."""
    if boxed := _last_boxes(answer):
        return boxed
    *before, stated = _CUE.split(answer)
    stated = stated.strip(" \n*")
    formula = (stated.partition("\n")[0] if before else stated).strip(" \r*.。")
    is_bare = not ("\n" in formula or _MATH_MODE.search(formula) or "\\boxed" in formula)
    if (
        is_bare
        and 0 < len(formula) <= _LONGEST_FORMULA
        and not _WORD.search(_COMMAND.sub("", formula))
    ):
        return _boxed(formula)
    return answer


def _last_boxes(text: str) -> str | None:
    """The last box that is not empty, with those that are listed just before it."""
    contents: list[str] = []
    next_start = None
    for box in reversed(deque(_BOX.finditer(text), _MOST_BOXES)):
        content = _up_to_its_closing_brace(text[box.end() : box.end() + _LONGEST_FORMULA])
        end = box.end() + len(content) + 1
        if not content.strip() or (next_start is not None and end > next_start):
            continue
        if next_start is not None and not _is_a_joint(text[end:next_start]):
            break
        contents.insert(0, content)
        next_start = box.start()
    return _boxed(", ".join(dict.fromkeys(contents))) if contents else None


def _up_to_its_closing_brace(latex: str) -> str:
    """Nothing, if it is never closed."""
    depth = 1
    for brace in _BRACE.finditer(latex):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return latex[: brace.start()]
    return ""


def _is_a_joint(between: str) -> bool:
    return len(between) <= _LONGEST_JOINT and bool(_JOINT.fullmatch(_MARKUP.sub("", between)))


def _boxed(latex: str) -> str:
    return f"$\\boxed{{{latex}}}$"


def _compare(references: list[str], answer: str) -> _Comparison:
    library = _math_verify()
    with cpu_limit(MAX_SECONDS):
        expected = [library.parse(each, parsing_timeout=None) for each in references]
        accepted = [_as_latex(each) for each in expected if each]
        given = library.parse(answer, parsing_timeout=None) if accepted else None
        if not given:
            return _Comparison(accepted)
        is_equal = any(library.verify(each, given, timeout_seconds=None) for each in expected)
        return _Comparison(accepted, _as_latex(given), is_equal)


def _as_latex(parsed: list[object]) -> str:
    """math-verify gives the expression, and then the text that it was made from."""
    return cut(str(parsed[-1]))


@cache
def _math_verify() -> Any:
    """Its first parse builds the grammar, which must not count against an answer's time."""
    import math_verify

    math_verify.parse(_boxed(r"\frac{x+1}{2}"), parsing_timeout=None)
    return math_verify

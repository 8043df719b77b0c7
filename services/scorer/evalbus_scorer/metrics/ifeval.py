"""`ifeval`: how many of a prompt's verifiable instructions the reply follows."""

from collections.abc import Callable
from functools import cache, partial
from statistics import fmean

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Figures, Row, UnscorableError, options_of
from evalbus_scorer.metrics.cells import cell_named, shown, structured
from evalbus_scorer.metrics.instructions import CHECKERS
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.specs.base import parse, suggest

Instruction = Callable[[str], bool]

_arguments_of = cache(options_of)


def ifeval(row: Row, answer: str) -> Figures:
    """The reply follows the row's instructions, as IFEval checks them."""
    strict, loose = verdicts(row, answer)
    return {
        "prompt_strict": all(strict),
        "prompt_loose": all(loose),
        "instruction_strict": fmean(strict),
        "instruction_loose": fmean(loose),
        "instructions": len(strict),
    }


def verdicts(row: Row, answer: str) -> tuple[list[bool], list[bool]]:
    """For each instruction: strictly, and then loosely."""
    instructions, readings = instructions_in(row), _loose_readings(answer)
    strict = [bool(answer.strip()) and follows(answer) for follows in instructions]
    pairs = zip(strict, instructions, strict=True)
    return strict, [is_strict or any(map(follows, readings)) for is_strict, follows in pairs]


def instructions_in(row: Row, options: Row | None = None) -> list[Instruction]:
    kinds = structured(cell_named(row, "instruction_id_list"))
    arguments = structured(cell_named(row, "kwargs"))
    if not (isinstance(kinds, list) and kinds):
        raise UnscorableError(say("metric.no_instructions"))
    if not isinstance(arguments, list) or len(arguments) != len(kinds):
        raise UnscorableError(say("metric.no_kwargs"))
    return list(map(_instruction, kinds, arguments))


def _instruction(kind: JsonValue, arguments: JsonValue) -> Instruction:
    if not isinstance(kind, str) or kind not in CHECKERS:
        hint = suggest(str(kind), CHECKERS)
        raise UnscorableError(say("metric.unknown_instruction", name=shown(kind), hint=hint))
    if isinstance(arguments, dict):  # Parquet gives every instruction the keys of them all.
        arguments = {name: value for name, value in arguments.items() if value is not None}
    try:
        parsed = parse(_arguments_of(CHECKERS[kind]), arguments or {}, "kwargs")
    except InvalidInputError as error:
        raise UnscorableError(say("metric.for_instruction", name=kind, cause=error)) from None
    return partial(CHECKERS[kind], **dict(parsed))


def _loose_readings(answer: str) -> list[str]:
    """Without an opening line, a closing line or both, and each of those without asterisks."""
    lines = answer.split("\n")
    cut = ["\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1])]
    readings = [*cut, *(text.replace("*", "") for text in (answer, *cut))]
    return [text for text in dict.fromkeys(readings) if text.strip()]

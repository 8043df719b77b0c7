"""A run's refusals in the words of a monitor, which has no task and no model."""

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import CodedText, code_of, say

_NO_ROWS = ("filter.no_rows_left", "filter.nothing_at", "filter.all_dropped", "plan.no_files")


def says_no_rows(problem: str) -> bool:
    return code_of(without_task(problem)) in _NO_ROWS


def without_task(problem: str) -> str:
    if isinstance(problem, CodedText) and problem.code == "row.in_task":
        return str(problem.values["cause"])
    return problem


def part_of(problem: object, code: str) -> CodedText | None:
    """The message with that code, however deep among its causes."""
    if not isinstance(problem, CodedText):
        return None
    if problem.code == code:
        return problem
    return next(filter(None, (part_of(each, code) for each in problem.values.values())), None)


def refusal_of(problem: str, place: str | None = None) -> InvalidInputError:
    """At the monitor's key that can mend it. `place` is the one that a dry run blamed."""
    if found := part_of(problem, "offline.no_own_answers"):
        return InvalidInputError(say("monitor.no_answers", **found.values), found.values["key"])
    if found := part_of(problem, "offline.same_column"):
        return InvalidInputError(say("monitor.no_reference", **found.values), "fields.reference")
    for code in ("row.column_never_found", "row.missing", "row.missing_at"):
        if found := part_of(problem, code):
            return InvalidInputError(without_task(problem), found.values["key"])
    if part_of(problem, "row.for_model"):  # No request is made, so it is about a recorded one.
        return InvalidInputError(without_task(problem), "transcript")
    return InvalidInputError(without_task(problem), place or "dataset")

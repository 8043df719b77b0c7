"""A join by position is only as good as the order, so what both sides say of a row must agree."""

import re
from collections.abc import Iterable

from pydantic import JsonValue

from evalbus_scorer.prepare.answer_table import OfflineAnswer
from evalbus_scorer.prepare.fields import as_input, input_text, label_at
from evalbus_scorer.readers.rows import Cells
from evalbus_shared.errors import InvalidInputError

_ID = re.compile(r"(?i:(.+[_ -])?(id|idx|uid|uuid)|qid|index)|.+[a-z]I[dD]|编号|序号|题号")
# These differ between two logs of the same rows.
_ID_OF_A_CALL = re.compile(r"(?i)model|run|session|request|response|completion|trace|batch")
_REMEDY = "put both in one order, or name a column of ids that both have in `fields.id`"


def id_columns(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if _ID.fullmatch(name) and not _ID_OF_A_CALL.match(name)]


def comparable(question: JsonValue) -> str:
    """An input without what saving it in another format may change."""
    return "".join(input_text(as_input(question)).split())


def check_alignment(answer: OfflineAnswer, row: Cells, questions: list[JsonValue]) -> str | None:
    """Refuses an answer to another row, and gives a note on one that may be.

    `questions` are the row's input, before and after its adapter.
    """
    for column, theirs in answer.ids.items():
        if (ours := label_at(row, column)) not in (None, theirs):
            raise _misaligned(answer, column, f"'{theirs[:50]}', not '{str(ours)[:50]}'")
    asked = list(filter(None, map(comparable, questions))) if answer.input else []
    # A log may have the question inside its prompt.
    if not asked or any(question in answer.input for question in asked):
        return None
    if answer.input_column is None:
        raise _misaligned(answer, "input", "another one")
    return (
        f"The answers are joined by position, but their '{answer.input_column}' is not the row's "
        f"input. If their order differs, {_REMEDY}."
    )


def on_unchecked_ids(file: str, columns: list[str]) -> str:
    return (
        f"{file} is joined by position, and its '{columns[0]}' is held against nothing, since the "
        f"task has no such column. If its order may differ, {_REMEDY}."
    )


def ids_in(cells: Cells, columns: dict[str, str]) -> dict[str, str]:
    """`columns` gives the task's name for each of the answer's id columns."""
    labels = {ours: label_at(cells, theirs) for theirs, ours in columns.items()}
    return {column: label for column, label in labels.items() if label is not None}


def _misaligned(answer: OfflineAnswer, column: str, difference: str) -> InvalidInputError:
    return InvalidInputError(
        f"by position its answer is at {answer.place}, but the {column} there is {difference}; "
        f"{_REMEDY}"
    )

"""A join by position is only as good as the order, so what both sides say of a row must agree."""

import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from pydantic import JsonValue

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.answer_table import OfflineAnswer
from evalbus_scorer.prepare.drawing import seeded_hash
from evalbus_scorer.prepare.fields import as_input, input_text, label_at
from evalbus_scorer.prepare.pages import Page
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say

_ID = re.compile(r"(?i:(.+[_ -])?(id|idx|uid|uuid)|qid|index)|.+[a-z]I[dD]|编号|序号|题号")
_ROW_NUMBER = re.compile(r"[0-9]{1,12}")
# These differ between two logs of the same rows.
_ID_OF_A_CALL = re.compile(r"(?i)model|run|session|request|response|completion|trace|batch")


@dataclass
class Labels:
    """A summary of a column of ids. Its `digest` is the same in whatever order they come."""

    column: str
    digest: int = 0
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    rows: int = 0

    def add(self, page: Page) -> None:
        for _, row in page.rows():
            label = label_at(row.cells, self.column) or ""
            self.digest += seeded_hash(label)
            self.rows += 1
            if _ROW_NUMBER.fullmatch(label):
                self.numbers.append(int(label))

    @property
    def count_the_rows(self) -> bool:
        """From 0 or from 1, in any order."""
        return len(set(self.numbers)) == self.rows and max(self.numbers, default=0) <= self.rows

    @property
    def are_shuffled_numbers(self) -> bool:
        return self.count_the_rows and any(a > b for a, b in pairwise(self.numbers))


def id_columns(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if _ID.fullmatch(name) and not _ID_OF_A_CALL.match(name)]


def comparable(question: JsonValue) -> str:
    """An input without what saving it in another format may change."""
    return "".join(input_text(as_input(question)).split())


def check_alignment(answer: OfflineAnswer, row: Cells, questions: list[JsonValue]) -> None:
    """Refuses an answer to another row.

    `questions` are the row's input, before and after its adapter.
    """
    for column, theirs in answer.ids.items():
        if (ours := label_at(row, column)) not in (None, theirs):
            raise InvalidInputError(
                say(
                    "offline.other_id",
                    place=answer.place,
                    column=column,
                    theirs=theirs[:50],
                    ours=str(ours)[:50],
                )
            )
    asked = list(filter(None, map(comparable, questions))) if answer.input else []
    # A log may have the question inside its prompt.
    if not asked or any(question in answer.input for question in asked):
        return
    if answer.input_column is None:
        raise InvalidInputError(say("offline.other_input", place=answer.place))
    if not any(label_at(row, column) for column in answer.ids):
        raise InvalidInputError(
            say("offline.input_differs", place=answer.place, column=answer.input_column)
        )


def ids_in(cells: Cells, columns: dict[str, str]) -> dict[str, str]:
    """`columns` gives the task's name for each of the answer's id columns."""
    labels = {ours: label_at(cells, theirs) for theirs, ours in columns.items()}
    return {column: label for column, label in labels.items() if label is not None}

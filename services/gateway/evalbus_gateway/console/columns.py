"""The columns of the datasets that a form has chosen, each with a value to know it by."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from evalbus_gateway.api import datasets
from evalbus_gateway.call import Call
from evalbus_gateway.console.forms import Form, as_text
from evalbus_shared.domain.catalogue import Dataset
from evalbus_shared.domain.errors import EvalbusError
from evalbus_shared.domain.specs.base import parse

_ROWS_READ = 5


@dataclass
class Columns:
    """`of_tasks` are the datasets of the form's tasks. A new task starts with the first offered."""

    of_tasks: list[str] = field(default_factory=list)
    examples: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    async def of(
        cls, call: Call, form: Form, offered: Sequence[Dataset], tasks: Sequence[str] = ()
    ) -> "Columns":
        """`tasks` are the datasets of a benchmark that stands in for the form's own."""
        first = offered[0].name if offered else ""
        own = [form.text(f"{row}.dataset", first) for row in form.rows("tasks", least=1)]
        answers = [form.text(f"{row}.answers.dataset") for row in form.rows("models")]
        columns = cls(list(tasks) or own)
        for reference in filter(None, dict.fromkeys([*columns.of_tasks, *answers])):
            with suppress(EvalbusError):  # It is gone, or a blind review hides it.
                columns.examples[reference] = await _examples(call, reference)
        return columns

    def within(self, references: list[str]) -> dict[str, str]:
        """By column: the first value that it has."""
        found: dict[str, str] = {}
        for reference in references:
            found = self.examples.get(reference, {}) | found
        return found


async def _examples(call: Call, reference: str) -> dict[str, str]:
    name, _, version = reference.partition("@")
    query = parse(datasets.RowsQuery, {"version": version or None, "limit": _ROWS_READ})
    examples: dict[str, str] = {}
    for row in (await datasets.list_rows(call, name, query)).items:
        for column, cell in row.cells.items():
            examples[column] = examples.get(column) or ("" if cell is None else as_text(cell))
    return examples

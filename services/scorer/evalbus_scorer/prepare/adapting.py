"""A task's rows after its `adapt_row`, if it has one."""

from collections.abc import Iterator
from typing import NamedTuple

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.fields import choose_places
from evalbus_scorer.prepare.pages import Page
from evalbus_shared.domain.datasets import MAX_DEPTH, Row, is_deeper
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Failure
from evalbus_shared.domain.plan import PlannedTask
from evalbus_shared.platform.security import sandbox

_ROWS_AT_ONCE = 64  # Each result may be 4 MiB.


class AdaptedRow(NamedTuple):
    number: int
    row: Row
    cells: Cells | Failure


def adapted_rows(task: PlannedTask, page: Page) -> Iterator[AdaptedRow]:
    rows = page.rows()
    if task.adapter is None:
        yield from (AdaptedRow(number, row, row.cells) for number, row in rows)
        return
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        calls = [[row.cells] for _, row in some]
        results = sandbox.call_each(task.adapter.source, "adapt_row", calls)
        for (number, row), result in zip(some, results, strict=True):
            yield AdaptedRow(number, row, _as_cells(result))


def has_ids(task: PlannedTask, first_page: Page) -> bool:
    """An adapter may add ids or drop them, which only running it can tell."""
    if task.adapter is None:
        return all("id" in choose_places(task.fields, file.columns, []) for file in task.files)
    adapted = (row.cells for row in adapted_rows(task, first_page) if isinstance(row.cells, dict))
    return "id" in choose_places(task.fields, next(adapted, {}), [])


def _as_cells(result: sandbox.Returned) -> Cells | Failure:
    if isinstance(result, Failure):
        return result
    if not isinstance(result, dict):
        return Failure(
            cause=say("cause.function_failed", function="adapt_row"),
            detail=say("row.adapt_row_result"),
        )
    if is_deeper(result, MAX_DEPTH):
        return Failure(
            cause=say("cause.function_failed", function="adapt_row"),
            detail=say("syntax.result_too_deep"),
        )
    return result

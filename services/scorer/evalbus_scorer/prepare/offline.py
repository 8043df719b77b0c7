"""Loads offline answers that are not in the task's own rows: from files, or from an earlier run."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalbus_scorer.columns import USUAL_ANSWER_COLUMN
from evalbus_scorer.prepare.answer_table import AnswerTable, OfflineAnswer
from evalbus_scorer.prepare.fields import cell_at, label_at
from evalbus_scorer.prepare.pages import Page, pages_of
from evalbus_shared.contracts.datasets import DatasetFile
from evalbus_shared.contracts.plan import AnswersInRun, PlannedModel, PlannedTask
from evalbus_shared.contracts.report import SampleFilter
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.jsonpaths import find_column, is_path
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results import Results
from evalbus_shared.specs.base import suggest

_ANSWERS_AT_ONCE = 500


def reads_own_rows(model: PlannedModel, task: PlannedTask) -> bool:
    """Naming the task's own files as the answers is the same as naming none."""
    if model.endpoint is not None:
        return False
    source = model.offline.get(task.name)
    if source is None or not (source.files or source.run):
        return True
    return [file.sha256 for file in source.files] == [file.sha256 for file in task.files]


@dataclass(frozen=True)
class AnswerLoader:
    """Loads for one model and task. `has_ids` says whether the task's rows have ids."""

    blobs: Blobs
    model: PlannedModel
    task: PlannedTask
    limit: int | None
    has_ids: bool
    path: Path

    async def load(self) -> AnswerTable:
        source = self.model.offline[self.task.name]
        return await (self._from_run(source.run) if source.run else self._from_files(source.files))

    async def _from_files(self, files: list[DatasetFile]) -> AnswerTable:
        for file in files:
            self._require_answer_column(file)
        table = AnswerTable(self.path, by_id=self.has_ids and all(map(self._id_place, files)))
        if not table.by_id:
            names = ", ".join(file.name for file in files)
            self._require_equal_counts(names, sum(file.rows for file in files))
        async for page in pages_of(self.blobs, files, None if table.by_id else self.limit):
            await asyncio.to_thread(table.add, self._answers_in(page, table.by_id))
        return table

    def _answers_in(self, page: Page, by_id: bool) -> Iterator[OfflineAnswer]:
        id_place = self._id_place(page.file)
        for position, row in enumerate(page.rows(), start=page.start):
            place = f"{page.file.name}, line {row.line}"
            key = label_at(row.cells, id_place) if by_id else str(position)
            if key is None:
                raise InvalidInputError(f"{place}: the answer has no id to join it on; give it one")
            yield OfflineAnswer(key, cell_at(row.cells, self._answer_place), place)

    async def _from_run(self, earlier: AnswersInRun) -> AnswerTable:
        results = await Results.open(self.blobs, earlier.report)
        tasks = {task.name: task for task in (await results.report()).tasks}
        place = f"run {earlier.run}"
        if self.task.name not in tasks:
            hint = suggest(self.task.name, tasks)
            raise InvalidInputError(f"{place} has no task '{self.task.name}'; {hint}")
        task = tasks[self.task.name]
        same_rows = task.dataset == self.task.dataset and task.samples == self._row_count
        by_id = self.has_ids and "id" in task.columns and not same_rows
        if not by_id:
            self._require_equal_counts(place, task.samples)
        table, answers = AnswerTable(self.path, by_id), []
        async for line in results.all_lines(SampleFilter(model=earlier.model, task=task.name)):
            if line.repeat == 0 and line.answer is not None:
                key = line.id if by_id else str(line.position)
                answers.append(OfflineAnswer(key, line.answer, place))
            if len(answers) == _ANSWERS_AT_ONCE:
                await asyncio.to_thread(table.add, answers)
                answers = []
        await asyncio.to_thread(table.add, answers)
        return table

    @property
    def _answer_place(self) -> str:
        return self.model.field or USUAL_ANSWER_COLUMN

    @property
    def _row_count(self) -> int:
        return sum(file.rows for file in self.task.files)

    def _id_place(self, file: DatasetFile) -> str | None:
        columns, named = dict.fromkeys(file.columns), self.task.fields.id or "id"
        return find_column(columns, named) or find_column(columns, "id")

    def _require_answer_column(self, file: DatasetFile) -> None:
        place = self._answer_place
        if not is_path(place) and find_column(dict.fromkeys(file.columns), place) is None:
            raise InvalidInputError(
                f"{file.name} has no column '{place}' for the answers of {self.model.name}; "
                f"name theirs in the model's `field`: {suggest(place, file.columns)}"
            )

    def _require_equal_counts(self, source: str, answers: int) -> None:
        rows = self._row_count
        if answers not in (rows, min(rows, self.limit or rows)):
            raise InvalidInputError(
                f"{source} has {answers:,} answers for the {rows:,} rows of task "
                f"'{self.task.name}'; give both sides an `id` column, or equal counts"
            )

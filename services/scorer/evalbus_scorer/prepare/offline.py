"""Loads offline answers that are not in the task's own rows: from files, or from an earlier run."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pydantic import JsonValue, ValidationError

from evalbus_scorer.datasets.columns import LOGGED_COLUMNS
from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.alignment import (
    Labels,
    comparable,
    id_columns,
    ids_in,
)
from evalbus_scorer.prepare.answer_table import AnswerTable, Entry, JoinKey, OfflineAnswer
from evalbus_scorer.prepare.fields import cell_at, choose_places, is_at, label_at, present_among
from evalbus_scorer.prepare.pages import Page, pages_of
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Captured, FunctionResult
from evalbus_shared.domain.plan import (
    USUAL_ANSWER_COLUMN,
    AnswersInRun,
    Plan,
    PlannedModel,
    PlannedTask,
)
from evalbus_shared.domain.report import Report, TaskReport
from evalbus_shared.domain.sample_lines import SampleFilter, SampleLine
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.tasks import Fields
from evalbus_shared.domain.text.jsonpaths import capture, find_column, is_path
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.views.reader import Results

_ANSWERS_AT_ONCE = 500
_STAND_IN: JsonValue = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}]
_BATCH_ANSWER = "$.response.body.choices[0].message.content"


@dataclass(frozen=True)
class AnswerLoader:
    """Loads for one model and task. `has_ids` says whether the task's rows have ids."""

    blobs: Blobs
    plan: Plan
    model: PlannedModel
    task: PlannedTask
    has_ids: bool
    path: Path
    notes: list[str]

    async def load(self) -> AnswerTable:
        source = self.model.offline[self.task.name]
        if self.model.function:
            return await self._from_function(source.files)
        return await (self._from_run(source.run) if source.run else self._from_files(source.files))

    async def _from_function(self, files: list[DatasetFile]) -> AnswerTable:
        table = AnswerTable(self.path, "position", self.plan.repeats, self.plan.repeats > 1)
        if not files:
            table.stand_in = OfflineAnswer(_STAND_IN if self.model.has_transcripts else "", "", {})
        async for page in pages_of(self.blobs, files, limit=None):
            await asyncio.to_thread(table.add, self._results_in(page))
        return table

    def _results_in(self, page: Page) -> Iterator[Entry]:
        for _, row in page.rows():
            place = page.file.place_of(row)
            try:
                result = FunctionResult.model_validate(row.cells)
            except ValidationError:
                raise InvalidInputError(say("experiment.not_a_result", place=place)) from None
            answer = OfflineAnswer(result.value, place, {})
            if result.raised:
                answer = answer._replace(raised=(result.raised.cause, result.raised.detail))
            elif isinstance(cells := result.value, dict):
                value = cell_at(cells, self.model.field) if self.model.field else cells
                answer = answer._replace(value=value, captured=self._captured(cells))
            yield Entry(str(result.row), answer)

    async def _from_files(self, files: list[DatasetFile]) -> AnswerTable:
        for file in files:
            self._require_answer_column(file)
            self.notes.extend(file.notes)
        table = AnswerTable(self.path, self._join_key(files), self.plan.repeats)
        table.places = list(dict.fromkeys(map(self._answer_place, files)))
        if all(map(self._may_be_the_dataset, files)):
            table.shared_places = table.places
        by_position, shared_ids = table.joined_on == "position", {}
        if by_position:
            names = ", ".join(file.name for file in files)
            self._require_equal_counts(names, sum(file.rows for file in files))
            shared_ids = await self._ids_of_other_names(files)
        async for page in pages_of(self.blobs, files, self.plan.limit if by_position else None):
            entries = (
                self._by_position(page, shared_ids)
                if by_position
                else self._by_id(page, table.joined_on)
            )
            await asyncio.to_thread(table.add, entries)
        return table

    def _may_be_the_dataset(self, file: DatasetFile) -> bool:
        """Whether it has the rows themselves, or a column that looks more like the answers."""
        if self.model.field and self.task.fields.reference and not self.plan.published:
            return False  # Both places are the user's own choice.
        logged = present_among(dict.fromkeys(file.columns), LOGGED_COLUMNS)
        has_other_answers = self.model.field is None and len(logged) > 1
        return has_other_answers or set(self._task_columns) <= set(file.columns)

    def _join_key(self, files: list[DatasetFile]) -> JoinKey:
        """A batch's `id` is the provider's own, and its `custom_id` is the user's."""
        has_custom_ids = all(_column(file, "custom_id") for file in [*files, *self.task.files])
        if has_custom_ids and all(map(self._is_batch_output, files)):
            return "custom_id"
        if self.has_ids and all(map(self._id_place, files)):
            return "id"
        return "custom_id" if has_custom_ids else "position"

    def _by_id(self, page: Page, joined_on: JoinKey) -> Iterator[Entry]:
        file = page.file
        id_place = self._id_place(file) if joined_on == "id" else _column(file, "custom_id")
        answer_place = self._answer_place(file)
        for _, row in page.rows():
            place = file.place_of(row)
            if (key := label_at(row.cells, id_place)) is None:
                raise InvalidInputError(say("offline.answer_without_id", place=place))
            value, captured = cell_at(row.cells, answer_place), self._captured(row.cells)
            yield Entry(key, OfflineAnswer(value, place, {}, captured=captured))

    def _by_position(self, page: Page, renamed_ids: dict[str, str]) -> Iterator[Entry]:
        file, answer_place = page.file, self._answer_place(page.file)
        shared_ids = self._shared_ids(file) | renamed_ids
        input_place, other_name = self._input_in(file)
        for number, row in page.rows():
            answer = OfflineAnswer(
                value=cell_at(row.cells, answer_place),
                place=file.place_of(row),
                ids=ids_in(row.cells, shared_ids),
                input=comparable(cell_at(row.cells, input_place)),
                input_column=other_name,
                captured=self._captured(row.cells),
            )
            yield Entry(str(number), answer)

    def _captured(self, cells: Cells) -> Captured | None:
        return capture(self.model.capture, cells) if self.model.capture else None

    def _shared_ids(self, file: DatasetFile) -> dict[str, str]:
        """The task's name for each of the file's id columns that it has too."""
        own = self._task_columns
        return {name: ours for name in id_columns(file.columns) if (ours := find_column(own, name))}

    def _input_in(self, file: DatasetFile) -> tuple[str | None, str | None]:
        """Where the file has the rows' input, and that again if the task calls it otherwise."""
        # Both files may call their one text `text`, or the like.
        columns = dict.fromkeys(set(file.columns) - {_column(file, self._answer_place(file))})
        ours = choose_places(self.task.fields, self._task_columns, []).get("input")
        if ours is None or is_path(ours) or find_column(columns, ours):
            return ours, None
        theirs = choose_places(Fields(), columns, []).get("input")
        return theirs, theirs

    async def _ids_of_other_names(self, files: list[DatasetFile]) -> dict[str, str]:
        """Where nothing else checks the order: the task's name for the files' column of ids."""
        file, ids = files[0], id_columns(files[0].columns)
        if not ids or self._shared_ids(file) or await self._has_the_input(file):
            return {}
        answers = sum(each.rows for each in files)
        theirs = [await self._labels_in(files, column, answers) for column in ids]
        ours = [await self._labels_in(self.task.files, name, answers) for name in self._task_ids]
        for their, our in product(theirs, ours):
            if their.digest == our.digest:
                return {their.column: our.column}
        if shuffled := next((each.column for each in theirs if each.are_shuffled_numbers), None):
            raise InvalidInputError(
                say("offline.ids_out_of_order", file=file.name, column=shuffled)
            )
        if ours and not any(each.count_the_rows for each in theirs):
            raise InvalidInputError(
                say("offline.other_ids", file=file.name, theirs=ids[0], ours=ours[0].column)
            )
        self.notes.append(say("offline.ids_unchecked", file=file.name, column=ids[0]))
        return {}

    async def _has_the_input(self, file: DatasetFile) -> bool:
        """Only its rows tell whether it has something at the input's JSONPath."""
        place = self._input_in(file)[0]
        if place is None or not is_path(place):
            return place is not None
        page = await anext(pages_of(self.blobs, [file], limit=None))
        rows = await asyncio.to_thread(page.rows)
        return any(is_at(row.cells, place) for _, row in rows)

    async def _labels_in(self, files: list[DatasetFile], column: str, rows: int) -> Labels:
        labels = Labels(column)
        async for page in pages_of(self.blobs, files, limit=rows):
            await asyncio.to_thread(labels.add, page)
        return labels

    async def _from_run(self, earlier: AnswersInRun) -> AnswerTable:
        results = await Results.open(self.blobs, earlier.report)
        report = await results.report()
        tasks = {task.name: task for task in report.tasks}
        place = say("offline.the_run", run=earlier.run)
        if self.task.name not in tasks:
            hint = suggest(self.task.name, tasks)
            raise InvalidInputError(
                say("offline.no_task", source=place, task=self.task.name, hint=hint)
            )
        task = tasks[self.task.name]
        table = AnswerTable(self.path, self._join_key_with(task, place), self.plan.repeats)
        if task.dataset == self.task.dataset and not self.task.fields.reference:
            table.shared_places = list(filter(None, task.columns.get("answer", "").split(", ")))
        repeats = self._repeats_to_take(report, task, earlier)
        table.has_repeats, entries = repeats > 1, []
        async for line in results.all_lines(SampleFilter(model=earlier.model, task=task.name)):
            if line.repeat < repeats and line.answer is not None:
                entries.append(self._entry_of(line, task, table.joined_on, earlier.run))
            if len(entries) == _ANSWERS_AT_ONCE:
                await asyncio.to_thread(table.add, entries)
                entries = []
        await asyncio.to_thread(table.add, entries)
        return table

    def _join_key_with(self, earlier: TaskReport, place: str) -> JoinKey:
        same_data = earlier.dataset == self.task.dataset
        same_rows = same_data and earlier.samples == self.task.rows
        if self.has_ids and "id" in earlier.columns and not same_rows:
            return "id"
        if not earlier.sampled:
            self._require_equal_counts(place, earlier.samples)
        elif "id" in earlier.columns or not same_data:
            raise InvalidInputError(
                say("offline.sampled_without_ids", source=place, task=earlier.name)
            )
        return "position"

    def _repeats_to_take(self, report: Report, task: TaskReport, earlier: AnswersInRun) -> int:
        [result] = (each for each in report.results_of(task.name) if each.model == earlier.model)
        made = report.repeats if result.usage or earlier.model in task.repeated else 1
        if made > self.plan.repeats:
            self.notes.append(
                say(
                    "offline.fewer_repeats",
                    model=self.model.name,
                    used=self.plan.repeats,
                    made=made,
                    run=earlier.run,
                )
            )
        return min(made, self.plan.repeats)

    def _entry_of(self, line: SampleLine, task: TaskReport, joined_on: JoinKey, run: str) -> Entry:
        value: JsonValue = line.answer
        if self.model.has_transcripts:
            value = [message.model_dump() for message in line.transcript or []] or None
        place = say("file.sample", name=run, number=line.id[:50])
        answer = OfflineAnswer(value, place, {}, captured=line.captured)
        if joined_on == "id":
            return Entry(line.id, answer, line.repeat)
        if task.dataset != self.task.dataset:
            answer = answer._replace(input=comparable(line.input))
        # Without an id column, a sample's id is its row's number from 1.
        return Entry(str(int(line.id) - 1 if task.sampled else line.position), answer, line.repeat)

    @property
    def _task_columns(self) -> dict[str, None]:
        return dict.fromkeys(column for file in self.task.files for column in file.columns)

    @property
    def _task_ids(self) -> list[str]:
        named = self.task.fields.id
        return list(dict.fromkeys([*([named] if named else []), *id_columns(self._task_columns)]))

    def _answer_place(self, file: DatasetFile) -> str:
        usual = _BATCH_ANSWER if self._is_batch_output(file) else USUAL_ANSWER_COLUMN
        return self.model.field or usual

    def _id_place(self, file: DatasetFile) -> str | None:
        if self._is_batch_output(file):
            return "custom_id"
        return _column(file, self.task.fields.id or "id") or _column(file, "id")

    def _is_batch_output(self, file: DatasetFile) -> bool:
        """As OpenAI's batch API and vLLM's write it, with the answer deep inside `response`."""
        field = self.model.field
        is_inside = is_path(field) if field else not _column(file, USUAL_ANSWER_COLUMN)
        return is_inside and {"custom_id", "response"} <= set(file.columns)

    def _require_answer_column(self, file: DatasetFile) -> None:
        place = self._answer_place(file)
        if not is_path(place) and _column(file, place) is None:
            raise InvalidInputError(
                say(
                    "offline.no_answer_column",
                    file=file.name,
                    column=place,
                    model=self.model.name,
                    hint=suggest(place, file.columns),
                )
            )

    def _require_equal_counts(self, source: str, answers: int) -> None:
        rows = self.task.rows
        if answers not in (rows, min(rows, self.plan.limit or rows)):
            raise InvalidInputError(
                say(
                    "offline.counts_differ",
                    source=source,
                    answers=answers,
                    rows=rows,
                    task=self.task.name,
                )
            )


def _column(file: DatasetFile, name: str) -> str | None:
    return find_column(dict.fromkeys(file.columns), name)

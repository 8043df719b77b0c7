"""Loads offline answers from files that are not the task's own."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from pydantic import ValidationError

from evalbus_scorer.datasets.columns import LOGGED_COLUMNS
from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.alignment import (
    InputSearch,
    Labels,
    Pair,
    Questions,
    add_labels,
    choose_key,
    comparable,
    id_columns,
    ids_in,
    may_be_ids,
    ordinal_columns,
    paths_to_ids,
    places_of_texts,
)
from evalbus_scorer.prepare.answer_cells import AnswerCells
from evalbus_scorer.prepare.answer_table import (
    AnswerLoader,
    AnswerTable,
    Entry,
    OfflineAnswer,
)
from evalbus_scorer.prepare.fields import cell_at, choose_places, is_at, label_at, present_among
from evalbus_scorer.prepare.labels import Beside
from evalbus_scorer.prepare.pages import Page, pages_of
from evalbus_shared.calling.protocols.recorded import BATCH_KEYS
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Captured, FunctionResult
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.tasks import Fields
from evalbus_shared.domain.text.jsonpaths import capture, find_column, is_path, overlap

_PROBES, _SHORTEST_PROBE = 8, 4


class _Join(NamedTuple):
    """`theirs` has the names for the answers' column of ids, and is empty in a join by position.

    `ours` is the task's column, unless that is its `id`. `input` is where the answers were found
    to have the rows' input, if no name says so. `rows` has the number of the row at each position.
    """

    theirs: list[str]
    ours: str | None = None
    renamed_ids: dict[str, str] = {}
    input: str | None = None
    rows: Sequence[int] = ()


class FileAnswers(AnswerLoader):
    """Answers in files, joined to the rows by a key or by their order."""

    async def load(self) -> AnswerTable:
        source = self.model.offline[self.task.name]
        if self.model.function:
            return await self._from_function(source.files)
        return await self._from_files(source.files)

    async def _from_function(self, files: list[DatasetFile]) -> AnswerTable:
        table = AnswerTable(self.path, "position", self.plan.repeats, self.plan.repeats > 1)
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
        heads = {file.prefix: await self._head_of(file) for file in files}
        readers = {file.prefix: self._reader_of(file, heads[file.prefix]) for file in files}
        table = AnswerTable(self.path, "position", self.plan.repeats)
        table.places = list(dict.fromkeys(reader.place for reader in readers.values()))
        if all(map(self._may_be_the_dataset, files)):
            table.shared_places = table.places
        first = files[0].prefix
        task_rows = await self._head_of(self.task.files[0])
        readers[first].refuse_unlike(self.model, self.task, heads[first], task_rows)
        join = await self._join(files, readers[first], heads[first], task_rows)
        if join.theirs:
            table.joined_on, table.column = "column" if join.ours else "id", join.ours
        limit = None if join.theirs or self.task.may_leave_rows_out else self.plan.limit
        async for page in pages_of(self.blobs, files, limit):
            read = self._by_id if join.theirs else self._by_position
            await asyncio.to_thread(table.add, read(page, readers[page.file.prefix], join))
        return table

    async def _head_of(self, file: DatasetFile) -> list[Cells]:
        page = await anext(pages_of(self.blobs, [file], limit=None), None)
        return [row.cells for _, row in await asyncio.to_thread(page.head().rows)] if page else []

    def _reader_of(self, file: DatasetFile, head: list[Cells]) -> AnswerCells:
        reader = AnswerCells.of(self.model, self.task, head)
        if not (reader.is_batch or is_path(reader.place) or _column(file, reader.place)):
            raise InvalidInputError(
                say(
                    "offline.no_answer_column",
                    file=file.name,
                    column=reader.place,
                    model=self.model.name,
                    hint=suggest(reader.place, file.columns),
                )
            )
        self.notes.extend(file.notes)
        if reader.is_quoted:
            self.notes.append(say("offline.json_texts", file=file.name, column=reader.place))
        return reader

    def _may_be_the_dataset(self, file: DatasetFile) -> bool:
        """Whether it has the rows themselves, or a column that looks more like the answers."""
        if self.model.field and self.task.fields.reference and not self.plan.published:
            return False  # Both places are the user's own choice.
        logged = present_among(dict.fromkeys(file.columns), LOGGED_COLUMNS)
        has_other_answers = self.model.field is None and len(logged) > 1
        return has_other_answers or set(self._task_columns) <= set(file.columns)

    async def _join(
        self, files: list[DatasetFile], reader: AnswerCells, head: list[Cells], rows: list[Cells]
    ) -> _Join:
        """A batch's `id` is the provider's own, and its key is the user's."""
        keys = [key for key in BATCH_KEYS if reader.is_batch and _all_have(files, key)][:1]
        if keys and _all_have(self.task.files, keys[0]):
            return _Join(keys, keys[0])
        search = self._search_for_input(reader, head, rows)
        columns = keys or self._possible_ids(files[0], reader, head)
        id_names = [self.task.fields.id or "id", "id"]
        has_id = all(any(_column(file, name) for name in id_names) for file in files)
        if self.has_ids and has_id and not (keys or self._goes_by_task_id):
            return await self._join_on_id(files, id_names, columns, search)
        if _all_have([*files, *self.task.files], "custom_id"):
            return _Join(["custom_id"], "custom_id")
        theirs = await self._labels_in(files, columns)
        ours = await self._labels_in(self.task.files, self._task_ids if theirs else [])
        if pairs := await asyncio.to_thread(self._keys_among, theirs, ours):
            key = await self._choose(files, pairs, theirs, ours, search)
            return _Join([key.theirs.column], key.ours.column)
        if keys and self.has_ids and not any(map(theirs[0].are_off_by_one, ours)):
            return _Join(keys)
        if reader.is_batch and not (keys and theirs[0].rise and not self.has_ids):
            raise InvalidInputError(say("offline.batch_without_ids", file=files[0].name))
        names = ", ".join(file.name for file in files)
        numbers = await self._rows_answered_by(names, sum(file.rows for file in files))
        if self._has_the_input(files[0], reader, head):
            return _Join([], rows=numbers)
        if place := next(filter(search.can_check, await self._found(search, files)), None):
            return _Join([], input=place, rows=numbers)
        copied = await self._copied_columns(files, reader)
        checks = copied or self._ids_of_other_names(files[0], theirs, ours)
        return _Join([], renamed_ids=checks, rows=numbers)

    async def _join_on_id(
        self, files: list[DatasetFile], names: list[str], columns: list[str], search: InputSearch
    ) -> _Join:
        """The answers' `id` may only number their lines, so the rest of the file is heard too."""
        their_id = next(filter(None, (_column(files[0], name) for name in names)))
        our_id = choose_places(self.task.fields, self._task_columns, []).get("id")
        others = [name for name in columns if name != their_id]
        is_chosen = names[0] != "id" and _all_have(files, names[0])
        if is_chosen or not our_id or not _all_have(files, their_id):
            return _Join(names)
        if not (others or search.places):
            return _Join(names)
        theirs = await self._labels_in(files, [their_id, *others])
        ours = await self._labels_in(self.task.files, [*dict.fromkeys([our_id, *self._task_ids])])
        usual = Pair(theirs[0], ours[0])
        if self.task.adapter and not usual.theirs.distinct & usual.ours.distinct:
            return _Join(names)  # The adapter makes the ids.
        rivals = await asyncio.to_thread(self._keys_among, theirs[1:], ours)
        if usual.theirs.number_the_lines:  # Even ids that fit only in part put it in doubt.
            unshared = (each for each in theirs[1:] if each.column not in self._task_columns)
            named = (Pair(each, ours[0]) for each in unshared if _is_named_as_ids(each.column))
            in_part = (each for each in named if each.covers_most_rows and not each.fits)
            rivals += [each for each in in_part if not each.theirs.number_the_lines]
        elif usual.fits:
            rivals = [each for each in rivals if _is_named_as_ids(each.theirs.column)]
        key = await self._choose(files, [usual, *rivals], theirs, ours, search)
        return _Join(names) if key is usual else _Join([key.theirs.column], key.ours.column)

    def _keys_among(self, theirs: list[Labels], ours: list[Labels]) -> list[Pair]:
        """A column that the task has too stands for that one, and for no other."""
        names = {each.column for each in ours}
        pairs = [Pair(*each) for each in product(theirs, ours) if each[0].name_the_rows_of(each[1])]
        meant = [each for each in pairs if each.theirs.column == each.ours.column]
        others = [each for each in pairs if each.theirs.column != each.ours.column]
        meant += [each for each in others if each.theirs.column not in names or each.are_texts]
        return [each for each in meant if each.tells_rows_apart(self.plan.repeats)]

    async def _choose(
        self,
        files: list[DatasetFile],
        keys: list[Pair],
        theirs: list[Labels],
        ours: list[Labels],
        search: InputSearch,
    ) -> Pair:
        if len(keys) == 1 and not keys[0].theirs.number_the_lines:
            return keys[0]
        in_keys = {key.theirs.column for key in keys}
        witnesses = [
            Pair(their, our)
            for their, our in product(theirs, ours)
            if their.column == our.column and their.column not in in_keys
            if not their.number_the_lines
        ]
        if self._task_input and (found := await self._found(search, files)):
            probes = list(search.probes.values())
            inputs = Pair(*(Questions(at, probes=probes) for at in (found[0], self._task_input)))
            await self._fill([inputs.theirs], files)
            await self._fill([inputs.ours], self.task.files)
            witnesses.insert(0, inputs)
        return await asyncio.to_thread(choose_key, files[0].name, keys, witnesses)

    def _search_for_input(
        self, reader: AnswerCells, head: list[Cells], rows: list[Cells]
    ) -> InputSearch:
        inputs = (comparable(cell_at(cells, self._task_input)) for cells in rows[:_PROBES])
        probes = {
            row: text
            for row, text in enumerate(inputs)
            if len(text) >= _SHORTEST_PROBE and not text.isdecimal()
        }
        places = dict.fromkeys(at for cells in head[:_PROBES] for at in places_of_texts(cells))
        others = [at for at in places if at != "id" and not overlap(at, reader.place)]
        return InputSearch(probes, others if probes else [])

    async def _found(self, search: InputSearch, files: list[DatasetFile]) -> list[str]:
        async for page in pages_of(self.blobs, files if search.places else [], limit=None):
            await asyncio.to_thread(search.add, page)
            if search.found:
                break
        return search.found

    async def _copied_columns(
        self, files: list[DatasetFile], reader: AnswerCells
    ) -> dict[str, str]:
        """Where a prompt makes the input: the columns that the answers copy from the rows."""
        shared = (name for name in files[0].columns if name in self._task_columns)
        columns = [name for name in shared if not (self._task_input or overlap(name, reader.place))]
        theirs = await self._labels_in(files, columns)
        ours = await self._labels_in(self.task.files, columns)
        return {
            their.column: our.column
            for their, our in zip(theirs, ours, strict=True)
            if len(their.distinct) == len(their.hashes) and their.distinct <= our.distinct
            if not their.are_numbers
        }

    def _possible_ids(self, file: DatasetFile, reader: AnswerCells, head: list[Cells]) -> list[str]:
        """The columns that are called ids, and any other new one whose values could be ours."""
        named, known = id_columns(file.columns), {reader.place, *self._task_columns}
        columns = file.columns if self._task_ids else ordinal_columns(file.columns)
        others = (name for name in columns if name in self._task_ids or name not in known)
        others = (name for name in others if name not in named)
        inner = paths_to_ids(head[0]) if head else []
        possible = (name for name in (*others, *inner) if may_be_ids(name, head, self.plan.repeats))
        return [*named, *possible]

    def _by_id(self, page: Page, reader: AnswerCells, join: _Join) -> Iterator[Entry]:
        file = page.file
        id_place = next(filter(None, (_column(file, name) for name in join.theirs)), join.theirs[0])
        beside = self._beside_in(file, reader, id_place)
        for _, row in page.rows():
            place = file.place_of(row)
            if (key := label_at(row.cells, id_place)) is None:
                raise InvalidInputError(say("offline.answer_without_id", place=place))
            yield Entry(key, self._answer(reader, row.cells, place, {}, beside))

    def _by_position(self, page: Page, reader: AnswerCells, join: _Join) -> Iterator[Entry]:
        file = page.file
        shared_ids = self._shared_ids(file) | join.renamed_ids
        input_place, other_name = self._input_in(file, reader)
        if join.input:
            input_place = other_name = join.input
        beside = self._beside_in(file, reader, input_place)
        for number, row in page.rows():
            ids = ids_in(row.cells, shared_ids)
            answer = self._answer(reader, row.cells, file.place_of(row), ids, beside)
            if question := cell_at(row.cells, input_place):
                answer = answer._replace(input=comparable(question), input_column=other_name)
            yield Entry(str(join.rows[number]), answer)

    def _answer(
        self, reader: AnswerCells, cells: Cells, place: str, ids: dict[str, str], beside: Beside
    ) -> OfflineAnswer:
        value, decoded = reader.read(cells)
        written = decoded.encode().decode() if decoded else None
        captured, labels = self._captured(cells), beside.cells_of(cells)
        return OfflineAnswer(value, place, ids, captured=captured, decoded=written, beside=labels)

    def _beside_in(self, file: DatasetFile, reader: AnswerCells, key: str | None) -> Beside:
        others = {key, self._task_input, _column(file, reader.place), *id_columns(file.columns)}
        return Beside.of(self.task, (name for name in file.columns if name not in others))

    def _captured(self, cells: Cells) -> Captured | None:
        return capture(self.model.capture, cells) if self.model.capture else None

    def _shared_ids(self, file: DatasetFile) -> dict[str, str]:
        """The task's name for each of the file's id columns that it has too."""
        own = self._task_columns
        return {name: ours for name in id_columns(file.columns) if (ours := find_column(own, name))}

    def _input_in(self, file: DatasetFile, reader: AnswerCells) -> tuple[str | None, str | None]:
        """Where the file has the rows' input, and that again if the task calls it otherwise."""
        # Both files may call their one text `text`, or the like.
        columns = dict.fromkeys(set(file.columns) - {_column(file, reader.place)})
        ours = self._task_input
        if ours is None or is_path(ours) or find_column(columns, ours):
            return ours, None
        theirs = choose_places(Fields(), columns, []).get("input")
        return theirs, theirs

    def _ids_of_other_names(
        self, file: DatasetFile, theirs: list[Labels], ours: list[Labels]
    ) -> dict[str, str]:
        """Where nothing else checks the order: the task's name for the files' column of ids."""
        shared = self._shared_ids(file)
        if any(each.column in shared and len(each.distinct) == file.rows for each in theirs):
            return {}
        others = [each for each in theirs if each.column not in shared]
        theirs = [each for each in others if each.column in id_columns(file.columns)]
        for their, our in product([] if shared else theirs, ours):
            if their.distinct == set(our.hashes[: len(their.hashes)]):
                return {their.column: our.column}
        counting = [each for each in theirs if each.count_the_rows]
        if theirs and ours and not (counting or shared):
            names = {"theirs": theirs[0].column, "ours": ours[0].column}
            raise InvalidInputError(say("offline.other_ids", file=file.name, **names))
        for each in others:
            if each.are_shuffled and _is_named_as_ids(each.column):
                raise InvalidInputError(
                    say("offline.ids_out_of_order", file=file.name, column=each.column)
                )
        if theirs and not shared:
            self.notes.append(say("offline.ids_unchecked", file=file.name, column=theirs[0].column))
        return {}

    def _has_the_input(self, file: DatasetFile, reader: AnswerCells, head: list[Cells]) -> bool:
        """Only its rows tell whether it has something at the input's JSONPath."""
        place = self._input_in(file, reader)[0]
        if place is None or not is_path(place):
            return place is not None
        return any(is_at(cells, place) for cells in head)

    async def _labels_in(self, files: list[DatasetFile], columns: list[str]) -> list[Labels]:
        return await self._fill(list(map(Labels, columns)), files)

    async def _fill(self, labels: list[Labels], files: list[DatasetFile]) -> list[Labels]:
        async for page in pages_of(self.blobs, files if labels else [], limit=None):
            await asyncio.to_thread(add_labels, labels, page)
        return labels

    @property
    def _task_columns(self) -> dict[str, None]:
        return dict.fromkeys(column for file in self.task.files for column in file.columns)

    @property
    def _task_input(self) -> str | None:
        return choose_places(self.task.fields, self._task_columns, []).get("input")

    @property
    def _goes_by_task_id(self) -> bool:
        """An answer's `id` is then some other number, unless its values say otherwise."""
        ours = choose_places(self.task.fields, self._task_columns, []).get("id")
        return ours == "task_id" and not (self.task.fields.id or self.task.adapter)

    @property
    def _task_ids(self) -> list[str]:
        columns = self._task_columns
        names = [self.task.fields.id, *id_columns(columns), find_column(columns, "key")]
        return list(dict.fromkeys(filter(None, names)))


def _is_named_as_ids(place: str) -> bool:
    return bool(is_path(place) or id_columns([place]) or ordinal_columns([place]))


def _column(file: DatasetFile, name: str) -> str | None:
    return find_column(dict.fromkeys(file.columns), name)


def _all_have(files: list[DatasetFile], name: str) -> bool:
    return all(_column(file, name) for file in files)

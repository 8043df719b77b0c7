"""All the samples of one task, page by page. A run and a dry run both go through here."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from evalbus_scorer.prepare.answer_columns import as_a_log, refuse_mixed_filters
from evalbus_scorer.prepare.blame import Keys, blamed, reworded
from evalbus_scorer.prepare.choices import NamingTally, tally_namings
from evalbus_scorer.prepare.chunks import reordered
from evalbus_scorer.prepare.drawing import Draw, lots_of, notes_on_limit
from evalbus_scorer.prepare.earlier_answers import EarlierAnswers
from evalbus_scorer.prepare.examples import ExamplePool, Questions, candidates_in
from evalbus_scorer.prepare.findings import Findings
from evalbus_scorer.prepare.images import ImageFolders
from evalbus_scorer.prepare.labels import LABELS
from evalbus_scorer.prepare.offline import FileAnswers
from evalbus_scorer.prepare.pages import HEAD_ROWS, Page, has_ids, pages_of
from evalbus_scorer.prepare.repeated_rows import RepeatedRows
from evalbus_scorer.prepare.row_shape import own_row_models, reads_the_reference
from evalbus_scorer.prepare.sampling import Joins, prepare_page
from evalbus_scorer.prepare.selection import Selection
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.errors import InvalidInputError, TooLargeError
from evalbus_shared.domain.label_columns import label_places
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import USUAL_ANSWER_COLUMN, Plan, PlannedModel, PlannedTask
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.text.jsonpaths import is_path
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.background import in_order, retry_while_unavailable
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.store.images import image_key

ArgsT = TypeVarTuple("ArgsT")
ResultT = TypeVar("ResultT")

_HEAVY_ROWS = 50_000


@dataclass
class TaskSamples:
    """What it found, `made`, `rows`, `repeated` and `notes` are whole once `batches` has ended.

    With a `run_prefix`, it stores the samples' images under it.
    """

    blobs: Blobs
    plan: Plan
    task: PlannedTask
    run_prefix: str | None = None
    findings: Findings = field(default_factory=Findings)
    made: int = 0
    repeated: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rows: Selection = field(init=False)
    _joins: Joins = field(default_factory=Joins)

    def __post_init__(self) -> None:
        self.rows = self._selection()

    @property
    def expected(self) -> int:
        """How many samples there will be, but for clusters, repeats and rows that are left out."""
        return min(self.task.rows, self.plan.limit or self.plan.sample or self.task.rows)

    async def batches(self) -> AsyncIterator[list[bytes]]:
        """Samples as JSON, in dataset order. It can refuse the task up to its very end."""
        try:
            if not self.task.rows and self.task.has_filter:
                self._refuse_the_filters_mistakes()
            if not self.task.rows:
                raise InvalidInputError(say("row.no_rows", dataset=self.task.dataset))
            with scratch_folder() as scratch:
                await self._load_answers(scratch)
                await self._find_answer_columns()
                await self._read_choices()
                await self._load_examples()
                batches = self._row_by_row(scratch)
                if self._joins.merges_rows:
                    batches = self._merged(batches, scratch)
                async for batch in batches:
                    self.made += len(batch)
                    yield batch
                self._refuse_the_filters_mistakes()
                self._refuse_what_was_never_found()
                self._refuse_copied_references()
                await self._add_notes()
        except (InvalidInputError, TooLargeError) as error:
            raise reworded(error, say("row.in_task", task=self.task.name, cause=error)) from None

    async def compute(self, work: Callable[[*ArgsT], ResultT], *arguments: *ArgsT) -> ResultT:
        return await compute(partial(work, *arguments), heavy=self._is_heavy)

    @property
    def _is_heavy(self) -> bool:
        most = None if self.task.has_filter else self.plan.limit
        return min(self.task.rows, most or self.task.rows) > _HEAVY_ROWS

    def _selection(self) -> Selection:
        return Selection(self.blobs, self.task, self._is_heavy)

    async def _first_page(self, files: list[DatasetFile], is_adapted: bool) -> Page | None:
        """Where the adapter's rows are wanted, the first that has any."""
        kept = await self._selection().first_page_of(files, HEAD_ROWS) if is_adapted else None
        return kept or await anext(pages_of(self.blobs, files, limit=None), None)

    @property
    def _offline_models(self) -> list[PlannedModel]:
        return [model for model in self.plan.models if model.endpoint is None]

    async def _load_answers(self, scratch: Path) -> None:
        joined = [model for model in self._offline_models if not self.task.has_answers_of(model)]
        # With a model to call, each row stays a sample: merging would change what is asked.
        is_called = any(model.endpoint or model.function for model in self.plan.models)
        may_merge = self.plan.repeats > 1 and not is_called
        if not (joined or may_merge):
            return
        first_page = await self._first_page(self.task.files, bool(self.task.adapter))
        assert first_page, "the task has rows"
        ids = await self.compute(has_ids, self.task, first_page)
        tables = self._joins.tables
        for number, model in enumerate(joined):
            path = scratch / f"answers-{number}"
            loading = (self.blobs, self.plan, model, self.task, ids, path, self.notes)
            if earlier := model.offline[self.task.name].run:
                tables[model.name] = await EarlierAnswers(*loading).load(earlier)
            else:
                tables[model.name] = await FileAnswers(*loading).load()
        self.repeated = [model for model, table in tables.items() if table.has_repeats]
        may_hold_tries = bool(self.repeated) or joined != self.plan.models
        self._joins.merges_rows = may_merge and ids and may_hold_tries

    async def _find_answer_columns(self) -> None:
        is_adapted = bool(self.task.adapter and own_row_models(self.plan, self.task))
        for file in self.task.files:
            if page := await self._first_page([file], is_adapted):
                log = await self.compute(as_a_log, self.plan, self.task, page)
                self._joins.logs[file.prefix] = log
                self._joins.answer_columns |= log.answer_columns
                self.notes += [note for note in log.notes if note not in self.notes]

    async def _read_choices(self) -> None:
        if self.task.choices is not None:
            tally, reading = NamingTally(), (self.plan, self.task, self._joins.answer_columns)
            async for page in pages_of(self.blobs, self.task.files, limit=None):
                tally = await self.compute(tally_namings, *reading, tally, page)
                if tally.is_decided:
                    break
            self._joins.choices = choices = tally.choices(self.task.choices)
            self.notes += [choices.note] if choices.note else []

    async def _load_examples(self) -> None:
        joins = self._joins
        if self.task.examples:
            joins.examples = ExamplePool(self.task.examples, Questions.of(self.plan, self.task))
            task = self.task if self.task.examples.is_filtered else self.task.without_filter()
            reading = (self.plan, task, joins.answer_columns, joins.choices)
            async for page in pages_of(self.blobs, self.task.examples.files, limit=None):
                joins.examples.add(await self.compute(candidates_in, *reading, page))

    async def _row_by_row(self, scratch: Path) -> AsyncIterator[list[bytes]]:
        if self.plan.sample and self.plan.sample < self.task.rows:
            drawn = self._drawn_pages(self.plan.sample, self._joins.merges_rows, scratch)
            pages = self._selection().among(drawn)
        else:
            pages = self.rows.first(self.plan.limit)
        if self.task.fields.images:
            self._joins.images = await self._image_folders(scratch)
        reading = (self.plan, self.task, self._joins)
        jobs = (self.compute(prepare_page, *reading, page) async for page in pages)
        async with in_order(jobs, at_once=1 if self._joins.are_written_to else 3) as prepared:
            async for samples, findings in prepared:
                self.findings.merge(findings)
                refuse_mixed_filters(self.findings.filters)
                if self._joins.images:
                    await self._store_images(self._joins.images.taken)
                yield samples

    async def _image_folders(self, scratch: Path) -> ImageFolders:
        folders = ImageFolders([], scratch / "images")
        folders.taken.mkdir()
        for number, file in enumerate(self.task.image_archives):
            folders.archives.append(path := scratch / f"archive-{number}")
            await retry_while_unavailable(partial(self.blobs.download, file.original_key, path))
        return folders

    async def _store_images(self, folder: Path) -> None:
        for path in await asyncio.to_thread(lambda: list(folder.iterdir())):
            if self.run_prefix:
                await retry_while_unavailable(
                    partial(self.blobs.upload, image_key(self.run_prefix, path.name), path)
                )
            path.unlink()

    async def _drawn_pages(self, wanted: int, by_id: bool, scratch: Path) -> AsyncIterator[Page]:
        draw = Draw(scratch / "draw")
        async for page in self.rows.first(limit=None):
            lots = await self.compute(lots_of, self.task, self.plan.seed, by_id, page)
            await asyncio.to_thread(draw.add, lots)
        self._refuse_the_filters_mistakes()
        numbers, done = await asyncio.to_thread(draw.numbers, wanted), 0
        while done < len(numbers):
            page = await anext(pages_of(self.blobs, self.task.files, None, first=numbers[done]))
            end = bisect_left(numbers, page.start + page.count)
            yield replace(page, numbers=numbers[done:end])
            done = end

    async def _merged(
        self, batches: AsyncIterator[list[bytes]], scratch: Path
    ) -> AsyncIterator[list[bytes]]:
        by_id = [
            name for name, table in self._joins.tables.items() if table.joined_on != "position"
        ]
        by_row = [model.name for model in self.plan.models if model.name not in by_id]
        rows = RepeatedRows(scratch / "repeated-rows", by_row, self.plan.repeats)
        async for batch in reordered(batches, rows.ranks_of, rows.merge):
            yield batch
        if rows.has_repeats:
            self.repeated += by_row
            self.findings.twins.clear()
        if rows.short:
            code = "offline.short_ids_with_limit" if self.plan.limit else "offline.short_ids"
            self.notes.append(say(code, count=rows.short))

    async def _add_notes(self) -> None:
        plan, joins = self.plan, self._joins
        self.notes += self.findings.notes
        if self.rows.dropped:
            self.notes.append(say("filter.dropped", rows=self.rows.dropped))
        if plan.limit and self.rows.end < self.task.rows:
            self.notes += await notes_on_limit(self.rows, plan.limit, self.findings.categories)
        has_every_row = self.findings.rows == self.task.rows and not self.task.has_filter
        for model, table in joins.tables.items() if has_every_row else []:
            count, place = await asyncio.to_thread(table.left_over)
            if count:
                self.notes.append(say("offline.left_over", count=count, model=model, place=place))
        self.notes += [
            say("offline.price_unused", model=model.name)
            for model in self._offline_models
            if model.offline_price and model.name not in self.findings.decoded
        ]
        self.notes += [
            say("offline.one_answer_each", model=model.name, repeats=plan.repeats)
            for model in self._offline_models
            if plan.repeats > 1 and model.name not in self.repeated
        ]

    def _refuse_what_was_never_found(self) -> None:
        """One row may lack a field or an answer. When all do, a name is wrong."""
        good_rows = self.findings.rows - self.findings.failed
        if not good_rows:
            return
        columns = dict.fromkeys(column for file in self.task.files for column in file.columns)
        for name, place in self.task.fields.model_dump(exclude_none=True).items():
            if name not in self.findings.columns:
                hint = suggest(place, columns)
                problem = say(
                    "row.column_never_found", place=place, key=f"fields.{name}", hint=hint
                )
                raise blamed(InvalidInputError(problem), Keys.of(self.plan, self.task).field(name))
        for place in label_places(self.task):  # Planning has found each plain column.
            is_unchecked = is_path(place) or self.task.adapter
            if is_unchecked and place not in self.findings.columns.get(LABELS, ()):
                hint = suggest(place, columns)
                raise InvalidInputError(say("against.no_column", place=place, hint=hint))
        for model in self._offline_models:
            if self.findings.unanswered[model.name] == good_rows:
                raise InvalidInputError(self._why_unanswered(model, list(columns)))

    def _refuse_the_filters_mistakes(self) -> None:
        try:
            self.rows.refuse_mistakes()
        except InvalidInputError as error:
            raise blamed(error, Keys.of(self.plan, self.task).filter()) from None

    def _refuse_copied_references(self) -> None:
        """A file of predictions often keeps the dataset's columns, with the references."""
        findings = self.findings
        for (model, place), copied in findings.copied.items():
            answered = findings.rows - findings.failed - findings.unanswered[model]
            if copied == answered and reads_the_reference(self.plan, self.task):
                raise InvalidInputError(say("offline.copied_references", model=model, column=place))

    def _why_unanswered(self, model: PlannedModel, columns: list[str]) -> str:
        place = model.field or USUAL_ANSWER_COLUMN
        key = "transcript" if model.has_transcripts else "field"
        if self.task.has_answers_of(model):
            is_inside = not is_path(place) and place.partition(".")[0] in columns and "." in place
            hint = suggest(place, [f"$.{place}"] if is_inside else columns)
            return say("offline.no_own_answers", model=model.name, place=place, key=key, hint=hint)
        return say("offline.none_fits", model=model.name, key=key)

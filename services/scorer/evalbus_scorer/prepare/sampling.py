"""Turns one page of rows into checked samples. It blocks, and can run in another process."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product

from pydantic import JsonValue

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.metrics.cells import scalar_text
from evalbus_scorer.prepare.alignment import check_alignment
from evalbus_scorer.prepare.answer_cells import is_scored_as_recorded
from evalbus_scorer.prepare.answer_columns import Log, check_answer, filter_of
from evalbus_scorer.prepare.answer_table import AnswerTable, OfflineAnswer
from evalbus_scorer.prepare.blame import reworded
from evalbus_scorer.prepare.chat_input import LastReply
from evalbus_scorer.prepare.choices import Choices
from evalbus_scorer.prepare.examples import ExamplePool
from evalbus_scorer.prepare.fields import (
    cell_at,
    choose_places,
    is_at,
    label_at,
    make_sample,
)
from evalbus_scorer.prepare.findings import Findings
from evalbus_scorer.prepare.images import ImageFolders, ImageTaker
from evalbus_scorer.prepare.labels import LabelTaker
from evalbus_scorer.prepare.pages import MAX_PREPARED_BYTES, Page, adapted_rows
from evalbus_scorer.prepare.repeated_rows import identity_of
from evalbus_scorer.prepare.requirements import Requirements
from evalbus_scorer.prepare.row_shape import RowShape, own_row_models, shape_of, withheld_columns
from evalbus_scorer.prepare.trace_rows import failure_of_trace
from evalbus_scorer.prepare.warnings import Warnings
from evalbus_shared.domain.datasets import Row
from evalbus_shared.domain.errors import InvalidInputError, TooLargeError
from evalbus_shared.domain.label_columns import refuse_leaks
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Failure
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.dialogue import read_transcript
from evalbus_shared.domain.text.jsonpaths import capture, is_path, overlap
from evalbus_shared.domain.text.prompting import visible_row
from evalbus_shared.domain.text.refusals import with_refusal
from evalbus_shared.domain.trace_rows import are_of_a_trace

with lazy_imports():
    from evalbus_scorer.metrics.hybrid import known_type, rule_check


@dataclass
class Joins:
    """What no single row tells, such as answers by model. `merges_rows` is for `RepeatedRows`."""

    tables: dict[str, AnswerTable] = field(default_factory=dict)
    logs: dict[str, Log] = field(default_factory=dict)  # by the prefix of each file
    merges_rows: bool = False
    answer_columns: set[str] = field(default_factory=set)
    examples: ExamplePool | None = None
    choices: Choices | None = None
    images: ImageFolders | None = None

    @property
    def are_written_to(self) -> bool:
        """If so, pages are prepared one at a time."""
        by_id = (table.joined_on != "position" for table in self.tables.values())
        return self.images is not None or any(by_id)


def prepare_page(
    plan: Plan, task: PlannedTask, joins: Joins, page: Page
) -> tuple[list[bytes], Findings]:
    """The samples are JSON, which is cheap to pass between processes, to measure and to store."""
    findings = Findings()
    with ExitStack() as stack:
        return _Sampler(plan, task, joins, findings, page, stack).samples(), findings


class _Sampler:
    def __init__(
        self,
        plan: Plan,
        task: PlannedTask,
        joins: Joins,
        findings: Findings,
        page: Page,
        stack: ExitStack,
    ) -> None:
        self._plan = plan
        self._task = task
        self._joins = joins
        self._findings = findings
        self._page = page
        self._databases = {m: stack.enter_context(t.opened()) for m, t in joins.tables.items()}
        self._images = ImageTaker(joins.images, stack) if joins.images else None
        self._in_own_rows = own_row_models(plan, task)
        self._with_transcripts = [model.name for model in plan.models if model.has_transcripts]
        self._as_recorded = [m for m in plan.models if is_scored_as_recorded(m, task)]
        self._requirements = Requirements.of(plan, task)
        self._has_functions = any(model.endpoint and not model.prompted for model in plan.models)
        self._labels = LabelTaker(plan, task, findings)
        self._shapes: dict[tuple[str, ...], tuple[RowShape, Warnings]] = {}
        self._log = joins.logs[page.file.prefix]
        self._file_columns = tuple(page.file.columns)
        self._has_traces = are_of_a_trace(page.file.columns)

    def samples(self) -> list[bytes]:
        samples: list[bytes] = []
        size = 0
        for number, row, cells in adapted_rows(self._task, self._page):
            try:
                sample = self._sample(number, row, cells)
            except InvalidInputError as error:
                place = self._page.file.place_of(row)
                raise reworded(error, say("common.at", place=place, problem=error)) from None
            sample.position = self._page.position + len(samples)
            if self._task.adapter or self._log.quoted:
                sample.source = row.cells
            self._findings.count(sample)
            samples.append(sample.encode())
            if (size := size + len(samples[-1])) > MAX_PREPARED_BYTES:
                raise TooLargeError(say("row.grows_too_large"))
        return samples

    def _sample(self, number: int, row: Row, cells: Cells | Failure) -> Sample:
        serial = self._page.serial_of(number, row)
        if isinstance(cells, Failure):
            return self._failed_sample(number, serial, row.cells, cells)
        # A file's columns decide for all its rows, or a row that lacks its reference could
        # fall back on another column unnoticed.
        shape, warnings = self._shape(tuple(cells) if self._task.adapter else self._file_columns)
        cells = self._log.unquoted(cells)
        if self._has_traces and (
            failure := failure_of_trace(self._task, self._plan.models, row.cells, cells)
        ):
            self._findings.note_places(shape.places, cells)
            return self._of_a_failed_trace(
                make_sample(number, serial, cells, shape.places), failure
            )
        sample, reply = shape.read(number, serial, cells)
        self._add_what_is_asked_with_it(sample, shape)
        if self._plan.published:
            sample.withheld = withheld_columns(shape, cells, reply)
        sample.original = _for_functions(row.cells, sample) if self._has_functions else None
        if sample.check_type:
            self._classify_check(sample)
        adapted, sample = sample.row, self._labels.hidden_in(sample, row.cells)
        self._requirements.check(sample, shape)
        self._findings.note_places(shape.places, cells)
        self._note_reply(reply, sample, row, shape)
        self._add_own_answers(sample, adapted, row.cells)
        for model in self._joins.tables:
            self._join_answers(sample, row, shape, model)
        self._labels.check(sample, self._page.file, row)
        self._check_as_a_log(sample, shape)
        if self._with_transcripts:
            self._check_transcripts(sample)
        for note in warnings.about(sample):
            self._findings.warn(note, self._page.file.place_of(row))
        return sample

    def _add_what_is_asked_with_it(self, sample: Sample, shape: RowShape) -> None:
        if self._images:
            _take_images(sample, shape.places["images"], self._images)
        if self._joins.choices:
            self._joins.choices.take(sample)
        if self._joins.examples:
            sample.examples = self._joins.examples.draw_for(sample)

    def _failed_sample(self, number: int, serial: int, original: Cells, failure: Failure) -> Sample:
        self._findings.failed += 1
        places = choose_places(self._task.fields, original, references=[])
        return make_sample(number, serial, original, places).replace(error=failure)

    def _of_a_failed_trace(self, sample: Sample, failure: Failure) -> Sample:
        """It is the model's own failure, if the trace is all that the run scores."""
        if len(self._in_own_rows) < len(self._plan.models):
            return sample.replace(error=failure)
        by_repeat = dict.fromkeys(range(self._plan.repeats), failure)
        return sample.replace(raised={model.name: by_repeat for model in self._in_own_rows})

    def _shape(self, columns: tuple[str, ...]) -> tuple[RowShape, Warnings]:
        if columns not in self._shapes:
            shape = shape_of(self._plan, self._task, columns, self._joins.answer_columns)
            refuse_leaks(self._plan, self._task, shape.places)
            self._shapes[columns] = shape, Warnings(self._plan, self._task, shape, columns)
            self._findings.self_scored |= shape.self_scored
        return self._shapes[columns]

    def _note_reply(
        self, reply: LastReply | None, sample: Sample, row: Row, shape: RowShape
    ) -> None:
        if reply is None:
            return
        if shape.takes_reply:
            self._findings.note_place("reference", _last_of(shape.places["input"]))
        elif self._requirements.asked and not reply.holds(sample.reference):
            self._findings.warn(say("doubt.last_reply_unsent"), self._page.file.place_of(row))

    def _classify_check(self, sample: Sample) -> None:
        if known := known_type(sample.check_type, sample.check):
            sample.check_type = known.name
        if self._requirements.task.has_hybrid:
            check = rule_check(sample.check_type, sample.check)
            if check and not check.type.reads(check.text):
                raise InvalidInputError(say("row.check_unusable", name=check.type.name))
            sample.rule_checked = check is not None
            if known is None:
                self._findings.unknown_types[str(sample.check_type)[:100]] += 1

    def _add_own_answers(self, sample: Sample, adapted: Cells, original: Cells) -> None:
        for model in self._in_own_rows:
            reader = self._log.readers[model.name]
            cells = adapted if is_at(adapted, reader.place) else original
            value, decoded = reader.read(cells)
            if decoded:
                self._set_decoded(sample, model.name, {0: decoded})
            if value is not None or not decoded:
                self._set_answer(sample, model.name, value)
            self._findings.note_place("answer", reader.place)
            if model.offline_capture:
                sample.offline_captured[model.name] = [capture(model.offline_capture, cells)]

    def _join_answers(self, sample: Sample, row: Row, shape: RowShape, model: str) -> None:
        table = self._joins.tables[model]
        taker = identity_of(sample) if self._joins.merges_rows else str(sample.position)
        key = _key_of(sample, row, shape, table)
        if key is None and table.has_serials:
            key = str(self._page.serial_of(sample.position, row))
        answers = table.take(self._databases[model], key, taker)
        first = next(iter(answers.values()), None)
        if first and table.joined_on in ("position", "serial"):
            questions = [cell_at(c, shape.places.get("input")) for c in (row.cells, sample.row)]
            check_alignment(first, row.cells, questions)
        values = [answers[n].value if n in answers else None for n in range(self._plan.repeats)]
        given: list[JsonValue] = [value for value in values if value is not None]
        raised = {n: each.raised for n, each in answers.items() if each.raised}
        if raised:
            sample.raised[model] = {n: Failure(cause=r[0], detail=r[1]) for n, r in raised.items()}
        decoded = {n: Answer.decode(a.decoded) for n, a in answers.items() if a.decoded}
        self._set_decoded(sample, model, decoded)
        failures = len(raised) + sum(each.error is not None for each in decoded.values())
        if given or not failures:
            self._set_answer(sample, model, given[0] if given else None)
        for place in table.places:
            self._findings.note_place("answer", place)
        for place in table.shared_places:
            if given and _is_the_reference(place, given, sample, shape):
                self._findings.copied[model, place] += 1
        _add_other_cells(sample, model, answers, self._plan.repeats if table.has_repeats else 1)
        if table.has_repeats:
            sample.offline_repeats[model] = values
            if 0 < len(given) < len(values) - failures:
                note = say("offline.short_answers", model=model)
                self._findings.warn(note, self._page.file.place_of(row))

    def _set_answer(self, sample: Sample, model: str, answer: JsonValue) -> None:
        if answer is None:
            self._findings.unanswered[model] += 1
        else:
            sample.offline[model] = answer

    def _set_decoded(self, sample: Sample, model: str, by_repeat: dict[int, Answer]) -> None:
        if by_repeat and model in self._with_transcripts:  # A block cut that conversation short.
            sample.decoded[model] = by_repeat
        elif by_repeat:
            answers = by_repeat.items()
            sample.decoded[model] = {n: with_refusal(a, sample, self._task) for n, a in answers}
        if any(answer.usage for answer in by_repeat.values()):
            self._findings.decoded.add(model)

    def _check_as_a_log(self, sample: Sample, shape: RowShape) -> None:
        for model in self._as_recorded:
            check_answer(model, sample.offline.get(model.name))
        if name := filter_of(sample.row, shape.places):
            self._findings.filters.add(name)

    def _check_transcripts(self, sample: Sample) -> None:
        for model, repeat in product(self._with_transcripts, range(self._plan.repeats)):
            if (recorded := sample.offline_answer(model, repeat)) is not None:
                try:
                    read_transcript(recorded)
                except InvalidInputError as error:
                    raise InvalidInputError(
                        say("row.for_model", model=model, cause=error)
                    ) from None


def _add_other_cells(
    sample: Sample, model: str, answers: dict[int, OfflineAnswer], repeats: int
) -> None:
    """What was captured from the lines of its answers, and what may be their labels."""
    if any(answer.captured is not None for answer in answers.values()):
        captured = (answers[n].captured if n in answers else None for n in range(repeats))
        sample.offline_captured[model] = [each or {} for each in captured]
    if any(answer.beside for answer in answers.values()):
        beside = (answers[n].beside if n in answers else None for n in range(repeats))
        sample.beside[model] = [each or {} for each in beside]


def _for_functions(original: Cells, sample: Sample) -> Cells | None:
    """The dataset's row, if it differs. An adapter may have made a withheld column of any other."""
    if original == sample.row:
        return None
    if not sample.withheld:
        return original
    shown = visible_row(sample)
    return {name: cell for name, cell in original.items() if cell in shown.values()}


def _take_images(sample: Sample, place: str, taker: ImageTaker) -> None:
    """Their column keeps the stand-ins, so that a custom body can put them where it wants."""
    cell = cell_at(sample.row, place)
    sample.images = taker.take(cell)
    if sample.images and place in sample.row:
        is_one = len(sample.images) == 1 and not isinstance(cell, list)
        sample.row = {**sample.row, place: sample.images[0] if is_one else [*sample.images]}


def _last_of(messages: str) -> str:
    return f"{messages}[-1]" if is_path(messages) else f"$.{messages}[-1]"


def _is_the_reference(
    place: str, answers: list[JsonValue], sample: Sample, shape: RowShape
) -> bool:
    """Whether the answers are what the row itself has at that place, as its reference."""
    has_reply = shape.takes_reply and sample.reference is not None
    truths = [*shape.scored_against, *([_last_of(shape.places["input"])] if has_reply else [])]
    if not any(overlap(place, truth) for truth in truths):
        return False
    return set(map(scalar_text, answers)) == {scalar_text(cell_at(sample.row, place))}


def _key_of(sample: Sample, row: Row, shape: RowShape, table: AnswerTable) -> str | None:
    """Its position is still its row's number here."""
    if table.joined_on == "position":
        return str(sample.position)
    if table.joined_on == "id":
        return label_at(sample.whole_row(0), shape.places.get("id"))
    return label_at(row.cells, table.column) if table.joined_on == "column" else None

"""Turns one page of rows into checked samples. It blocks, and can run in another process."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from pydantic import JsonValue

from evalbus_scorer.columns import USUAL_ANSWER_COLUMN
from evalbus_scorer.metrics.hybrid import known_type, rule_check
from evalbus_scorer.prepare.adapting import adapted_rows
from evalbus_scorer.prepare.answer_table import AnswerTable
from evalbus_scorer.prepare.fields import cell_at, choose_places, is_at, label_at, make_sample
from evalbus_scorer.prepare.findings import Findings
from evalbus_scorer.prepare.offline import reads_own_rows
from evalbus_scorer.prepare.pages import Page
from evalbus_scorer.prepare.requirements import Requirements
from evalbus_scorer.prepare.row_shape import RowShape, shape_of, withheld_columns
from evalbus_scorer.readers.rows import Cells
from evalbus_shared.contracts.outputs import Failure
from evalbus_shared.contracts.plan import Plan, PlannedTask
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError, TooLargeError

_MAX_PREPARED_BYTES = 128 * 2**20


@dataclass(frozen=True)
class PreparedPage:
    """The samples are JSON, which is cheap to pass between processes, to measure and to store."""

    samples: list[bytes]
    findings: Findings


def prepare_page(
    plan: Plan, task: PlannedTask, tables: dict[str, AnswerTable], page: Page
) -> PreparedPage:
    with ExitStack() as stack:
        takers = {
            model: partial(table.take, stack.enter_context(table.opened()))
            for model, table in tables.items()
        }
        return _Sampler(plan, task, page, dict(takers)).prepare()


class _Sampler:
    def __init__(
        self,
        plan: Plan,
        task: PlannedTask,
        page: Page,
        takers: dict[str, Callable[[int, str | None], JsonValue]],
    ) -> None:
        self._plan = plan
        self._task = task
        self._page = page
        self._takers = takers
        self._answer_places = {
            model.name: model.field or USUAL_ANSWER_COLUMN
            for model in plan.models
            if reads_own_rows(model, task)
        }
        self._requirements = Requirements.of(plan, task)
        self._shapes: dict[tuple[str, ...], RowShape] = {}
        self._file_columns = tuple(page.file.columns)
        self._findings = Findings()

    def prepare(self) -> PreparedPage:
        samples: list[bytes] = []
        size = 0
        rows = adapted_rows(self._task, self._page)
        for position, (row, cells) in enumerate(rows, start=self._page.start):
            try:
                sample = self._sample(position, row.cells, cells)
            except InvalidInputError as error:
                place = f"{self._page.file.name}, line {row.line}"
                raise InvalidInputError(f"{place}: {error}") from None
            self._findings.read_text(sample)
            samples.append(sample.model_dump_json().encode())
            if (size := size + len(samples[-1])) > _MAX_PREPARED_BYTES:
                raise TooLargeError(
                    "1 MB of its rows grows past 128 MiB with adapt_row and answers"
                )
        return PreparedPage(samples, self._findings)

    def _sample(self, position: int, original: Cells, cells: Cells | Failure) -> Sample:
        if isinstance(cells, Failure):
            return self._failed_sample(position, original, cells)
        # A file's columns decide for all its rows, or a row that lacks its reference could
        # fall back on another column unnoticed.
        shape = self._shape(tuple(cells) if self._task.adapter else self._file_columns)
        sample = make_sample(position, cells, shape.places)
        if self._plan.published:
            sample.withheld = withheld_columns(shape, cells)
        if sample.check_type:
            self._classify_check(sample)
        self._requirements.check(sample, shape)
        self._findings.note_places(shape.places, cells)
        self._join_answers(sample, original, shape)
        return sample

    def _failed_sample(self, position: int, original: Cells, failure: Failure) -> Sample:
        self._findings.failed += 1
        places = choose_places(self._task.fields, original, references=[])
        return make_sample(position, original, places).model_copy(update={"error": failure})

    def _shape(self, columns: tuple[str, ...]) -> RowShape:
        if columns not in self._shapes:
            self._shapes[columns] = shape_of(self._plan, self._task, columns)
            self._findings.self_scored |= self._shapes[columns].self_scored
        return self._shapes[columns]

    def _classify_check(self, sample: Sample) -> None:
        if known := known_type(sample.check_type, sample.check):
            sample.check_type = known.name
        if self._requirements.has_hybrid:
            sample.rule_checked = rule_check(sample.check_type, sample.check) is not None
            if known is None:
                self._findings.unknown_types[str(sample.check_type)[:100]] += 1

    def _join_answers(self, sample: Sample, original: Cells, shape: RowShape) -> None:
        answers = {
            model: cell_at(sample.row if is_at(sample.row, place) else original, place)
            for model, place in self._answer_places.items()
        }
        for model, take in self._takers.items():
            answers[model] = take(sample.position, label_at(sample.row, shape.places.get("id")))
        for model, answer in answers.items():
            if answer is None:
                self._findings.unanswered[model] += 1
            else:
                sample.offline[model] = answer

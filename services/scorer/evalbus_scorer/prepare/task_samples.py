"""All the samples of one task, page by page. A run and a dry run both go through here."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalbus_scorer.columns import USUAL_ANSWER_COLUMN
from evalbus_scorer.cpu import compute
from evalbus_scorer.prepare.adapting import has_ids
from evalbus_scorer.prepare.answer_table import AnswerTable
from evalbus_scorer.prepare.findings import Findings
from evalbus_scorer.prepare.offline import AnswerLoader, reads_own_rows
from evalbus_scorer.prepare.pages import pages_of
from evalbus_scorer.prepare.sampling import prepare_page
from evalbus_scorer.scratch import scratch_folder
from evalbus_shared.contracts.plan import Plan, PlannedModel, PlannedTask
from evalbus_shared.errors import InvalidInputError, TooLargeError
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.specs.base import suggest

ResultT = TypeVar("ResultT")

_HEAVY_ROWS = 50_000


@dataclass
class TaskSamples:
    """`findings` is whole once `batches` has ended."""

    blobs: Blobs
    plan: Plan
    task: PlannedTask
    findings: Findings = field(default_factory=Findings)

    @property
    def count(self) -> int:
        rows = sum(file.rows for file in self.task.files)
        return min(rows, self.plan.limit or rows)

    async def batches(self) -> AsyncIterator[list[bytes]]:
        """Samples as JSON, in dataset order. It can refuse the task up to its very end."""
        try:
            with scratch_folder() as scratch:
                tables = await self._load_answers(scratch)
                async for page in pages_of(self.blobs, self.task.files, self.plan.limit):
                    work = partial(prepare_page, self.plan, self.task, tables, page)
                    prepared = await self.compute(work)
                    self.findings.add(prepared.findings)
                    yield prepared.samples
            self._refuse_what_was_never_found()
        except (InvalidInputError, TooLargeError) as error:
            raise type(error)(f"task '{self.task.name}': {error}") from None

    async def compute(self, work: Callable[[], ResultT]) -> ResultT:
        return await compute(work, heavy=self.count > _HEAVY_ROWS)

    @property
    def _offline_models(self) -> list[PlannedModel]:
        return [model for model in self.plan.models if model.endpoint is None]

    async def _load_answers(self, scratch: Path) -> dict[str, AnswerTable]:
        joined = [model for model in self._offline_models if not reads_own_rows(model, self.task)]
        if not joined or not self.count:
            return {}
        first_page = await anext(pages_of(self.blobs, self.task.files, self.plan.limit))
        ids = await self.compute(partial(has_ids, self.task, first_page))
        tables = {}
        for number, model in enumerate(joined):
            path = scratch / f"answers-{number}"
            loader = AnswerLoader(self.blobs, model, self.task, self.plan.limit, ids, path)
            tables[model.name] = await loader.load()
        return tables

    def _refuse_what_was_never_found(self) -> None:
        """One row may lack a field or an answer. When all do, a name is wrong."""
        if not self.count:
            raise InvalidInputError(f"the dataset {self.task.dataset} has no rows; upload a file")
        good_rows = self.count - self.findings.failed
        if not good_rows:
            return
        columns = dict.fromkeys(column for file in self.task.files for column in file.columns)
        for name, place in self.task.fields.model_dump(exclude_none=True).items():
            if name not in self.findings.columns:
                hint = suggest(place, columns)
                raise InvalidInputError(f"no row has the '{place}' of `fields.{name}`; {hint}")
        for model in self._offline_models:
            if self.findings.unanswered[model.name] == good_rows:
                raise InvalidInputError(self._why_unanswered(model, list(columns)))

    def _why_unanswered(self, model: PlannedModel, columns: list[str]) -> str:
        place = model.field or USUAL_ANSWER_COLUMN
        if reads_own_rows(model, self.task):
            return (
                f"no row has an answer of {model.name} at '{place}'; give the model a file of "
                f"`answers`, or name their column in its `field`: {suggest(place, columns)}"
            )
        return f"none of the `answers` of {model.name} fits a row; check the ids and its `field`"

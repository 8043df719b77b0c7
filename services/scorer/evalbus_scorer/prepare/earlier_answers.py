"""Loads the answers of an earlier run as offline answers."""

import asyncio
from collections.abc import Sequence
from itertools import accumulate

from pydantic import JsonValue

from evalbus_scorer.prepare.alignment import (
    comparable,
)
from evalbus_scorer.prepare.answer_table import (
    AnswerLoader,
    AnswerTable,
    Entry,
    JoinKey,
    OfflineAnswer,
)
from evalbus_shared.domain.chat import FILTERED
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import from_json, say, values_of
from evalbus_shared.domain.outputs import Answer, Failure
from evalbus_shared.domain.plan import (
    AnswersInRun,
)
from evalbus_shared.domain.report import Report, TaskReport
from evalbus_shared.domain.sample_lines import SampleFilter, SampleLine
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.text.dialogue import read_transcript
from evalbus_shared.views.reader import Results

_ANSWERS_AT_ONCE = 500


class EarlierAnswers(AnswerLoader):
    """A run's answers, joined to the rows by id, by serial number or by their order."""

    async def load(self, earlier: AnswersInRun) -> AnswerTable:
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
        joined_on, numbers = await self._join_with(task, place)
        table = AnswerTable(self.path, joined_on, self.plan.repeats)
        table.has_serials = self._has_the_serials_of(task)
        if task.dataset == self.task.dataset and not self.task.fields.reference:
            table.shared_places = list(filter(None, task.columns.get("answer", "").split(", ")))
        repeats = self._repeats_to_take(report, task, earlier)
        table.has_repeats, entries = repeats > 1, []
        async for line in results.all_lines(SampleFilter(model=earlier.model, task=task.name)):
            if line.repeat < repeats:
                answer = self._answer_of(line, earlier.run)
                if self._may_be_misaligned(task, joined_on):
                    answer = answer._replace(input=comparable(line.input))
                key = str(numbers[line.position]) if joined_on == "position" else line.id
                entries.append(Entry(key, answer, line.repeat))
            if len(entries) == _ANSWERS_AT_ONCE:
                await asyncio.to_thread(table.add, entries)
                entries = []
        await asyncio.to_thread(table.add, entries)
        return table

    async def _join_with(self, earlier: TaskReport, place: str) -> tuple[JoinKey, Sequence[int]]:
        """In a join by position, with the number of the row at each."""
        same_data = earlier.dataset == self.task.dataset
        is_a_part = earlier.sampled or earlier.narrowed
        is_in_order = same_data and not (is_a_part or self.task.since or self.task.until)
        same_rows = is_in_order and earlier.samples == self.task.rows
        if self.has_ids and "id" in earlier.columns and not same_rows:
            return "id", ()
        if is_in_order:
            self._require_equal_counts(place, earlier.samples, self.task.rows)
            return "position", range(earlier.samples)
        if self._has_the_serials_of(earlier) and "id" not in earlier.columns:
            return "serial", ()
        if earlier.sampled:
            raise InvalidInputError(
                say("offline.sampled_without_ids", source=place, task=earlier.name)
            )
        return "position", await self._rows_answered_by(place, earlier.samples)

    def _has_the_serials_of(self, earlier: TaskReport) -> bool:
        """Whether the ids that evalbus gave its rows name the same rows here."""
        name = self.task.dataset.partition("@")[0]
        is_edited = any(not (file.is_upload or file.is_traces) for file in self.task.files)
        is_a_version = earlier.dataset.partition("@")[0] == name
        return earlier.dataset == self.task.dataset or (is_a_version and is_edited)

    def _may_be_misaligned(self, earlier: TaskReport, joined_on: JoinKey) -> bool:
        """On the same rows the input is not compared, since the two tasks may make it otherwise."""
        if earlier.dataset != self.task.dataset:
            return True
        if joined_on == "serial":  # A task may have numbered a choice of files from 1.
            starts = accumulate((file.rows for file in self.task.files), initial=1)
            files = zip(self.task.files, starts, strict=False)
            return any(file.first_serial not in (None, start) for file, start in files)
        return earlier.narrowed or bool(self.task.since or self.task.until)

    def _repeats_to_take(self, report: Report, task: TaskReport, earlier: AnswersInRun) -> int:
        [result] = (each for each in report.results_of(task.name) if each.model == earlier.model)
        models = report.setup.models if report.setup else []
        is_offline = any(each.name == earlier.model and not each.endpoint for each in models)
        was_called = result.usage and not is_offline
        made = report.repeats if was_called or earlier.model in task.repeated else 1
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

    def _answer_of(self, line: SampleLine, run: str) -> OfflineAnswer:
        value: JsonValue = line.answer
        if self.model.has_transcripts and line.answer is not None:
            value = [message.model_dump() for message in line.transcript or []] or None
        place = say("file.sample", name=run, number=line.id[:50])
        ending = _ending_of(line, value if self.model.has_transcripts else None)
        decoded = ending.encode().decode() if ending else None
        return OfflineAnswer(value, place, {}, captured=line.captured, decoded=decoded)


def _ending_of(line: SampleLine, transcript: JsonValue) -> Answer | None:
    """Of an earlier run's answer that its text does not tell whole. Its tokens stay there."""
    if line.answer is None and line.error and line.error_cause:
        if detail := line.error.removeprefix(line.error_cause).removeprefix(": "):
            detail = from_json(values_of(line.error).get("problem", detail))  # with its code
        return Answer(0, error=Failure(cause=line.error_cause, detail=detail))
    refused = line.finish if line.finish in (FILTERED, "refusal") else None
    if line.answer is None or not (line.truncated or refused or line.text):
        return None
    conversation = read_transcript(transcript) if transcript else None
    return Answer(
        0,
        text=line.answer,
        reasoning=line.reasoning,
        truncated=line.truncated,
        finish=refused,
        tool_calls=line.tool_calls,
        words=line.text,
        conversation=conversation,
    )

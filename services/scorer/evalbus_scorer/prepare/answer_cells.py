"""How a file holds answers: plainly, as JSON in a cell, as whole replies, or as a batch's lines."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import orjson
from pydantic import JsonValue

from evalbus_scorer.datasets.columns import LOGGED_COLUMNS, USUAL_COLUMNS
from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.metrics.cells import texts_in, wrapped_in
from evalbus_scorer.prepare.fields import cell_at, is_at, present_among
from evalbus_shared.calling.protocols.failures import CallError
from evalbus_shared.calling.protocols.loose_json import mapping
from evalbus_shared.calling.protocols.recorded import (
    Recorded,
    batch_reply,
    is_whole_reply,
    may_be_a_batch,
    protocol_of,
)
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import edited, say
from evalbus_shared.domain.outputs import Answer, Failure, RecordId, Usage
from evalbus_shared.domain.plan import USUAL_ANSWER_COLUMN, PlannedModel, PlannedTask
from evalbus_shared.domain.text.chat_shapes import parsed
from evalbus_shared.domain.text.jsonpaths import find_column, is_path, overlap
from evalbus_shared.domain.text.replies import answer_of, as_text, read_reply
from evalbus_shared.domain.text.tools import from_cell

_LONGEST_DETAIL = 500
_NO_RECORD = RecordId(0, 0)
# To these, an answer's quotation marks are part of what is scored.
_READ_QUOTES = ("ifeval", "json_schema", "regex", "code")
_COMPARE_TEXTS = ("accuracy", "match", "f1", "rouge", "bleu")


class Held(NamedTuple):
    """What a row holds. `decoded` is for a provider's reply, and has its end, tokens or failure."""

    value: JsonValue
    decoded: Answer | None = None


@dataclass(frozen=True)
class AnswerCells:
    """Reads one model's answers from one file. It is chosen by that file's first rows."""

    field: str | None
    is_batch: bool
    is_quoted: bool
    unwraps: bool

    @classmethod
    def of(cls, model: PlannedModel, task: PlannedTask, rows: list[Cells]) -> "AnswerCells":
        field, unwraps = model.field, is_scored_as_recorded(model, task)
        columns = dict.fromkeys(column for cells in rows for column in cells)
        is_inside = is_path(field) if field else not find_column(columns, USUAL_ANSWER_COLUMN)
        is_batch = is_inside and may_be_a_batch(columns) and not model.has_transcripts
        is_batch = is_batch and 2 * sum(batch_reply(row) is not None for row in rows) > len(rows)
        is_quoted = unwraps and is_json_text(task, rows, field or USUAL_ANSWER_COLUMN)
        return cls(field, is_batch, is_quoted, unwraps)

    @property
    def place(self) -> str:
        return self.field or ("response" if self.is_batch else USUAL_ANSWER_COLUMN)

    def read(self, cells: Cells) -> Held:
        if self.is_batch:
            return self._from_batch(cells)
        value = cell_at(cells, self.field or USUAL_ANSWER_COLUMN)
        if self.is_quoted:
            value = unquoted(value)
        if not self.unwraps or (isinstance(value, str) and not value.startswith(("{", "["))):
            return Held(value)
        structure = parsed(value) if _may_be_printed(value) else from_cell(value)
        if is_whole_reply(structure):
            return _decoded(Recorded(structure))
        return Held(structure if _is_a_wrapper(structure) else value)

    def refuse_unlike(
        self, model: PlannedModel, task: PlannedTask, rows: list[Cells], task_rows: list[Cells]
    ) -> None:
        """If one side has objects where the other has texts, every answer would be wrong."""
        compares_texts = any(metric.name in _COMPARE_TEXTS for metric in task.metrics)
        if self.is_batch or task.adapter or not (self.unwraps and compares_texts):
            return
        place = task.fields.reference or _only_reference_in(task_rows, self.place)
        held = (each.value for each in map(self.read, rows) if each.value and not each.decoded)
        answers = [from_cell(each) for each in held if not _is_a_wrapper(each)]
        cells = (cell_at(each, place) for each in task_rows)
        references = [from_cell(cell) for cell in cells if cell]
        if not (place and answers and references):
            return
        if _objects_in(answers) == len(answers) and not _objects_in(references):
            path = _path_into(self.place, answers[0])
            raise InvalidInputError(say("offline.answers_are_objects", model=model.name, path=path))
        if all(map(_is_a_conversation, answers)) and not _is_a_conversation(references[0]):
            path = f"{self.place if is_path(self.place) else f'$.{self.place}'}[-1].content"
            raise InvalidInputError(say("offline.answers_are_objects", model=model.name, path=path))
        has_json = any("{" in as_text(each) for each in answers)
        is_unread = texts_in(references[0]) == [as_text(references[0])]
        is_unread = is_unread and wrapped_in(references[0]) is None
        if _objects_in(references) == len(references) and is_unread and not has_json:
            path = _path_into(place, references[0])
            raise InvalidInputError(
                say("offline.references_are_objects", model=model.name, path=path)
            )

    def _from_batch(self, cells: Cells) -> Held:
        recorded = batch_reply(cells) or Recorded(cells)
        held = _decoded(recorded)
        assert held.decoded
        is_a_reply = protocol_of(recorded.body) is not None
        has_declined = held.decoded.finish == "refusal"
        if self.field is None or has_declined or (held.decoded.error and is_a_reply):
            return held
        value = cell_at(cells, self.field)
        if value is None:
            return held if held.decoded.error or is_at(cells, self.field) else Held(None)
        if value == held.value or (self.unwraps and is_whole_reply(value)):
            return held
        text, reasoning, structure = read_reply(value)
        own = {"text": text, "reasoning": reasoning, "value": structure, "error": None}
        return Held(value, held.decoded.replace(**own))


def is_scored_as_recorded(model: PlannedModel, task: PlannedTask) -> bool:
    """An adapter, `extract` or a metric in Python may know what to do with any answer."""
    is_reshaped = model.adapter or any(each.extract or each.adapter for each in task.metrics)
    return not (model.endpoint or model.has_transcripts or is_reshaped)


def is_json_text(task: PlannedTask, rows: list[Cells], place: str) -> bool:
    """Whether every cell there is written as JSON, texts too, as exports of traces have them."""
    if any(metric.name in _READ_QUOTES for metric in task.metrics):
        return False
    has_quotes = False
    for cell in filter(None, (cell_at(cells, place) for cells in rows)):
        try:
            has_quotes |= isinstance(orjson.loads(cell), str)  # type: ignore[arg-type]
        except orjson.JSONDecodeError:
            return False
    return has_quotes


def unquoted(cell: JsonValue) -> JsonValue:
    if isinstance(cell, str) and cell.startswith(('"', "null")):
        with suppress(orjson.JSONDecodeError):
            text: JsonValue = orjson.loads(cell)
            return text
    return cell


def _may_be_printed(value: JsonValue) -> bool:
    """Whether it may be a message or a reply as Python prints it, which is how pandas saves it."""
    return isinstance(value, str) and value.startswith(("{'", "[{'"))


def _is_a_wrapper(structure: JsonValue) -> bool:
    """Whether it is a message, parts or a reply, and not JSON that the model itself wrote."""
    match structure:
        case {"choices": [{"message": dict()}, *_]}:
            return True
        case dict() | [dict(), *_]:
            return read_reply(structure).text != as_text(structure)
    return False


def _only_reference_in(rows: list[Cells], answer_place: str) -> str | None:
    columns = dict.fromkeys(name for cells in rows for name in cells)
    usual = present_among(columns, USUAL_COLUMNS["reference"])
    others = [name for name in usual if not overlap(name, answer_place)]
    return others[0] if len(others) == 1 else None


def _is_a_conversation(value: JsonValue) -> bool:
    return isinstance(value, list) and any(mapping(each).get("role") == "user" for each in value)


def _objects_in(values: list[JsonValue]) -> int:
    return sum(isinstance(value, dict) for value in values)


def _path_into(place: str, value: JsonValue) -> str:
    """To the part of an object that is most likely the answer."""
    assert isinstance(value, dict)
    named = present_among(value, [*LOGGED_COLUMNS, "result", "text", "content"])
    texts = [key for key, part in value.items() if isinstance(part, str)]
    key = next(iter(named or texts or value), "KEY")
    steps = [key] if is_path(place) else [place, key]
    written = (f".{step}" if step.isidentifier() else f"['{step}']" for step in steps)
    return (place if is_path(place) else "$") + "".join(written)


def _decoded(recorded: Recorded) -> Held:
    try:
        reply = recorded.read()
    except CallError as error:
        detail = edited(error.detail, lambda text: " ".join(text[:_LONGEST_DETAIL].split()))
        usage = Usage.of_one_call(error.tokens)
        failure = Failure(cause=error.cause, detail=detail)
        return Held(None, Answer(position=0, error=failure, usage=usage))
    usage = Usage.of_one_call(reply.tokens)
    return Held(reply.answer, answer_of(_NO_RECORD, reply, usage))

"""Shortens a case until it fits in one message."""

from itertools import accumulate
from typing import TypeVar

from pydantic import BaseModel, JsonValue
from pydantic_core import to_json

from evalbus_review.casebook import StoredCase
from evalbus_shared.domain.review import ShownLine

DetailsT = TypeVar("DetailsT", bound=BaseModel)

# A case crosses the bus with its marks, and a message holds 1 MB.
_CASE_BYTES = 600_000
_DETAILS_BYTES = 100_000  # for the row's, and again for those of all the answers


def fitted(whole: StoredCase, models: int) -> StoredCase:
    room = _CASE_BYTES // (models + 2 + (2 * models if whole.dialogues else 0))
    case = whole.model_copy()
    case.input, case.reference = _clip(whole.input, room), _clip(whole.reference, room)
    case.answers = {model: _clip(text, room) for model, text in whole.answers.items()}
    case.dialogues = {model: _fitting(lines, 2 * room) for model, lines in whole.dialogues.items()}
    case.details = _fitting_details(whole.details, _DETAILS_BYTES)
    case.answer_details = {
        model: _fitting_details(details, _DETAILS_BYTES // models)
        for model, details in whole.answer_details.items()
    }
    case.clipped = case != whole
    return case


def _fitting(lines: list[ShownLine], most_bytes: int) -> list[ShownLine]:
    """Tool results and reasoning are shortened first, and then the end is left out."""
    if len(to_json(lines)) > most_bytes:
        lines = [_shortened(line, most_bytes // len(lines)) for line in lines]
    sizes = accumulate(len(to_json(line)) + 1 for line in lines)
    return [line for line, size in zip(lines, sizes, strict=True) if size <= most_bytes]


def _shortened(line: ShownLine, most_bytes: int) -> ShownLine:
    text = _clip(line.text, most_bytes // 2) if line.role == "tool" else line.text
    reasoning = line.reasoning and _clip(line.reasoning, most_bytes // 4)
    return line.model_copy(update={"text": text, "reasoning": reasoning})


def _fitting_details(details: DetailsT, most_bytes: int) -> DetailsT:
    """The longest texts are cut first. Details with too many parts for that are left out."""
    longest = most_bytes
    while len(to_json(details)) > most_bytes:
        if longest < 100:
            return type(details)()
        longest = longest * 3 // 4
        details = details.model_validate(_with_texts_cut(details.model_dump(), longest))
    return details


def _with_texts_cut(value: JsonValue, most_bytes: int) -> JsonValue:
    if isinstance(value, dict):
        return {key: _with_texts_cut(item, most_bytes) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_cut(item, most_bytes) for item in value]
    return _clip(value, most_bytes) if isinstance(value, str) else value


def _clip(text: str, most_bytes: int) -> str:
    while (size := len(to_json(text))) > most_bytes and text:
        text = text[: len(text) * most_bytes // size]
    return text

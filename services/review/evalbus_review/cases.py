"""Which samples become cases, what a case shows of a sample, and how it fits in one message."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeVar

from pydantic import BaseModel, JsonValue
from pydantic_core import to_json

from evalbus_review.casebook import StoredCase
from evalbus_shared.domain.chat import ChatMessage, Tool
from evalbus_shared.domain.outputs import Answer
from evalbus_shared.domain.plan import PlannedTask
from evalbus_shared.domain.review import AnswerDetails, RowDetails, ShownLine
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.album import Album
from evalbus_shared.domain.text.dialogue import after_the_input
from evalbus_shared.domain.text.images import images_listed_in
from evalbus_shared.domain.text.prompting import Templates, text_of, visible_row
from evalbus_shared.domain.text.tools import read_tool_calls

DetailsT = TypeVar("DetailsT", bound=BaseModel)

# A case crosses the bus with its marks, and a message holds 1 MB.
_CASE_BYTES = 600_000
_AFTERWARDS_BYTES = 20_000
_DETAILS_BYTES = 100_000  # for the row's, and again for those of all the answers


def choose(samples: int, wanted: int | None, seed: int, task: str) -> Sequence[int]:
    """The places of the samples to review, in order. Nothing but the seed steers the draw."""
    if wanted is None or wanted >= samples:
        return range(samples)
    return sorted(random.Random(f"{seed}/{task}").sample(range(samples), wanted))


@dataclass
class CaseMaker:
    """Makes the cases of one task. Their images gather in the `album`."""

    task: PlannedTask
    models: int
    album: Album = field(default_factory=Album)

    def make(self, case_id: int, sample: Sample, answers: dict[str, Answer]) -> StoredCase:
        told = {model: self._dialogue(sample, answer) for model, answer in answers.items()}
        whole = StoredCase(
            id=case_id,
            task=self.task.name,
            position=sample.position,
            input=_input_text(sample.question),
            reference=_as_text(sample.reference),
            details=self._row_details(sample),
            answers={model: answer.text for model, answer in answers.items()},
            answer_details={model: _answer_details(answer) for model, answer in answers.items()},
            dialogues={model: before for model, (before, _) in told.items() if before},
            afterwards={model: after for model, (_, after) in told.items() if after},
            greeting=[
                model for model, (before, _) in told.items() if _greets(answers[model], before)
            ],
        )
        return _fitted(whole, self.models)

    def _row_details(self, sample: Sample) -> RowDetails:
        tools = [*self.task.tools, *sample.tools]
        return RowDetails(
            system=sample.system or "",
            messages=self.album.lines(sample.input) if isinstance(sample.input, list) else [],
            images=self.album.add_all(sample.images),
            columns=self._prompted_columns(sample),
            choices=sample.choices,
            tools={tool.name: _described(tool) for tool in tools},
        )

    def _prompted_columns(self, sample: Sample) -> dict[str, str]:
        """The others stay out: they may hold offline answers under a model's name."""
        names = Templates.of(self.task.prompt, None).names - {"input", "system"}
        shown_apart = (sample.input, sample.instruction, sample.system, sample.choices, None)
        return {
            column: _as_text(cell)
            for column, cell in visible_row(sample).items()
            if column.strip().casefold() in names
            and cell not in shown_apart
            and images_listed_in(cell) != sample.images
        }

    def _dialogue(self, sample: Sample, answer: Answer) -> tuple[list[ShownLine], list[ShownLine]]:
        """What came before the answer, which is shown apart to be marked, and what came after."""
        if (conversation := answer.conversation) is None:
            return [], []
        lines, after = self.album.lines(after_the_input(conversation, sample)), list[ShownLine]()
        while lines and lines[-1].role == "user":
            after.insert(0, lines.pop())
        is_blind = self.task.review is not None and self.task.review.blind
        if is_blind and lines and lines[-1].role == "assistant" and not lines[-1].tool_calls:
            lines[-1].text = answer.text  # Or only a model with an adapter would reply twice.
        reasoning = answer.reasoning or None
        last = ShownLine(role="assistant", text=answer.text, reasoning=reasoning)
        return lines[:-1] if lines[-1:] == [last] else lines, after


def _greets(answer: Answer, lines: list[ShownLine]) -> bool:
    """In a live conversation, the lines start with the reply to the input."""
    is_recorded = answer.conversation is not None and answer.conversation.is_recorded
    return is_recorded and bool(lines) and lines[0].role != "user"


def _answer_details(answer: Answer) -> AnswerDetails:
    calls = answer.tool_calls or read_tool_calls(answer.value)
    return AnswerDetails(
        reasoning=answer.reasoning or "",
        tool_calls=[call.function for call in calls if call.function.name],
        words=answer.words or "",
        truncated=answer.truncated,
    )


def _described(tool: Tool) -> str:
    return f"{tool.description}\n{_as_text(tool.parameters)}".strip()


def _input_text(question: str | list[ChatMessage] | None) -> str:
    if isinstance(question, list):
        return "\n\n".join(f"{turn.role}: {text_of(turn)}" for turn in question)
    return question or ""


def _as_text(value: JsonValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value).decode()


def _fitted(whole: StoredCase, models: int) -> StoredCase:
    room = _CASE_BYTES // (models + 2 + (2 * models if whole.dialogues else 0))
    case = whole.model_copy()
    case.input, case.reference = _clip(whole.input, room), _clip(whole.reference, room)
    case.answers = {model: _clip(text, room) for model, text in whole.answers.items()}
    case.dialogues = {model: _fitting(lines, 2 * room) for model, lines in whole.dialogues.items()}
    case.afterwards = {
        model: _fitting(lines, _AFTERWARDS_BYTES // models)
        for model, lines in whole.afterwards.items()
    }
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

"""Which samples become cases, and what a case shows of a sample."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_review.casebook import StoredCase
from evalbus_review.fitting import fitted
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
        whole = StoredCase(
            id=case_id,
            task=self.task.name,
            position=sample.position,
            input=_input_text(sample.question),
            reference=_as_text(sample.reference),
            details=self._row_details(sample),
            answers={model: answer.text for model, answer in answers.items()},
            answer_details={model: _answer_details(answer) for model, answer in answers.items()},
            dialogues={
                model: lines
                for model, answer in answers.items()
                if (lines := self._dialogue(sample, answer))
            },
        )
        return fitted(whole, self.models)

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

    def _dialogue(self, sample: Sample, answer: Answer) -> list[ShownLine]:
        """Without its last line if that is only the answer, which is shown apart to be marked."""
        if (conversation := answer.conversation) is None:
            return []
        lines = self.album.lines(after_the_input(conversation, sample))
        is_blind = self.task.review is not None and self.task.review.blind
        if is_blind and lines and lines[-1].role == "assistant" and not lines[-1].tool_calls:
            lines[-1].text = answer.text  # Or only a model with an adapter would reply twice.
        reasoning = answer.reasoning or None
        last = ShownLine(role="assistant", text=answer.text, reasoning=reasoning)
        return lines[:-1] if lines[-1:] == [last] else lines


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

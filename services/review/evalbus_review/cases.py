"""Which samples become cases, and what a case shows of a sample."""

import random
from collections.abc import Sequence
from itertools import accumulate

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_review.casebook import StoredCase
from evalbus_shared.contracts.chat import ChatMessage, Line
from evalbus_shared.contracts.outputs import Answer
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.text.dialogue import after_the_input, lines_of

# A case crosses the bus with its marks, and a message holds 1 MB.
_CASE_BYTES = 600_000


def choose(samples: int, wanted: int | None, seed: int, task: str) -> Sequence[int]:
    """The places of the samples to review, in order. Nothing but the seed steers the draw."""
    if wanted is None or wanted >= samples:
        return range(samples)
    return sorted(random.Random(f"{seed}/{task}").sample(range(samples), wanted))


def make_case(
    case_id: int, task: str, sample: Sample, answers: dict[str, Answer], models: int
) -> StoredCase:
    """The sample's other columns stay out: they may hold offline answers under a model's name."""
    dialogues = {
        model: lines for model, each in answers.items() if (lines := _dialogue(sample, each))
    }
    room = _CASE_BYTES // (models + 2 + (2 * models if dialogues else 0))
    whole = [_input_text(sample.input), _as_text(sample.reference)]
    whole += [answer.text for answer in answers.values()]
    shown = [_clip(text, room) for text in whole]
    shown_dialogues = {model: _fitting(lines, 2 * room) for model, lines in dialogues.items()}
    question, reference, *texts = shown
    return StoredCase(
        id=case_id,
        task=task,
        position=sample.position,
        input=question,
        reference=reference,
        answers=dict(zip(answers, texts, strict=True)),
        clipped=shown != whole or shown_dialogues != dialogues,
        dialogues=shown_dialogues,
    )


def _dialogue(sample: Sample, answer: Answer) -> list[Line]:
    """Without its last line if that is only the answer, which is shown apart to be marked."""
    if (conversation := answer.conversation) is None:
        return []
    lines = lines_of(after_the_input(conversation, sample))
    return lines[:-1] if lines[-1:] == [Line(role="assistant", text=answer.text)] else lines


def _fitting(lines: list[Line], most_bytes: int) -> list[Line]:
    """Tool results and reasoning are shortened first, and then the end is left out."""
    if len(to_json(lines)) > most_bytes:
        lines = [_shortened(line, most_bytes // len(lines)) for line in lines]
    sizes = accumulate(len(to_json(line)) + 1 for line in lines)
    return [line for line, size in zip(lines, sizes, strict=True) if size <= most_bytes]


def _shortened(line: Line, most_bytes: int) -> Line:
    text = _clip(line.text, most_bytes // 2) if line.role == "tool" else line.text
    reasoning = line.reasoning and _clip(line.reasoning, most_bytes // 4)
    return line.model_copy(update={"text": text, "reasoning": reasoning})


def _input_text(question: str | list[ChatMessage] | None) -> str:
    if isinstance(question, list):
        return "\n\n".join(f"{turn.role}: {_as_text(turn.content)}" for turn in question)
    return question or ""


def _as_text(value: JsonValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value).decode()


def _clip(text: str, most_bytes: int) -> str:
    while (size := len(to_json(text))) > most_bytes and text:
        text = text[: len(text) * most_bytes // size]
    return text

"""Which samples become cases, and what a case shows of a sample."""

import random
from collections.abc import Sequence

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_review.casebook import StoredCase
from evalbus_shared.contracts.chat import ChatMessage
from evalbus_shared.contracts.samples import Sample

# A case crosses the bus with its marks, and a message holds 1 MB.
_CASE_BYTES = 600_000


def choose(samples: int, wanted: int | None, seed: int, task: str) -> Sequence[int]:
    """The places of the samples to review, in order. Nothing but the seed steers the draw."""
    if wanted is None or wanted >= samples:
        return range(samples)
    return sorted(random.Random(f"{seed}/{task}").sample(range(samples), wanted))


def make_case(
    case_id: int, task: str, sample: Sample, answers: dict[str, str], models: int
) -> StoredCase:
    """The sample's other columns stay out: they may hold offline answers under a model's name."""
    whole = [_input_text(sample.input), _as_text(sample.reference), *answers.values()]
    shown = [_clip(text, _CASE_BYTES // (models + 2)) for text in whole]
    question, reference, *texts = shown
    return StoredCase(
        id=case_id,
        task=task,
        position=sample.position,
        input=question,
        reference=reference,
        answers=dict(zip(answers, texts, strict=True)),
        clipped=shown != whole,
    )


def _input_text(question: str | list[ChatMessage] | None) -> str:
    if isinstance(question, list):
        return "\n\n".join(f"{turn.role}: {_as_text(turn.content)}" for turn in question)
    return question or ""


def _as_text(value: JsonValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value).decode()


def _clip(text: str, most_bytes: int) -> str:
    while (size := len(to_json(text))) > most_bytes:
        text = text[: len(text) * most_bytes // size]
    return text

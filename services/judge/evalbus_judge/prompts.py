"""The judge's prompt. It is one user message, which every protocol can carry."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, NamedTuple

from pydantic import JsonValue

from evalbus_judge.verdicts import form_for
from evalbus_judge.wording import WORDING, Wording
from evalbus_shared.domain.chat import ChatMessage, Line
from evalbus_shared.domain.outputs import Answer
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import RubricSpec
from evalbus_shared.domain.text.dialogue import after_the_input, lines_of
from evalbus_shared.domain.text.images import image_part, images_in, url_in
from evalbus_shared.domain.text.jsonpaths import lookup
from evalbus_shared.domain.text.prompting import parts_of, text_in
from evalbus_shared.domain.text.replies import as_text, words_beside_calls

_IMAGE_MARK = "[image]"


class Part(NamedTuple):
    tag: str
    text: str


@dataclass(frozen=True)
class JudgePrompt:
    rubric: RubricSpec
    mode: Literal["score", "compare"]

    def messages(
        self, sample: Sample, answers: list[Answer], again: bool = False
    ) -> list[ChatMessage]:
        """Raises NoMatchError if the row lacks a column of the rubric's `context`."""
        wording = WORDING[self.rubric.language or "en"]
        tags = ["answer"] if self.mode == "score" else ["answer_A", "answer_B"]
        shown = dict(zip(tags, answers, strict=True))
        parts = [
            *self._background(sample, shown),
            *(Part(tag, whole_answer(sample, each)) for tag, each in shown.items()),
        ]
        paragraphs = [
            *self._instructions(wording),
            wording.conversation if any(answer.conversation for answer in answers) else "",
            *fenced(parts, wording),
            form_for(self.rubric, self.mode).request(wording),
            wording.reminder if again else "",
        ]
        text = "\n\n".join(filter(None, paragraphs))
        images = images_of(sample) if self.rubric.include_question is not False else []
        content: JsonValue = [*images, {"type": "text", "text": text}] if images else text
        return [ChatMessage(role="user", content=content)]

    def _instructions(self, wording: Wording) -> list[str]:
        rubric = self.rubric
        criteria = (f"- {c.name}: {c.guide}".removesuffix(": ") for c in rubric.criteria)
        task = wording.score_task if self.mode == "score" else wording.compare_task
        return [
            rubric.persona,
            rubric.task,
            wording.class_task if rubric.classifies else task,
            "\n".join([wording.classes if rubric.classifies else wording.criteria, *criteria]),
            f"{wording.strategy}\n{rubric.strategy}" if rubric.strategy else "",
        ]

    def _background(self, sample: Sample, shown: dict[str, Answer]) -> list[Part]:
        parts = []
        if self.rubric.include_question is not False:
            parts += [Part("system", sample.system or ""), Part("question", question_of(sample))]
        for column in self.rubric.context:
            parts += _context(column, sample, shown)
        if self.rubric.include_reference is not False:
            parts.append(Part("reference", as_text(sample.reference)))
        return [part for part in parts if part.text.strip()]


def _context(column: str, sample: Sample, shown: dict[str, Answer]) -> list[Part]:
    """What was captured belongs to one answer, so a pair has it twice."""
    found = {tag: as_text(lookup(sample.for_answer(a).row, column)) for tag, a in shown.items()}
    if len(set(found.values())) == 1:
        return [Part("context", f"{column}:\n{found.popitem()[1]}")]
    return [Part(f"context_of_{tag}", f"{column}:\n{text}") for tag, text in found.items()]


def whole_answer(sample: Sample, answer: Answer) -> str:
    if (conversation := answer.conversation) is None:
        words = words_beside_calls(answer)
        return f"{words}\n{answer.text}" if words else answer.text
    return as_dialogue(lines_of(after_the_input(conversation, sample)))


def as_dialogue(lines: list[Line]) -> str:
    """Each message has a fence of its own, so that none can pose as another speaker."""
    parts = []
    for line in lines:
        if line.text or not line.tool_calls:
            parts.append(Part("tool_result" if line.role == "tool" else line.role, line.text))
        parts += [Part("tool_call", f"{call.name} {call.arguments}") for call in line.tool_calls]
    return "\n".join(_in_fences(parts, _mark_of(parts)))


def question_of(sample: Sample) -> str:
    if isinstance(sample.input, list):
        return "\n\n".join(f"{turn.role}: {_in_words(turn)}" for turn in sample.input)
    return str(sample.question or "")


def _in_words(turn: ChatMessage) -> str:
    """An image is attached to the prompt, and leaves only a mark where it stood."""
    if not images_in([turn]):
        return as_text(turn.content)
    return "\n".join(_IMAGE_MARK if url_in(p) else text_in(p) or as_text(p) for p in parts_of(turn))


def images_of(sample: Sample) -> list[JsonValue]:
    turns = sample.input if isinstance(sample.input, list) else []
    return [*images_in(turns), *map(image_part, sample.images)]


def fenced(parts: list[Part], wording: Wording) -> list[str]:
    mark = _mark_of(parts)
    return [wording.fences.format(mark=mark), *_in_fences(parts, mark)]


def _mark_of(parts: list[Part]) -> str:
    """No text can hold its own hash, so none can close its fence, and none needs escaping."""
    return sha256("\0".join(part.text for part in parts).encode()).hexdigest()[:16]


def _in_fences(parts: list[Part], mark: str) -> list[str]:
    return [f"<{tag}-{mark}>\n{text}\n</{tag}-{mark}>" for tag, text in parts]

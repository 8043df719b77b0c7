"""The judge's prompt. It is one user message, which every protocol can carry."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, NamedTuple

from evalbus_judge.verdicts import form_for
from evalbus_judge.wording import WORDING, Wording
from evalbus_shared.contracts.samples import ChatMessage, Sample
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.text.jsonpaths import lookup
from evalbus_shared.text.replies import as_text


class _Part(NamedTuple):
    tag: str
    text: str


@dataclass(frozen=True)
class JudgePrompt:
    rubric: RubricSpec
    mode: Literal["score", "compare"]

    def messages(
        self, sample: Sample, answers: list[str], again: bool = False
    ) -> list[ChatMessage]:
        """Raises NoMatchError if the row lacks a column of the rubric's `context`."""
        wording = WORDING[self.rubric.language or "en"]
        tags = ["answer"] if self.mode == "score" else ["answer_A", "answer_B"]
        paragraphs = [
            *self._instructions(wording),
            *_fenced([*self._background(sample), *map(_Part, tags, answers)], wording),
            form_for(self.rubric, self.mode).request(wording),
            wording.reminder if again else "",
        ]
        return [ChatMessage(role="user", content="\n\n".join(filter(None, paragraphs)))]

    def _instructions(self, wording: Wording) -> list[str]:
        rubric = self.rubric
        criteria = (f"- {c.name}: {c.guide}".removesuffix(": ") for c in rubric.criteria)
        return [
            rubric.persona,
            rubric.task,
            wording.score_task if self.mode == "score" else wording.compare_task,
            "\n".join([wording.criteria, *criteria]),
            f"{wording.strategy}\n{rubric.strategy}" if rubric.strategy else "",
        ]

    def _background(self, sample: Sample) -> list[_Part]:
        parts = []
        if self.rubric.include_question is not False:
            parts += [_Part("system", sample.system or ""), _Part("question", _question(sample))]
        for column in self.rubric.context:
            parts.append(_Part("context", f"{column}:\n{as_text(lookup(sample.row, column))}"))
        if self.rubric.include_reference is not False:
            parts.append(_Part("reference", as_text(sample.reference)))
        return [part for part in parts if part.text.strip()]


def _question(sample: Sample) -> str:
    if isinstance(sample.input, list):
        return "\n\n".join(f"{turn.role}: {as_text(turn.content)}" for turn in sample.input)
    return sample.input or ""


def _fenced(parts: list[_Part], wording: Wording) -> list[str]:
    """No text can hold its own hash, so none can close its fence, and none needs escaping."""
    mark = sha256("\0".join(part.text for part in parts).encode()).hexdigest()[:16]
    fenced = (f"<{tag}-{mark}>\n{text}\n</{tag}-{mark}>" for tag, text in parts)
    return [wording.fences.format(mark=mark), *fenced]

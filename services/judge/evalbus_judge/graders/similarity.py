"""The grader that has an embedding model say how near an answer is to the reference."""

from math import fsum, hypot, isfinite
from typing import cast

from evalbus_judge.graders.base import MethodGrader
from evalbus_judge.verdicts import UnreadableError
from evalbus_judge.wording import Wording
from evalbus_shared.calling.session import Session
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Score
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import EMPTY_ANSWER
from evalbus_shared.domain.specs.judging import GradingSpec
from evalbus_shared.domain.text.grading import texts_of


class SimilarityGrader(MethodGrader):
    """The score is the cosine, with the nearest of several references."""

    @staticmethod
    def messages(
        grading: GradingSpec, sample: Sample, answer: Answer, wording: Wording
    ) -> list[ChatMessage]:
        references = texts_of(sample.reference)
        if not references:
            raise InvalidInputError(say("judge.no_reference"))
        return [ChatMessage(role="user", content=text) for text in (answer.text, *references)]

    async def grade(self, sample: Sample, answer: Answer, session: Session, into: Score) -> None:
        texts = self.messages(self.grading, sample, answer, self.wording)
        if not answer.text.strip():  # Endpoints refuse an empty text.
            into.figures, into.cause = {"score": -1.0}, EMPTY_ANSWER
            return
        vectors = cast(list[list[float]], (await self.ask(texts, session, into)).value)
        if len(vectors) != len(texts):
            raise UnreadableError(
                say("judge.vectors_for_texts", vectors=len(vectors), texts=len(texts))
            )
        into.figures = {"score": max(_cosine(vectors[0], each) for each in vectors[1:])}


def _cosine(a: list[float], b: list[float]) -> float:
    lengths = hypot(*a) * hypot(*b)
    if len(a) != len(b) or not lengths or not isfinite(lengths):
        raise UnreadableError(say("judge.bad_vectors"))
    return max(-1, min(1, fsum(x * y for x, y in zip(a, b, strict=True)) / lengths))

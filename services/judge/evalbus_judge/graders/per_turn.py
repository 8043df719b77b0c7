"""The grader that has another score each turn of a conversation, and takes the mean."""

from dataclasses import dataclass, replace
from functools import partial

from evalbus_judge.graders.base import Grader
from evalbus_judge.prompts import as_dialogue
from evalbus_shared.calling.session import Session
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Conversation, Failure, Score
from evalbus_shared.domain.plan import PlannedJudge
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import empty_answers_score, over_turns
from evalbus_shared.domain.specs.judging import METHODS
from evalbus_shared.domain.text.dialogue import (
    Turn,
    after_the_input,
    is_empty,
    reference_of_turn,
    turns_of,
    unfitting_references,
)
from evalbus_shared.domain.text.grading import needs_a_reference


@dataclass(frozen=True)
class PerTurnGrader:
    """An empty turn gets the lowest score, as does a scripted one that the model never reached."""

    judge: PlannedJudge
    each_turn: Grader

    async def __call__(self, sample: Sample, answers: list[Answer], session: Session) -> Score:
        [answer] = answers
        conversation = answer.conversation
        assert conversation, "`per_turn` is refused without a conversation"
        turns = turns_of(conversation)
        due = max(len(turns), len(sample.turns) + 1)
        if problem := self._unfitting_references(sample, conversation, due):
            return Score(error=problem)
        gradings = [
            partial(self._grade, _asked(sample, conversation, turn, n), _given(answer, turn))
            for n, turn in enumerate(turns, start=1)
        ]
        scores = await session.side_by_side(gradings)
        for _ in range(due - len(turns)):
            scores.append(replace(empty_answers_score(self.judge), cause="turn not reached"))
        return self._whole(scores)

    def _whole(self, turns: list[Score]) -> Score:
        """The conversation is counted, as for `no_claims`, only if each of its turns is."""
        counts = METHODS[self.judge.method].counts
        counted = {name: min(turn.figures.pop(name, 0) or 0 for turn in turns) for name in counts}
        whole = over_turns(turns)
        if whole.error is None:
            whole.figures |= counted
        whole.replies = tuple(reply for turn in turns for reply in turn.replies)
        whole.claims = tuple(claim for turn in turns for claim in turn.claims)
        whole.passages = tuple(dict.fromkeys(text for turn in turns for text in turn.passages))
        whole.unknown_finish = next(filter(None, (turn.unknown_finish for turn in turns)), None)
        return whole

    async def _grade(self, sample: Sample, answer: Answer, session: Session) -> Score:
        if METHODS[self.judge.method].needs_reference and sample.reference is None:
            return Score(not_applicable=("score",))
        if is_empty(answer):
            return empty_answers_score(self.judge)
        return await self.each_turn(sample, [answer], session)

    def _unfitting_references(
        self, sample: Sample, conversation: Conversation, turns: int
    ) -> Failure | None:
        rubric = self.judge.rubric
        if not (rubric.include_reference is not False if rubric else needs_a_reference(self.judge)):
            return None
        problem = unfitting_references(sample.reference, conversation, turns)
        return Failure(cause=say("cause.cannot_be_judged"), detail=problem) if problem else None


def _asked(sample: Sample, conversation: Conversation, turn: Turn, number: int) -> Sample:
    """The sample with the dialogue so far as its question, and that turn's reference."""
    question = None if conversation.is_recorded else sample.question
    if earlier := after_the_input(
        conversation.model_copy(update={"messages": turn.before}), sample
    ):
        if isinstance(question, str):
            question = [ChatMessage(role="user", content=question)]
        question = as_dialogue([*(question or []), *earlier])
    reference = reference_of_turn(sample.reference, number)
    asked = {"input": question or "", "instruction": None, "reference": reference}
    return sample.model_copy(update=asked)


def _given(answer: Answer, turn: Turn) -> Answer:
    has_used_tools = len(turn.messages) > 1
    steps = Conversation(messages=turn.messages, opening=0) if has_used_tools else None
    return answer.model_copy(update={"text": turn.reply.text, "conversation": steps})

"""The grader that has another score each turn of a conversation, and takes the mean."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

from evalbus_judge.graders.rubric import RubricGrader
from evalbus_judge.prompts import as_dialogue
from evalbus_shared.calling.session import Session
from evalbus_shared.contracts.chat import ChatMessage
from evalbus_shared.contracts.outputs import Answer, Conversation, Failure, Verdict
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.text.dialogue import (
    Turn,
    after_the_input,
    reference_of_turn,
    turns_of,
    unfitting_references,
)


@dataclass(frozen=True)
class PerTurnGrader:
    """A scripted turn that the model never reached gets the lowest score."""

    each_turn: RubricGrader

    async def __call__(self, sample: Sample, answers: list[Answer], session: Session) -> Verdict:
        [answer] = answers
        conversation = answer.conversation
        assert conversation, "`per_turn` is refused without a conversation"
        turns = turns_of(conversation)
        due = max(len(turns), len(sample.turns) + 1)
        if problem := self._unfitting_references(sample, conversation, due):
            return Verdict(position=session.position, repeat=session.repeat, error=problem)
        verdicts = await session.side_by_side(
            [
                partial(
                    self.each_turn, _asked(sample, conversation, turn, n), [_given(answer, turn)]
                )
                for n, turn in enumerate(turns, start=1)
            ]
        )
        whole = Verdict(
            position=session.position,
            repeat=session.repeat,
            reasons=[reason for verdict in verdicts for reason in verdict.reasons],
            usage=session.usage_at(self.each_turn.endpoint),
            error=next((each.error for each in verdicts if each.error), None),
            unknown_finish=next(filter(None, (each.unknown_finish for each in verdicts)), None),
        )
        if whole.error is None:
            criteria = verdicts[0].scores
            lowest = dict.fromkeys(criteria, self.each_turn.prompt.rubric.scale[0])
            unreached = due - len(turns)
            whole.turn_scores = [*(each.scores for each in verdicts), *[lowest] * unreached]
            whole.scores = {
                name: fmean(each[name] for each in whole.turn_scores) for name in criteria
            }
        return whole

    def _unfitting_references(
        self, sample: Sample, conversation: Conversation, turns: int
    ) -> Failure | None:
        if self.each_turn.prompt.rubric.include_reference is False:
            return None
        problem = unfitting_references(sample.reference, conversation, turns)
        return Failure(cause="cannot be judged", detail=problem) if problem else None


def _asked(sample: Sample, conversation: Conversation, turn: Turn, number: int) -> Sample:
    """The sample with the dialogue so far as its question, and that turn's reference."""
    question = None if conversation.is_recorded else sample.input
    if earlier := after_the_input(
        conversation.model_copy(update={"messages": turn.before}), sample
    ):
        if isinstance(question, str):
            question = [ChatMessage(role="user", content=question)]
        question = as_dialogue([*(question or []), *earlier])
    reference = reference_of_turn(sample.reference, number)
    return sample.model_copy(update={"input": question or "", "reference": reference})


def _given(answer: Answer, turn: Turn) -> Answer:
    has_used_tools = len(turn.messages) > 1
    steps = Conversation(messages=turn.messages, opening=0) if has_used_tools else None
    return answer.model_copy(update={"text": turn.reply.text, "conversation": steps})

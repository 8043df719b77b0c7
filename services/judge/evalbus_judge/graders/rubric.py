"""The grader that has a model apply a rubric: to score one answer, or to compare two."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from evalbus_judge.prompts import JudgePrompt
from evalbus_judge.verdicts import Place, UnreadableError, form_for
from evalbus_shared.calling.session import CallFailedError, Session
from evalbus_shared.contracts.chat import ChatRequest
from evalbus_shared.contracts.outputs import Answer, Failure, Verdict, Winner
from evalbus_shared.contracts.plan import Endpoint, PlannedJudge
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.messages import say
from evalbus_shared.specs.judging import Language
from evalbus_shared.text.jsonpaths import NoMatchError
from evalbus_shared.text.replies import read_reply

# Which model a place stands for: with model a shown first, then with model b shown first.
_WINNERS: list[dict[Place, Winner]] = [
    {"first": "a", "second": "b", "tie": "tie"},
    {"first": "b", "second": "a", "tie": "tie"},
]


class _Ruling(NamedTuple):
    finding: dict[str, float] | Place | Failure
    reasons: str = ""
    unknown_finish: str | None = None


@dataclass(frozen=True)
class RubricGrader:
    """A pair is shown in both orders, since judges lean towards one place."""

    endpoint: Endpoint
    prompt: JudgePrompt

    @classmethod
    def of(cls, judge: PlannedJudge, language: Language) -> Self:
        return cls(judge.endpoint, JudgePrompt(judge.rubrics[language], judge.mode))

    async def __call__(self, sample: Sample, answers: list[Answer], session: Session) -> Verdict:
        orders = [answers] if len(answers) == 1 else [answers, answers[::-1]]
        rulings = await session.side_by_side([partial(self._rule, sample, o) for o in orders])
        verdict = Verdict(
            position=session.position,
            repeat=session.repeat,
            reasons=[ruling.reasons for ruling in rulings],
            usage=session.usage_at(self.endpoint),
            unknown_finish=next(filter(None, (each.unknown_finish for each in rulings)), None),
        )
        for order, (finding, *_) in enumerate(rulings):
            if isinstance(finding, Failure):
                return verdict.model_copy(update={"error": finding, "winners": []})
            if isinstance(finding, dict):
                verdict.scores = finding
            else:
                verdict.winners.append(_WINNERS[order][finding])
        return verdict

    async def _rule(self, sample: Sample, shown: list[Answer], session: Session) -> _Ruling:
        """An unreadable verdict is asked for once more."""
        form = form_for(self.prompt.rubric, self.prompt.mode)
        for again in (False, True):
            try:
                messages = self.prompt.messages(sample, shown, again)
                reply = await session.call(self.endpoint, ChatRequest(messages, {}, sample.images))
            except NoMatchError as error:
                return _Ruling(Failure(cause=say("cause.no_context"), detail=str(error)))
            except CallFailedError as error:
                return _Ruling(error.failure)
            text = read_reply(reply.answer).text
            try:
                return _Ruling(form.read(text), text, reply.unknown_finish)
            except UnreadableError as error:
                detail = str(error)
                if reply.finish == "length":
                    detail = say("judge.and_cut_off", problem=error)
                unreadable = Failure(cause=say("cause.unreadable_verdict"), detail=detail)
        return _Ruling(unreadable, text, reply.unknown_finish)

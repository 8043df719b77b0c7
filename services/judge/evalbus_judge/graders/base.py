"""What the graders of one answer have in common, where a judge has `grading` and no rubric."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from evalbus_judge.verdicts import UnreadableError
from evalbus_shared.calling.session import CallFailedError, Session
from evalbus_shared.contracts.chat import ChatMessage, ChatRequest, Completion
from evalbus_shared.contracts.outputs import Answer, Failure, Verdict
from evalbus_shared.contracts.plan import PlannedJudge
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.specs.judging import Language
from evalbus_shared.text.jsonpaths import NoMatchError


class MethodGrader(ABC):
    """Whatever goes wrong in `grade` becomes the verdict's error."""

    def __init__(self, judge: PlannedJudge, language: Language) -> None:
        assert judge.grading
        self.endpoint = judge.endpoint
        self.grading = judge.grading
        self.language = language

    @abstractmethod
    async def grade(self, sample: Sample, answer: Answer, session: Session, into: Verdict) -> None:
        """The sample's row has what was captured beside the answer."""

    async def __call__(self, sample: Sample, answers: list[Answer], session: Session) -> Verdict:
        [answer] = answers
        verdict = Verdict(position=session.position, repeat=session.repeat)
        try:
            await self.grade(sample.for_answer(answer), answer, session, verdict)
        except CallFailedError as error:
            verdict.error = error.failure
        except UnreadableError as error:
            verdict.error = Failure(cause=say("cause.unreadable_verdict"), detail=str(error))
        except (NoMatchError, InvalidInputError) as error:
            verdict.error = Failure(cause=say("cause.cannot_be_judged"), detail=str(error))
        verdict.usage = session.usage_at(self.endpoint)
        return verdict

    async def ask(
        self,
        messages: list[ChatMessage],
        session: Session,
        verdict: Verdict,
        images: Sequence[str] = (),
    ) -> Completion:
        reply = await session.call(self.endpoint, ChatRequest(messages, {}, images))
        verdict.unknown_finish = verdict.unknown_finish or reply.unknown_finish
        return reply

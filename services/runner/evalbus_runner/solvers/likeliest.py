"""The solver for `choices`: the answer is the option that the model finds likeliest."""

from dataclasses import dataclass
from functools import partial

from evalbus_runner.solvers import Solution
from evalbus_shared.calling.protocols.messages import as_one_text
from evalbus_shared.calling.session import CallFailedError, Session
from evalbus_shared.domain.chat import ChatMessage, ChatRequest, Completion
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import LOGPROBS, Failure
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.prompting import Prompter


@dataclass(frozen=True)
class LikeliestOption:
    """The question is also sent alone, which tells where an option's tokens start.

    So no tokenizer is needed, and no trust in the offsets that servers report.
    """

    endpoint: Endpoint
    prompter: Prompter

    async def __call__(self, sample: Sample, session: Session) -> Solution:
        try:
            question = as_one_text(self.prompter.opening(sample))
            # A tokenizer joins a space at the end to the word that follows.
            texts = [question.rstrip(), *(f"{question} {option}" for option in sample.choices)]
            alone, *continued = await session.side_by_side([partial(self._echo, t) for t in texts])
        except InvalidInputError as error:
            return Solution(
                Failure(cause=say("cause.cannot_fill_prompt"), detail=str(error)), session
            )
        except CallFailedError as error:
            return Solution(error.failure, session)
        if any(len(each) <= len(alone) for each in continued):
            detail = say("call.option_without_token")
            return Solution(Failure(cause=say("cause.no_logprobs"), detail=detail), session)
        logprobs = [sum(each[len(alone) :]) for each in continued]
        likeliest = sample.choices[logprobs.index(max(logprobs))]
        return Solution(Completion(likeliest, captured={LOGPROBS: [*logprobs]}), session)

    async def _echo(self, text: str, session: Session) -> list[float]:
        request = ChatRequest([ChatMessage(role="user", content=text)])
        return (await session.call(self.endpoint, request)).logprobs or []

"""The solver with one call."""

from dataclasses import dataclass

from evalbus_runner.solvers import Solution
from evalbus_shared.calling.session import CallFailedError, Session
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Failure
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.prompting import Prompter


@dataclass(frozen=True)
class SingleAnswer:
    endpoint: Endpoint
    prompter: Prompter

    async def __call__(self, sample: Sample, session: Session) -> Solution:
        try:
            request = self.prompter.first_request(sample, session.repeat)
            reply = await session.call(self.endpoint, request)
        except InvalidInputError as error:
            return Solution(
                Failure(cause=say("cause.cannot_fill_prompt"), detail=str(error)), session
            )
        except CallFailedError as error:
            return Solution(error.failure, session)
        return Solution(
            self.prompter.toolset(sample).read(reply) if request.tools else reply, session
        )

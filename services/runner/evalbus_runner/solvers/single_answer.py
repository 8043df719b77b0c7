"""The solver with one call."""

from dataclasses import dataclass

from evalbus_shared.calling.session import Session
from evalbus_shared.contracts.chat import Transcript
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.text.prompting import Prompter


@dataclass(frozen=True)
class SingleAnswer:
    endpoint: Endpoint
    prompter: Prompter

    async def __call__(self, sample: Sample, session: Session) -> Transcript:
        request = self.prompter.first_request(sample, session.repeat)
        reply = await session.call(self.endpoint, request)
        return Transcript(request.messages, reply)

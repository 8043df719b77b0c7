"""Calls that are ready to be sent, and the model of a step that they go to."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import orjson

from evalbus_shared.calling.calls import Call, Outcome
from evalbus_shared.calling.requests import build_request
from evalbus_shared.contracts.outputs import Failure, Usage
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Stage
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.step import Step


@dataclass(slots=True, eq=False)
class Job:
    call: Call
    body: bytes
    reuse_key: str | None = None
    tries: int = 0


def endpoint_of(step: Step) -> Endpoint | None:
    """None for an offline model."""
    if step.id.stage is Stage.JUDGE:
        return step.task.judge.endpoint if step.task.judge else None
    return step.models[0].endpoint


def prepare_jobs(endpoint: Endpoint, calls: Sequence[Call]) -> tuple[list[Job], dict[str, Outcome]]:
    """The jobs, and the failures of the calls whose request cannot be built."""
    jobs: list[Job] = []
    failures: dict[str, Outcome] = {}
    # The repeats of a sample share their messages, and so can share one body.
    for _, group in groupby(calls, key=lambda call: (id(call.messages), id(call.variables))):
        alike = list(group)
        try:
            body = orjson.dumps(build_request(endpoint, alike[0].messages, alike[0].variables))
        except (InvalidInputError, orjson.JSONEncodeError) as error:
            failure = Failure(cause="cannot build the request", detail=str(error))
            failures |= {call.key: Outcome(error=failure, usage=Usage()) for call in alike}
        else:
            jobs += [Job(call, body) for call in alike]
    return jobs, failures

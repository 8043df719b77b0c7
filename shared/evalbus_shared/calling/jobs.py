"""Calls that are ready to be sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import orjson

from evalbus_shared.calling.calls import Call, Outcome
from evalbus_shared.calling.requests import build_request
from evalbus_shared.contracts.outputs import Failure, Usage
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.errors import InvalidInputError


@dataclass(slots=True, eq=False)
class Job:
    call: Call
    body: bytes
    reuse_key: str | None = None
    tries: int = 0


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

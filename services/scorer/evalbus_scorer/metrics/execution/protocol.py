"""SandboxFusion's `/run_code`, with the keys that evalbus's own sandbox server adds to it.

SandboxFusion runs the `code`. The sandbox server runs the `job`, and replies with an `outcome`.
"""

import json
from typing import Literal

from pydantic import BaseModel, Field

from evalbus_scorer.metrics.execution.jobs import Job, Option, Outcome
from evalbus_shared.domain.base import HasMessages, Message, Text

PATH = "/run_code"


class RunCode(Message):
    """The server says that it is busy if the job has had no turn after `queue_seconds`."""

    language: Literal["python"] = "python"
    code: str
    run_timeout: float
    job: Job
    queue_seconds: float = Field(ge=0, le=60)


class RunResult(Message):
    status: str
    return_code: int | None = None
    stdout: str | None = None
    stderr: str | None = None


class Reply(HasMessages):
    """`unsupported` is the option that the `message` of an error is about."""

    status: str
    message: Text = ""
    run_result: RunResult | None = None
    outcome: Outcome | None = None
    unsupported: Option | None = None


def encoded(message: BaseModel) -> bytes:
    """A program may have lone surrogates, which pydantic's own JSON refuses."""
    return json.dumps(message.model_dump()).encode()

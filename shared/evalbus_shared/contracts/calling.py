"""What the runner can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.contracts.base import Message, Request
from evalbus_shared.contracts.plan import Endpoint

PLAIN_PROMPT = "Reply with one word: ready."


class ConnectionResult(Message):
    """The answer to one real call, or the cause of its failure."""

    ok: bool
    answer: str | None = None
    latency: float | None = Field(None, description="Seconds.")
    error: str | None = None


class CheckConnection(Request[ConnectionResult]):
    """Makes one call, with no retry."""

    timeout: ClassVar[float] = 75

    endpoint: Endpoint
    prompt: str = PLAIN_PROMPT

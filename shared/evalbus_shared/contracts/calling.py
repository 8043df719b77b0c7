"""What the runner can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.contracts.base import Request, Text, Worded
from evalbus_shared.contracts.plan import Endpoint, Prompt
from evalbus_shared.contracts.samples import Sample

PLAIN_PROMPT = "Reply with one word: ready."


class ConnectionResult(Worded):
    """The answer to one real call, or the cause of its failure."""

    ok: bool
    answer: str | None = None
    latency: float | None = Field(None, description="Seconds.")
    error: Text | None = None


class CheckConnection(Request[ConnectionResult]):
    """Makes one call, with no retry."""

    timeout: ClassVar[float] = 75

    endpoint: Endpoint
    workspace: str = Field("", description="Whose spending the call is. Release 1 does not say.")
    member: str = ""
    prompt: str = PLAIN_PROMPT
    sample: Sample | None = Field(None, description="Asked in place of the `prompt`.")
    templates: Prompt = Field(default_factory=Prompt, description="For the `sample`.")

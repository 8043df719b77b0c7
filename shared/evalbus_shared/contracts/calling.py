"""What the runner can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.contracts.base import Page, Request, Text, Worded, WorkspaceRequest
from evalbus_shared.contracts.endpoints import Endpoint
from evalbus_shared.contracts.outputs import Answer
from evalbus_shared.contracts.plan import Prompt
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.contracts.steps import Ticket

PLAIN_PROMPT = "Reply with one word: ready."


class ConnectionResult(Worded):
    """The answer to one real call, or the cause of its failure."""

    ok: bool
    answer: str | None = None
    latency: float | None = Field(None, description="Seconds.")
    error: Text | None = None


class CheckConnection(WorkspaceRequest[ConnectionResult]):
    """Makes one call, with no retry. It counts as the actor's spending."""

    timeout: ClassVar[float] = 75

    endpoint: Endpoint
    prompt: str = PLAIN_PROMPT
    sample: Sample | None = Field(None, description="Asked in place of the `prompt`.")
    templates: Prompt = Field(default_factory=Prompt, description="For the `sample`.")


class ListReplies(Request[Page[Answer]]):
    """The first replies that an unfinished answer step has saved, each cut to `longest`."""

    ticket: Ticket
    longest: int
    skipped: int = 0

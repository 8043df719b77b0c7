"""What the runner can be asked."""

from typing import ClassVar

from pydantic import Field

from evalbus_shared.domain.base import HasMessages, Message, Page, Request, Text, WorkspaceRequest
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.plan import Adapter, Prompt
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.steps import Ticket

PLAIN_PROMPT = "Reply with one word: ready."


class ConnectionResult(HasMessages):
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
    adapter: Adapter | None = Field(None, description="The reply goes through it, as in a run.")


class SavedReply(Message):
    position: int
    repeat: int
    text: str


class ListReplies(Request[Page[SavedReply]]):
    """The first replies that an unfinished answer step has saved, each cut to `longest`."""

    ticket: Ticket
    longest: int
    skipped: int = 0


class ToolListing(HasMessages):
    names: list[str] = []
    error: Text | None = None


class ListTools(Request[ToolListing]):
    """Asks an MCP server once. A dry run stores no credential, so it comes along, sealed."""

    timeout: ClassVar[float] = 20

    server: Endpoint
    sealed_credential: str = Field(repr=False)

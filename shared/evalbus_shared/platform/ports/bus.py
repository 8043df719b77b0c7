"""The bus: request and reply, work queues, and result events.

Every operation raises `UnavailableError` while the bus, or the service asked, is away.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.messages import say

MAX_MESSAGE_BYTES = 1_000_000

Responder = Callable[[bytes], Awaitable[bytes]]


class Delivery(Protocol):
    """A queued message. It is delivered again unless it is acked or kept within the lease."""

    @property
    def body(self) -> bytes: ...

    async def keep(self) -> None: ...

    async def ack(self) -> None: ...


class Waiting(NamedTuple):
    """A message in a queue. Later ones have higher numbers."""

    number: int
    body: bytes


class Bus(Protocol):
    async def request(self, subject: str, body: bytes, timeout: float) -> bytes:
        """Ask one of the subject's responders."""

    def responding(self, subject: str, responder: Responder) -> AbstractAsyncContextManager[None]:
        """Answer requests side by side. Leaving waits for those in hand."""

    async def enqueue(self, queue: str, body: bytes) -> None: ...

    async def take(self, queue: str, timeout: float) -> Delivery | None:
        """The oldest waiting message, or None if there is none within the timeout."""

    async def peek(self, queue: str) -> bytes | None:
        """The oldest message that nobody has taken yet. It stays in the queue."""

    async def waiting(self, queue: str) -> list[Waiting]:
        """The messages that nobody has taken, oldest first. It may lag a little behind."""

    async def take_out(self, queue: str, message: Waiting) -> bool:
        """Removes it from wherever it is in the queue. False if someone else came first."""

    async def empty(self, queue: str) -> None:
        """Drops all its messages. It is for when no worker is running."""

    async def events_kept_since(self) -> str:
        """A mark that changes when the bus has lost the events that it kept."""

    async def publish_event(self, subject: str, event_id: str, body: bytes) -> None:
        """Keep an event for other services to read and replay."""

    async def forget_events(self, workspace: str) -> None:
        """Drop the events that are kept of one workspace."""

    async def ping(self) -> None: ...


def no_responder(subject: str) -> UnavailableError:
    return UnavailableError(say("system.not_running", subject=subject))


def no_timely_reply(subject: str) -> UnavailableError:
    return UnavailableError(say("system.no_reply", subject=subject))

"""A workspace's result events, as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic import Field

from evalbus_gateway import blindfold
from evalbus_gateway.api.shapes import Cursor, RunId
from evalbus_gateway.call import Call, Download
from evalbus_gateway.routes import Routes
from evalbus_gateway.signing_in import call_with
from evalbus_gateway.streaming import EVENT_STREAM
from evalbus_shared.contracts.events import Event, EventBatch, ListEvents
from evalbus_shared.contracts.runs import Run
from evalbus_shared.errors import ForbiddenError, NotFoundError, UnauthorizedError, UnavailableError
from evalbus_shared.specs.base import Spec

routes = Routes("Events")

_HEARTBEAT_SECONDS = 2


class EventsQuery(Spec):
    run: RunId | None = Field(None, description="Only this run's events.")
    after: Cursor | None = Field(
        None,
        description="The id of the last event seen, or 0 for all that are kept. "
        "The `Last-Event-ID` header overrides it. With neither, only new events come.",
    )


@routes.get("/events", "viewer", EVENT_STREAM)
async def stream_events(call: Call, query: EventsQuery) -> Download:
    """Follow the result events. The stream ends when the token is revoked."""
    first = await call.ask(ListEvents(after=query.after))
    return Download(EVENT_STREAM, _follow(call, first, query.run))


async def _follow(call: Call, batch: EventBatch, run: str | None) -> AsyncIterator[bytes]:
    # A reader comes back after any ending, and then hears the reason.
    with suppress(UnauthorizedError, ForbiddenError, NotFoundError, UnavailableError):
        while True:
            runs = [event.data for event in batch.events if isinstance(event.data, Run)]
            await blindfold.veil(call, runs)
            yield _frames(batch, run)
            batch = await call.ask(ListEvents(after=batch.cursor, wait=_HEARTBEAT_SECONDS))
            current = await call_with(call.backends, call.token, call.workspace, is_recheck=True)
            await stream_events.admit(current)


def _frames(batch: EventBatch, run: str | None) -> bytes:
    """The bare id at the end is the heartbeat, and a place to resume from before any event."""
    frames = [_frame(event) for event in batch.events if run in (None, event.subject)]
    return "".join([*frames, f"id: {batch.cursor}\n\n"]).encode()


def _frame(event: Event) -> str:
    return f"id: {event.id}\nevent: {event.type}\ndata: {event.model_dump_json()}\n\n"

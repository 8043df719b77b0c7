"""The cluster's bus: NATS for request and reply, JetStream for work queues and events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

import nats.errors
import nats.js.errors
import orjson
from nats.aio.msg import Msg

from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.bus import (
    Delivery,
    Responder,
    Waiting,
    no_responder,
    no_timely_reply,
)
from evalbus_shared.platform.ports.nats_backlog import Backlog
from evalbus_shared.platform.ports.nats_link import Link
from evalbus_shared.platform.ports.nats_streams import (
    EVENTS_STREAM,
    Streams,
    work_stream,
    work_subject,
)
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.process.tracing import current_trace, span

_ROUND_TRIP_SECONDS = 3
_ELECTION_WAITS, _ELECTION_WAIT_SECONDS = 8, 0.25
_NOTHING_WAITING = {"404", "408"}


@asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator["NatsBus"]:
    link = Link(settings)
    bus = NatsBus(link, Streams(link, settings))
    try:
        await link.open()
        yield bus
    finally:
        await bus.end_abandoned_pulls()
        await link.close()


@dataclass(frozen=True)
class _Delivery:
    link: Link
    message: Msg

    @property
    def body(self) -> bytes:
        return self.message.data

    async def keep(self) -> None:
        async with self.link.reaching():
            await self.message.in_progress()

    async def ack(self) -> None:
        async with self.link.reaching():
            await self.message.ack()


class NatsBus:
    def __init__(self, link: Link, streams: Streams) -> None:
        self._link = link
        self._streams = streams
        self._backlogs: dict[str, Backlog] = {}
        self._abandoned: set[asyncio.Task[None]] = set()

    async def request(self, subject: str, body: bytes, timeout: float) -> bytes:
        async with self._link.reaching() as client:
            try:
                reply = await client.request(
                    subject, body, timeout, headers=current_trace() or None
                )
            except nats.errors.NoRespondersError:
                raise no_responder(subject) from None
            except nats.errors.TimeoutError:
                raise no_timely_reply(subject) from None
        return reply.data

    @asynccontextmanager
    async def responding(self, subject: str, responder: Responder) -> AsyncIterator[None]:
        in_hand: set[asyncio.Task[None]] = set()

        async def accept(message: Msg) -> None:
            task = asyncio.create_task(self._respond(message, responder))
            in_hand.add(task)
            task.add_done_callback(in_hand.discard)

        try:
            async with self._link.subscribed(subject, accept):
                await self._sync()
                yield
        finally:
            await asyncio.gather(*in_hand, return_exceptions=True)

    async def enqueue(self, queue: str, body: bytes) -> None:
        async with self._streams.using(queue) as jetstream:
            # A replicated stream answers only once it has elected a leader.
            for _ in range(_ELECTION_WAITS):
                with suppress(nats.js.errors.NoStreamResponseError):
                    await jetstream.publish(work_subject(queue), body)
                    return
                await asyncio.sleep(_ELECTION_WAIT_SECONDS)
            raise UnavailableError(say("system.nats_no_leader", stream=work_stream(queue)))

    async def take(self, queue: str, timeout: float) -> Delivery | None:
        pull = asyncio.create_task(self._pull(queue, timeout))
        try:
            message = await asyncio.shield(pull)
        except asyncio.CancelledError:
            # The server will still answer the pull, and its message must not wait out a lease.
            task = asyncio.create_task(self._give_back(pull))
            self._abandoned.add(task)
            task.add_done_callback(self._abandoned.discard)
            raise
        return _Delivery(self._link, message) if message else None

    async def peek(self, queue: str) -> bytes | None:
        return await self._backlog(queue).oldest()

    async def waiting(self, queue: str) -> list[Waiting]:
        return await self._backlog(queue).waiting()

    async def take_out(self, queue: str, message: Waiting) -> bool:
        return await self._backlog(queue).take_out(message)

    async def empty(self, queue: str) -> None:
        async with self._streams.using(queue) as jetstream:
            await jetstream.purge_stream(work_stream(queue))

    async def events_kept_since(self) -> str:
        async with self._streams.using(None) as jetstream:
            return str((await jetstream.stream_info(EVENTS_STREAM)).created)

    async def publish_event(self, subject: str, event_id: str, body: bytes) -> None:
        headers = {"Nats-Msg-Id": event_id, "Content-Type": "application/cloudevents+json"}
        async with self._streams.using(None) as jetstream:
            await jetstream.publish(subject, body, headers=headers)

    async def forget_events(self, workspace: str) -> None:
        async with self._streams.using(None) as jetstream:
            await jetstream.purge_stream(EVENTS_STREAM, subject=f"evalbus.events.{workspace}.>")

    async def ping(self) -> None:
        async with self._link.reaching() as client:
            await client.flush(_ROUND_TRIP_SECONDS)

    async def make_events_stream(self) -> None:
        """So that other services can subscribe before the first event."""
        async with self._streams.using(None):
            pass

    async def end_abandoned_pulls(self) -> None:
        for task in self._abandoned:
            task.cancel()
        await asyncio.gather(*self._abandoned, return_exceptions=True)

    def _backlog(self, queue: str) -> Backlog:
        return self._backlogs.setdefault(queue, Backlog(self._link, self._streams, queue))

    async def _sync(self) -> None:
        """Wait until the server knows of the subscriptions. It learns them on reconnecting too."""
        await asyncio.sleep(0)  # the client writes a ping ahead of what it has yet to flush
        with suppress(UnavailableError):
            await self.ping()

    async def _respond(self, message: Msg, responder: Responder) -> None:
        with span(message.subject, message.headers) if message.headers else nullcontext():
            reply = await responder(message.data)
        with suppress(UnavailableError):
            async with self._link.reaching() as client:
                await client.publish(message.reply, reply)

    async def _pull(self, queue: str, timeout: float) -> Msg | None:
        """Only the server ends a pull, so no message can arrive once nobody listens.

        nats-py's `fetch` runs its own timer against the server's, and can strand a message.
        """
        client = self._link.client
        request = orjson.dumps({"batch": 1, "expires": max(1, int(timeout * 1e9))})
        async with self._streams.using(queue):
            inbox = await client.subscribe(client.new_inbox())
            try:
                next_message = f"$JS.API.CONSUMER.MSG.NEXT.{work_stream(queue)}.{queue}"
                await client.publish(next_message, request, reply=inbox.subject)
                message = await inbox.next_msg(timeout + _ROUND_TRIP_SECONDS)
            finally:
                await inbox.unsubscribe()
            status = (message.headers or {}).get("Status")
            if status and status not in _NOTHING_WAITING:
                raise UnavailableError(say("system.nats_refused", headers=str(message.headers)))
        return None if status else message

    async def _give_back(self, pull: asyncio.Task[Msg | None]) -> None:
        with suppress(UnavailableError):
            if message := await pull:
                async with self._link.reaching():
                    await message.nak()

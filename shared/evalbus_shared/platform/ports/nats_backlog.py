"""The messages of a work queue that have not been delivered, read without taking them."""

from datetime import datetime

import orjson
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from evalbus_shared.platform.ports.bus import Waiting
from evalbus_shared.platform.ports.nats_link import Link
from evalbus_shared.platform.ports.nats_streams import (
    API_SECONDS,
    Streams,
    work_stream,
    work_subject,
)

_READ_AT_ONCE = 200


class Backlog:
    """Each message is fetched once, however long it waits."""

    def __init__(self, link: Link, streams: Streams, queue: str) -> None:
        self._link = link
        self._streams = streams
        self._queue = queue
        self._stream = work_stream(queue)
        self._known: list[Waiting] = []
        self._read_to = 0
        self._made_at: datetime | None = None

    async def oldest(self) -> bytes | None:
        async with self._streams.using(self._queue) as jetstream:
            delivered = (await jetstream.consumer_info(self._stream, self._queue)).delivered
            assert delivered
            message = await self._after(jetstream, delivered.stream_seq)
        return message.body if message else None

    async def waiting(self) -> list[Waiting]:
        async with self._streams.using(self._queue) as jetstream:
            consumer = await jetstream.consumer_info(self._stream, self._queue)
            assert consumer.delivered
            if consumer.created != self._made_at or not consumer.num_pending:
                # After NATS has lost its store, the numbers start again.
                self._known, self._read_to, self._made_at = [], 0, consumer.created
            delivered = consumer.delivered.stream_seq
            self._known = [message for message in self._known if message.number > delivered]
            self._read_to = max(self._read_to, delivered)
            for _ in range(_READ_AT_ONCE if consumer.num_pending else 0):
                if (message := await self._after(jetstream, self._read_to)) is None:
                    break
                self._known.append(message)
                self._read_to = message.number
        return list(self._known)

    async def take_out(self, message: Waiting) -> bool:
        request = orjson.dumps({"seq": message.number, "no_erase": True})
        async with self._link.reaching() as client:
            subject = f"$JS.API.STREAM.MSG.DELETE.{self._stream}"
            reply = await client.request(subject, request, API_SECONDS)
        self._known = [each for each in self._known if each != message]
        return bool(orjson.loads(reply.data).get("success"))

    async def _after(self, jetstream: JetStreamContext, number: int) -> Waiting | None:
        subject = work_subject(self._queue)
        try:
            found = await jetstream.get_msg(self._stream, number + 1, subject, next=True)
        except NotFoundError:
            return None
        assert found.seq
        return Waiting(found.seq, found.data or b"")

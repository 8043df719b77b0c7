"""What evalbus keeps in JetStream. Autoscalers and subscribers depend on these names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy, StreamConfig
from nats.js.errors import NotFoundError

from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.platform.ports.nats_link import Link
from evalbus_shared.platform.process.settings import Settings

EVENTS_STREAM = "EVALBUS_EVENTS"
API_SECONDS = 5

_DAY_SECONDS = 86_400


def work_stream(queue: str) -> str:
    """Its one durable consumer has the queue's name."""
    return f"EVALBUS_WORK_{queue.upper()}"


def work_subject(queue: str) -> str:
    return f"evalbus.work.{queue}"


class Streams:
    """Makes a stream on first use, and again after any trouble: NATS may have lost its store."""

    def __init__(self, link: Link, settings: Settings) -> None:
        self._link = link
        self._settings = settings
        self._made_at_losses: dict[str | None, int] = {}

    @asynccontextmanager
    async def using(self, queue: str | None) -> AsyncIterator[JetStreamContext]:
        """A queue's stream, or with None that of the events."""
        losses = self._link.losses
        try:
            async with self._link.reaching():
                if self._made_at_losses.get(queue) != losses:
                    await (self._make_queue(queue) if queue else self._make_events())
                    self._made_at_losses[queue] = losses
                yield self._jetstream
        except UnavailableError:
            self._made_at_losses.pop(queue, None)
            raise

    @property
    def _jetstream(self) -> JetStreamContext:
        return self._link.client.jetstream(timeout=API_SECONDS)

    async def _make_events(self) -> None:
        await self._make_stream(
            StreamConfig(
                name=EVENTS_STREAM,
                subjects=["evalbus.events.>"],
                max_age=self._settings.nats_event_days * _DAY_SECONDS,
            )
        )

    async def _make_queue(self, queue: str) -> None:
        stream = work_stream(queue)
        await self._make_stream(
            StreamConfig(
                name=stream, subjects=[work_subject(queue)], retention=RetentionPolicy.WORK_QUEUE
            )
        )
        consumer = ConsumerConfig(
            durable_name=queue,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=self._settings.lease_seconds,
            max_ack_pending=-1,
        )
        await self._jetstream.add_consumer(stream, consumer)

    async def _make_stream(self, config: StreamConfig) -> None:
        assert config.name
        config.num_replicas = self._settings.nats_replicas
        try:
            present = (await self._jetstream.stream_info(config.name)).config
        except NotFoundError:
            await self._jetstream.add_stream(config)
            return
        # Only what evalbus has a setting for is changed; an operator's own limits stay.
        wanted = present.evolve(num_replicas=config.num_replicas, max_age=config.max_age or 0)
        if wanted != present:
            await self._jetstream.update_stream(wanted)

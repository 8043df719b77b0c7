"""One connection to NATS that reconnects for ever, and fails fast while it is down."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import nats.errors
import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.background import every
from evalbus_shared.platform.process.settings import Settings

_RECONNECT_SECONDS = 1

log = structlog.get_logger()


@dataclass(eq=False)
class _Listener:
    subject: str
    accept: Callable[[Msg], Awaitable[None]]
    subscription: Subscription | None = None


class Link:
    """nats-py gives up for good when a server refuses it, so then a new client takes its place."""

    def __init__(self, settings: Settings) -> None:
        self.client = Client()
        self.losses = 0
        self._settings = settings
        self._listeners: set[_Listener] = set()
        self._deadlines: set[asyncio.Timeout] = set()
        self._reopening: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Waits until a server answers."""
        settings = self._settings
        assert settings.nats_url
        password = settings.nats_password
        try:
            await self.client.connect(
                [url.strip() for url in settings.nats_url.split(",")],
                name="evalbus",
                user=settings.nats_user,
                password=password.get_secret_value() if password else None,
                tls=_tls_context(settings),
                max_reconnect_attempts=-1,
                reconnect_time_wait=_RECONNECT_SECONDS,
                ping_interval=5,
                error_cb=self._log_error,
                disconnected_cb=self._fail_those_waiting,
            )
        except (nats.errors.Error, ValueError):
            raise InvalidInputError(
                "expected addresses such as nats://host:4222", "EVALBUS_NATS_URL"
            ) from None
        if self._reopening is None:
            self._reopening = asyncio.create_task(every(_RECONNECT_SECONDS, self._reopen))

    async def close(self) -> None:
        if self._reopening:
            self._reopening.cancel()
            await asyncio.wait([self._reopening])
        with suppress(OSError, RuntimeError, nats.errors.Error):  # it may be broken already
            await self.client.close()

    @asynccontextmanager
    async def subscribed(
        self, subject: str, accept: Callable[[Msg], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Each message goes to one of the replicas. Leaving takes those that are on their way."""
        listener = _Listener(subject, accept)
        self._listeners.add(listener)
        try:
            await self._subscribe(listener)
            yield
        finally:
            self._listeners.remove(listener)
            with suppress(UnavailableError):
                async with self.reaching():
                    if listener.subscription:
                        await listener.subscription.drain()  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def reaching(self) -> AsyncIterator[Client]:
        """Whatever goes wrong with NATS inside is an `UnavailableError`.

        A lost connection ends the wait at once, since the reply can no longer come.
        """
        if not self.client.is_connected:
            raise UnavailableError(say("system.nats_away"))
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield self.client
        except (nats.errors.Error, OSError) as error:
            raise UnavailableError(
                say("system.nats_failed", cause=str(error) or say("system.connection_lost"))
            ) from error
        finally:
            self._deadlines.discard(deadline)
            # nats-py swallows a cancellation that arrives together with a reply.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

    async def _reopen(self) -> None:
        if self.client.is_closed:
            log.warning("waiting for a back end", cause=f"NATS: {self.client.last_error}")
            await self._fail_those_waiting()
            self.client = Client()
            await self.open()
            for listener in list(self._listeners):
                await self._subscribe(listener)

    async def _subscribe(self, listener: _Listener) -> None:
        listener.subscription = await self.client.subscribe(
            listener.subject, queue="evalbus", cb=listener.accept
        )

    async def _fail_those_waiting(self) -> None:
        self.losses += 1
        while self._deadlines:
            self._deadlines.pop().reschedule(0)

    async def _log_error(self, error: Exception) -> None:
        log.warning("waiting for a back end", cause=f"NATS: {str(error) or type(error).__name__}")


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.nats_ca_file or settings.nats_cert_file):
        return None  # a tls:// address is then checked against the system's authorities
    try:
        context = ssl.create_default_context(cafile=settings.nats_ca_file)
        if settings.nats_cert_file:
            context.load_cert_chain(settings.nats_cert_file)
    except OSError as error:
        raise InvalidInputError(say("system.nats_bad_pem", cause=error)) from None
    return context

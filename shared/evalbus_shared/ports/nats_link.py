"""One connection to NATS that reconnects for ever, and fails fast while it is down."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import nats.errors
import structlog
from nats.aio.client import Client

from evalbus_shared.errors import InvalidInputError, UnavailableError
from evalbus_shared.process.settings import Settings

log = structlog.get_logger()


class Link:
    def __init__(self) -> None:
        self.client = Client()
        self.losses = 0
        self._deadlines: set[asyncio.Timeout] = set()

    async def open(self, settings: Settings) -> None:
        """Waits until a server answers."""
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
                reconnect_time_wait=1,
                ping_interval=5,
                error_cb=self._log_error,
                disconnected_cb=self._fail_those_waiting,
            )
        except (nats.errors.Error, ValueError):
            raise InvalidInputError(
                "expected addresses such as nats://host:4222", "EVALBUS_NATS_URL"
            ) from None

    async def close(self) -> None:
        with suppress(OSError, RuntimeError, nats.errors.Error):  # it may be broken already
            await self.client.close()

    @asynccontextmanager
    async def reaching(self) -> AsyncIterator[Client]:
        """Whatever goes wrong with NATS inside is an `UnavailableError`.

        A lost connection ends the wait at once, since the reply can no longer come.
        """
        if not self.client.is_connected:
            raise UnavailableError("NATS is away")
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield self.client
        except (nats.errors.Error, OSError) as error:
            raise UnavailableError(f"NATS failed: {str(error) or 'connection lost'}") from error
        finally:
            self._deadlines.discard(deadline)
            # nats-py swallows a cancellation that arrives together with a reply.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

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
        raise InvalidInputError(
            f"EVALBUS_NATS_CA_FILE or EVALBUS_NATS_CERT_FILE is not usable PEM: {error}"
        ) from None
    return context

"""The gateway: the HTTP API and the console."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from evalbus_gateway.app import build_app
from evalbus_shared.backends import Backends


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[str]:
    """Yields the base URL. Leaving waits `drain_seconds` for the requests in hand."""
    settings = backends.settings
    runner = web.AppRunner(
        build_app(backends), access_log=None, shutdown_timeout=settings.drain_seconds
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
        host, port, *_ = runner.addresses[0]
        yield str(URL.build(scheme="http", host=host, port=port))
    finally:
        await runner.cleanup()

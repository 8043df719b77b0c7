"""Starts services in this process. It alone knows them all, and imports only those it starts."""

import asyncio
import shlex
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import structlog
import uvloop
from aiohttp import web
from yarl import URL

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.connect import connected, require
from evalbus_shared.platform.ports.data_folder import ADMIN_TOKEN_FILE
from evalbus_shared.platform.ports.memory_bus import MemoryBus
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.process.cpu import sharing_cpu
from evalbus_shared.platform.process.logs import configure_library_logs, configure_logs
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.process.tracing import exporting_traces
from evalbus_shared.platform.runtime.telemetry import operations_routes
from evalbus_shared.platform.store.format import needs_upgrade

with lazy_imports():
    from evalbus_registry.migrations import upgrade
    from evalbus_scorer.metrics.execution import server as sandbox_server

WORKERS = ("runner", "scorer", "judge", "review", "reporter")
ALL = ("registry", *WORKERS, "gateway")
SANDBOX = "sandbox"  # It runs alone, in a process that has no secret.

_NOT_IN_EVERY_RUN = ("runner", "judge", "review")
_NEEDED_BY = {
    "secret_key": {"registry", "runner", "judge", "reporter"},
    "admin_token": {"registry"},
}
_UPGRADE_POLL_SECONDS = 0.5

log = structlog.get_logger()


@dataclass(frozen=True)
class Launched:
    """`url` is the gateway's, or that of /healthz, /readyz and /metrics if there is no gateway."""

    url: str
    backends: Backends

    @property
    def admin_token(self) -> str:
        token = self.backends.settings.admin_token
        assert token, "a process with the registry has the token"
        return token.get_secret_value()


@asynccontextmanager
async def launched(
    settings: Settings, services: Sequence[str] = ALL, is_idle: bool = False
) -> AsyncIterator[Launched]:
    """Leaving drains. The registry stops last, because the others report to it as they stop."""
    _check(settings, services)
    if not structlog.is_configured():  # a program that embeds evalbus keeps its own
        configure_logs(settings.log_level)
    async with AsyncExitStack() as stack:
        stack.enter_context(sharing_cpu())
        if settings.otlp_url:
            stack.enter_context(exporting_traces(settings.otlp_url, _process_name(services)))
        backends = replace(await stack.enter_async_context(connected(settings)), is_idle=is_idle)
        await _wait_for_upgrade(backends, "registry" in services)
        if "gateway" not in services:
            url = await _listen(stack, _serving_operations(backends), settings)
        if "registry" in services:
            await stack.enter_async_context(_running("registry", backends))
        # The server of a single command starts these only if the command turns out to need them.
        dormant = _NOT_IN_EVERY_RUN if settings.embedded and not settings.adopt_runs else ()
        at_once = [name for name in WORKERS if name in services and name not in dormant]
        workers = [_running(name, backends) for name in at_once]
        workers += [_on_demand(name, backends) for name in dormant]
        await stack.enter_async_context(_side_by_side(workers))
        if "gateway" in services:
            url = await _listen(stack, _running("gateway", backends), settings)
        yield Launched(url, backends)


def serve(settings: Settings, services: Sequence[str]) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. A second signal ends the process at once."""
    configure_library_logs()
    uvloop.run(_serve(settings, services))


async def _serve(settings: Settings, services: Sequence[str]) -> None:
    is_sandbox = set(services) == {SANDBOX}
    serving = asyncio.create_task(
        _run_sandbox(settings) if is_sandbox else _run_until_cancelled(settings, services)
    )
    loop = asyncio.get_running_loop()
    signals = (signal.SIGTERM, signal.SIGINT)

    def stop() -> None:
        log.info("stopping")
        serving.cancel()
        for number in signals:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in signals:
        loop.add_signal_handler(number, stop)
    await asyncio.wait([serving])
    if not serving.cancelled():
        serving.result()


async def _run_until_cancelled(settings: Settings, services: Sequence[str]) -> None:
    makes_token = settings.embedded and not settings.admin_token
    async with launched(settings, services) as platform:
        log.info("serving", services=list(services), url=platform.url)
        if makes_token:
            print(_how_to_sign_in(platform), flush=True)
        with suppress(asyncio.CancelledError):
            await asyncio.Future()


async def _run_sandbox(settings: Settings) -> None:
    configure_logs(settings.log_level)
    async with AsyncExitStack() as stack:
        url = await _listen(stack, sandbox_server.serving(settings), settings)
        log.info("serving", services=[SANDBOX], url=url)
        with suppress(asyncio.CancelledError):
            await asyncio.Future()


def _how_to_sign_in(platform: Launched) -> str:
    """It names the token's file and not the token, since a server's output ends up in logs."""
    token_file = shlex.quote(str(platform.backends.settings.data.resolve() / ADMIN_TOKEN_FILE))
    return (
        f"evalbus is at {platform.url}\n"
        f"Sign in there with the administrator's token:  cat {token_file}\n"
        f"For the command line and the SDK:\n"
        f"  export EVALBUS_URL={platform.url} EVALBUS_TOKEN=$(cat {token_file})"
    )


async def _wait_for_upgrade(backends: Backends, has_registry: bool) -> None:
    """Meanwhile the process is alive to its probes, and not ready."""
    is_needed = partial(retry_while_unavailable, partial(needs_upgrade, backends.documents))
    if not await is_needed():
        return
    log.info("waiting for the store's upgrade")
    async with AsyncExitStack() as stack:
        await _listen(stack, _serving_operations(backends, is_upgrading=True), backends.settings)
        if has_registry:
            await upgrade(backends)
        while await is_needed():  # noqa: ASYNC110  Another process does it.
            await asyncio.sleep(_UPGRADE_POLL_SECONDS)


def _check(settings: Settings, services: Sequence[str]) -> None:
    if SANDBOX in services:
        raise InvalidInputError("the sandbox runs in a process of its own: name no other service")
    for name in services:
        if name not in ALL:
            raise InvalidInputError(f"there is no service '{name}'; choose from {', '.join(ALL)}")
    if not settings.embedded:
        require(settings, *(name for name, users in _NEEDED_BY.items() if users & set(services)))
    elif set(services) != set(ALL):
        raise InvalidInputError(
            "embedded, all services run in one process: name none, or set EVALBUS_NATS_URL, "
            "EVALBUS_MONGO_URL and EVALBUS_S3_URL to run them apart"
        )


def _process_name(services: Sequence[str]) -> str:
    return "evalbus" if set(services) == set(ALL) else "-".join(["evalbus", *services])


def _running(name: str, backends: Backends) -> AbstractAsyncContextManager[Any]:
    service = import_module(f"evalbus_{name}.service")
    running: AbstractAsyncContextManager[Any] = service.running(backends)
    return running


@asynccontextmanager
async def _on_demand(name: str, backends: Backends) -> AsyncIterator[None]:
    assert isinstance(backends.bus, MemoryBus)
    context = copy_context()  # Its tasks must not belong to whoever happens to need it first.
    async with AsyncExitStack() as stack:

        @cache
        def start() -> asyncio.Future[object]:
            starting = stack.enter_async_context(_running(name, backends))
            return asyncio.create_task(starting, context=context)

        backends.bus.dormant[name] = start
        try:
            yield
        finally:
            del backends.bus.dormant[name]
            if start.cache_info().currsize:
                await start()


@asynccontextmanager
async def _side_by_side(services: list[AbstractAsyncContextManager[Any]]) -> AsyncIterator[None]:
    """They drain at the same time, so that together they take no longer than one may."""
    stacks = [AsyncExitStack() for _ in services]
    try:
        for stack, service in zip(stacks, services, strict=True):
            await stack.enter_async_context(service)
        yield
    finally:
        await asyncio.gather(*(stack.aclose() for stack in stacks))


async def _listen(
    stack: AsyncExitStack, server: AbstractAsyncContextManager[str], settings: Settings
) -> str:
    try:
        return await stack.enter_async_context(server)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); "
            "choose another --host or --port"
        ) from error


@asynccontextmanager
async def _serving_operations(backends: Backends, is_upgrading: bool = False) -> AsyncIterator[str]:
    application = web.Application()
    application.add_routes(operations_routes(backends, is_upgrading))
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, backends.settings.host, backends.settings.port).start()
        host, port = runner.addresses[0][:2]
        yield str(URL.build(scheme="http", host=host, port=port))
    finally:
        await runner.cleanup()

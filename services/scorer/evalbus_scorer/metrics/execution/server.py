"""`evalbus serve sandbox`: runs scorers' programs under bubblewrap, with no back end or secret."""

import asyncio
import json
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from yarl import URL

from evalbus_scorer.metrics.execution.bubblewrap import Bubblewrap, memory_mb_of
from evalbus_scorer.metrics.execution.jobs import Job, Outcome, SandboxError, UnsupportedError
from evalbus_scorer.metrics.execution.protocol import PATH, Reply, RunCode, encoded
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.cpu import CORES
from evalbus_shared.platform.process.memory import container_bytes
from evalbus_shared.platform.process.settings import Settings, named_paths
from evalbus_shared.platform.process.threads import FairThreads

_OWN_MB = 384  # for the server itself, and the requests that wait
_LARGEST_REQUEST_BYTES = 256 * 2**20
_CLOSING_SECONDS = 1

log = structlog.get_logger()


class BusyError(Exception):
    """The job had no turn in time, or the server is stopping."""


class Turns:
    """Jobs start in the order of their coming, once there is a place and memory for them."""

    def __init__(self, most_jobs: int, most_mb: float) -> None:
        self.most_mb = most_mb
        self._most_jobs = most_jobs
        self._running_mb: list[int] = []
        self._waiting: deque[object] = deque()
        self._changed = asyncio.Event()
        self._is_closed = False

    @asynccontextmanager
    async def taking(self, mb: int, within_seconds: float) -> AsyncIterator[None]:
        self._waiting.append(me := object())
        try:
            async with asyncio.timeout(within_seconds):
                while not (self._is_closed or (self._waiting[0] is me and self._has_room(mb))):
                    await self._changed.wait()
        except TimeoutError:
            raise BusyError from None
        finally:
            self._waiting.remove(me)
            self._announce()
        if self._is_closed:
            raise BusyError
        self._running_mb.append(mb)
        try:
            yield
        finally:
            self._running_mb.remove(mb)
            self._announce()

    async def close(self, within_seconds: float) -> None:
        """Turns away the jobs that wait, and gives those that run some time to end."""
        self._is_closed = True
        self._announce()
        try:
            async with asyncio.timeout(within_seconds):
                while self._running_mb:
                    await self._changed.wait()
        except TimeoutError:
            log.warning("stopping programs that have not ended", count=len(self._running_mb))

    def _has_room(self, mb: int) -> bool:
        has_a_place = len(self._running_mb) < self._most_jobs
        return has_a_place and sum(self._running_mb) + mb <= self.most_mb

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class SandboxServer:
    def __init__(self, settings: Settings) -> None:
        programs, limit = settings.code_programs or CORES, container_bytes()
        self.turns = Turns(programs, limit // 2**20 - _OWN_MB if limit else math.inf)
        self._sandbox = Bubblewrap(named_paths(settings.code_pythons))
        self._threads = FairThreads(programs + 1, "program")  # One is for the probe.
        self._has_worked = False

    async def run_code(self, request: web.Request) -> web.Response:
        asked = await _read(request)
        try:
            reply = Reply(status="Success", outcome=await self._run(asked))
        except BusyError:
            raise web.HTTPServiceUnavailable(headers={"Retry-After": "1"}) from None
        except UnsupportedError as error:
            reply = Reply(status="SandboxError", message=error.detail, unsupported=error.option)
        except SandboxError as error:
            log.warning("a program could not be run", cause=str(error))
            reply = Reply(status="SandboxError", message=error.detail)
        return web.Response(body=encoded(reply), content_type="application/json")

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readiness(self, request: web.Request) -> web.Response:
        """It is ready once bubblewrap has run a program here."""
        try:
            self._has_worked = self._has_worked or (await self._outcome_of(Job("pass"))).passed
            cause = say("metric.sandbox_fails_everything")
        except SandboxError as error:
            cause = error.detail
        if self._has_worked:
            return web.json_response({"status": "ok"})
        log.error("bubblewrap does not work here", cause=cause)
        return web.json_response({"status": "broken", "cause": cause}, status=503)

    async def _run(self, asked: RunCode) -> Outcome:
        self._sandbox.require_python(asked.job)
        mb = memory_mb_of(asked.job)
        if mb > self.turns.most_mb:
            problem = say("metric.sandbox_too_small", needs=mb, has=max(0, int(self.turns.most_mb)))
            raise UnsupportedError(problem, "memory_mb")
        async with self.turns.taking(mb, asked.queue_seconds):
            return await self._outcome_of(asked.job)

    async def _outcome_of(self, job: Job) -> Outcome:
        """Cancelling it kills the program."""
        return await asyncio.wrap_future(self._threads.submit(self._sandbox.run, job))


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[str]:
    """Gives its address. Leaving drains: the programs that run get `drain_seconds`."""
    server = SandboxServer(settings)
    application = web.Application(client_max_size=_LARGEST_REQUEST_BYTES)
    application.router.add_post(PATH, server.run_code)
    application.router.add_get("/healthz", server.health)
    application.router.add_get("/readyz", server.readiness)
    runner = web.AppRunner(
        application, access_log=None, handler_cancellation=True, shutdown_timeout=_CLOSING_SECONDS
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
        host, port = runner.addresses[0][:2]
        yield str(URL.build(scheme="http", host=host, port=port))
    finally:
        await server.turns.close(settings.drain_seconds)
        await runner.cleanup()


async def _read(request: web.Request) -> RunCode:
    if request.content_type != "application/json":  # which another site's page cannot send
        raise web.HTTPUnsupportedMediaType
    try:
        return RunCode.model_validate(json.loads(await request.read()))
    except (ValueError, RecursionError) as error:
        raise web.HTTPUnprocessableEntity(text=str(error)) from None

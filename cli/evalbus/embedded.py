"""All services on a thread of this process, for as long as a client needs them."""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvloop

from evalbus.configuration import read_settings
from evalbus.launcher import Launched, launched
from evalbus_shared.domain.errors import EvalbusError, UnavailableError


@contextmanager
def serving_in_thread(data: str | Path | None, is_idle: bool = False) -> Iterator[Launched]:
    settings = read_settings(
        data=data,
        host="127.0.0.1",
        port=0,
        log_level=os.environ.get("EVALBUS_LOG_LEVEL") or "error",
        # Joining a cluster for a moment would take other people's steps.
        nats_url="",
        mongo_url="",
        s3_url="",
        # An earlier run that was killed must not go on spending unless someone resumes it.
        adopt_runs=False,
    )
    started: Future[Launched] = Future()
    stopping: Future[None] = Future()

    async def serve() -> Launched:
        async with launched(settings, is_idle=is_idle) as server:
            started.set_result(server)
            failure = server.backends.store_failure
            endings: list[asyncio.Future[Any]] = [
                asyncio.wrap_future(stopping),
                asyncio.wrap_future(failure),
            ]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if failure.done() and not stopping.done():
                # Nobody is there to mend it, and answers that came now could not be saved.
                server.backends.settings.drain_seconds = 0
                raise UnavailableError(f"{failure.result()}. Make room, then resume the run")
        return server

    with ThreadPoolExecutor(1, "evalbus") as thread:
        try:
            serving = thread.submit(uvloop.run, serve())
            # `serving` comes first only when the services could not start, and then it raises.
            yield next(as_completed([started, serving])).result()
        except EvalbusError:
            if started.done() and started.result().backends.store_failure.done():
                serving.result()  # It raises the cause of what the client has met.
            raise
        finally:
            stopping.set_result(None)
    serving.result()

"""All services on a thread of this process, for as long as a client needs them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from evalbus.configuration import read_settings
from evalbus.launcher import Launched, launched


@contextmanager
def serving_in_thread(data: str | Path | None) -> Iterator[Launched]:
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
    # Closing the stack, unlike leaving it, keeps the caller's exception out of the services.
    with closing(ExitStack()) as stack:
        portal = stack.enter_context(start_blocking_portal(backend_options={"use_uvloop": True}))
        yield stack.enter_context(portal.wrap_async_context_manager(launched(settings)))

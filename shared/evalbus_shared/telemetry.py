"""Logs, metrics and traces."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from evalbus_shared.contracts.steps import QueuedStep


@contextmanager
def observing_step(queued: QueuedStep) -> Iterator[None]:
    with structlog.contextvars.bound_contextvars(run=queued.ticket.run):
        yield

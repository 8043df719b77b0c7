"""The review service: the review step, the reviewers' requests, and the sweep."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from evalbus_review.first import FirstReview
from evalbus_review.opening import open_review
from evalbus_review.outcome import announce_all
from evalbus_review.second import SecondReview
from evalbus_review.store import Store
from evalbus_shared.domain.steps import QUEUES, Stage
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.background import every, in_background
from evalbus_shared.platform.runtime.rpc import answering
from evalbus_shared.platform.runtime.worker import Worker


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    store = Store(backends)
    worker = Worker(backends, QUEUES[Stage.REVIEW], {Stage.REVIEW: partial(open_review, store)})

    async def sweep() -> None:
        await announce_all(store)

    async with (
        answering(backends.bus, FirstReview(store), SecondReview(store), store),
        worker.working(),
        in_background(every(backends.settings.lease_seconds / 3, sweep)),
    ):
        yield

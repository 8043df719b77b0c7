"""Re-issues lost steps. Documents and blobs are the truth; the bus only hurries things along."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from pydantic import ValidationError

from evalbus_registry.runs import leases, restarts
from evalbus_registry.runs.state import ACTIVE, RunContext, RunState
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.steps import QUEUES, QueuedStep
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection


class Recovery:
    def __init__(self, backends: Backends, runs: RunStore) -> None:
        self._backends = backends
        self._runs = runs
        self._lease = timedelta(seconds=backends.settings.lease_seconds)
        self._last_round: datetime | None = None
        self.pause = backends.settings.lease_seconds / 3

    async def reissue_lost_steps(self) -> None:
        if self._backends.is_idle:
            return
        last_round, self._last_round = self._last_round, None
        queued_since = {queue: await self._oldest_in(queue) for queue in set(QUEUES.values())}
        await self._backends.documents.ping()
        # After an outage every lease looks lapsed, so live workers get one round to renew theirs.
        if last_round and now() - last_round < self._lease:
            await self._change_active_runs(
                partial(leases.reissue_lost, queued_since=queued_since, lease=self._lease),
                partial(leases.needs_recovery, queued_since=queued_since, lease=self._lease),
            )
        self._last_round = now()

    async def take_over_from_earlier_process(self) -> None:
        """Embedded, the earlier process's workers and queues are known to be gone."""
        if not self._backends.is_idle:
            adopts = self._backends.settings.adopt_runs
            await self._change_active_runs(_adopt if adopts else _set_aside)

    async def _oldest_in(self, queue: str) -> datetime:
        asked_at = now()
        body = await self._backends.bus.peek(queue)
        return QueuedStep.model_validate_json(body).issued_at if body else asked_at

    async def _change_active_runs(
        self,
        edit: Callable[[RunContext], None],
        needs_it: Callable[[RunState], bool] = lambda _: True,
    ) -> None:
        async for state in self._runs.collection.scan(Selection(tag=ACTIVE)):
            if needs_it(state):
                # A run whose plan is lost or damaged must not hold up the others.
                with suppress(NotFoundError, ValidationError):
                    await self._runs.change(state.run.workspace, state.run.id, edit)


def _adopt(context: RunContext) -> None:
    for step in context.state.open.values():
        if step.wakes_at is None:
            leases.make_due(step)


def _set_aside(context: RunContext) -> None:
    restarts.cancel(context.state, say("log.process_ended"))

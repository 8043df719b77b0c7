"""Makes a step's calls, except those that the journal or an earlier run already has."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from evalbus_shared.calling.batch import Batch
from evalbus_shared.calling.calls import Call, Made, Outcome
from evalbus_shared.calling.credentials import Access, Target, fetch_target
from evalbus_shared.calling.dispatcher import Dispatcher
from evalbus_shared.calling.jobs import Job, prepare_jobs
from evalbus_shared.calling.journal import Shelf, reuse_key
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Halt, Stage
from evalbus_shared.errors import ConflictError, NotFoundError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.process.background import in_background, patiently
from evalbus_shared.runtime.step import Step

_LAST_FLUSH_SECONDS = 2


class Caller:
    def __init__(self, backends: Backends, dispatcher: Dispatcher) -> None:
        self.session = dispatcher.session
        self._backends = backends
        self._dispatcher = dispatcher
        self._journal = dispatcher.journal

    async def make(self, step: Step, calls: Sequence[Call]) -> Made:
        """Call the step's model, or its judge. Raises `DrainedError` if the service is stopping."""
        endpoint = step.endpoint
        assert endpoint, "an offline model is never called"
        if not calls:
            return Made({})
        recalled = await patiently(partial(self._journal.recall, Shelf.of(step)))
        jobs, known = prepare_jobs(endpoint, [call for call in calls if call.key not in recalled])
        known |= {call.key: recalled[call.key] for call in calls if call.key in recalled}
        try:
            target = await patiently(partial(fetch_target, self._backends, endpoint))
        except (NotFoundError, ConflictError) as error:
            return Made(known, Halt(kind="endpoint", reason=str(error), step=step.id))
        if step.plan.reuse and step.id.stage is Stage.ANSWER:
            known |= await self._reuse(step, endpoint, target, jobs)
        step.done += sum(call.counted for call in calls if call.key in known)
        jobs = [job for job in jobs if job.call.key not in known]
        if not jobs:
            return Made(known)
        made = await self._send(step, endpoint, Access(self._backends, endpoint, target), jobs)
        return Made(known | made.outcomes, made.halt)

    async def forget(self, step: Step) -> None:
        await self._journal.drop(Shelf.of(step))

    async def _reuse(
        self, step: Step, endpoint: Endpoint, target: Target, jobs: list[Job]
    ) -> dict[str, Outcome]:
        keys = {}
        for job in jobs:
            job.reuse_key = keys[job.call.key] = reuse_key(
                step.ticket.workspace, endpoint, target, job.body, job.call.repeat
            )
        found = await patiently(partial(self._journal.find_reusable, list(keys.values())))
        return {call: found[key] for call, key in keys.items() if key in found}

    async def _send(self, step: Step, endpoint: Endpoint, access: Access, jobs: list[Job]) -> Made:
        try:
            async with in_background(access.keep_fresh()):
                batch = Batch(self._dispatcher, step, endpoint, access, jobs)
                return await self._dispatcher.carry_out(batch)
        finally:
            # If the store is away for longer, the journal's own timer saves them later.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_FLUSH_SECONDS):
                    await patiently(self._journal.flush)

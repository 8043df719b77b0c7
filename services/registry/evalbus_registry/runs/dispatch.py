"""Answers the workers: claims, heartbeats and results."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import partial

from evalbus_registry.runs import leases, lifecycle, restarts
from evalbus_registry.runs.results import StepResults
from evalbus_registry.runs.stages import STAGES
from evalbus_registry.runs.state import RunContext
from evalbus_registry.runs.store import RunStore
from evalbus_shared.contracts.steps import (
    Assignment,
    ClaimStep,
    FinishReview,
    FinishStep,
    HeldStep,
    RenewSteps,
    ReturnStep,
    Ticket,
)
from evalbus_shared.errors import NotFoundError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.runtime.rpc import Handler
from evalbus_shared.store import storage


class StepHandlers:
    def __init__(self, backends: Backends, runs: RunStore, results: StepResults) -> None:
        self._blobs = backends.blobs
        self._lease = timedelta(seconds=backends.settings.lease_seconds)
        self._runs = runs
        self._results = results

    def handlers(self) -> list[Handler]:
        return [self.claim, self.renew, self.finish, self.take_back, self.take_ratings]

    async def claim(self, request: ClaimStep) -> Assignment | None:
        ticket = request.ticket
        claim = partial(leases.claim, ticket=ticket, worker=request.worker, lease=self._lease)
        try:
            context, is_claimed = await self._runs.change(ticket.workspace, ticket.run, claim)
        except NotFoundError:
            return None
        if not is_claimed:
            return None
        assignment = await self._results.assignment(context, ticket.step)
        if STAGES[ticket.step.stage].needs_manifest:
            prefix = f"{storage.run_prefix(ticket.workspace, ticket.run)}manifest/"
            manifest = await self._results.manifest(context)
            assignment.manifest = await storage.write(self._blobs, prefix, manifest)
        return assignment

    async def renew(self, request: RenewSteps) -> list[Ticket]:
        by_run: dict[tuple[str, str], list[HeldStep]] = defaultdict(list)
        for held in request.steps:
            by_run[held.ticket.workspace, held.ticket.run].append(held)

        def renew_all(steps: list[HeldStep], context: RunContext) -> list[HeldStep]:
            return [s for s in steps if not leases.renew(context, s, request.worker, self._lease)]

        unwanted = []
        for (workspace, run), steps in by_run.items():
            try:
                _, lost = await self._runs.change(workspace, run, partial(renew_all, steps))
            except NotFoundError:
                lost = steps
            unwanted += [held.ticket for held in lost]
        return unwanted

    async def finish(self, request: FinishStep) -> bool:
        """The result is stored before the run moves on, so a crash in between loses nothing."""
        ticket = request.ticket
        try:
            state = await self._runs.get(ticket.workspace, ticket.run)
        except NotFoundError:
            return False
        if state.open_step(ticket) is None:
            return False
        result = await self._results.accept(ticket, request.result)

        def move_on(context: RunContext) -> bool:
            if context.state.open_step(ticket) is None:
                return False
            lifecycle.finish_step(context, ticket.step, result)
            return True

        _, is_counted = await self._runs.change(ticket.workspace, ticket.run, move_on)
        return is_counted

    async def take_back(self, request: ReturnStep) -> None:
        ticket = request.ticket
        with suppress(NotFoundError):
            take_back = partial(leases.take_back, request=request)
            await self._runs.change(ticket.workspace, ticket.run, take_back)

    async def take_ratings(self, request: FinishReview) -> None:
        await self._runs.change(
            request.workspace,
            request.run,
            lambda context: restarts.take_ratings(context.state, request),
        )

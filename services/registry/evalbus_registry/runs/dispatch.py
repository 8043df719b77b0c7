"""Answers the workers: claims, heartbeats and results."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import partial

from evalbus_registry.runs import leases, lifecycle, restarts
from evalbus_registry.runs.stages import STAGES
from evalbus_registry.runs.state import RunContext, RunState, run_key
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.steps import (
    Acceptance,
    Assignment,
    ClaimStep,
    FinishReview,
    FinishStep,
    HandedStep,
    HeldStep,
    InlineBlob,
    QueuedStep,
    RenewSteps,
    ReturnStep,
    Ticket,
)
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.inline_blobs import MOST_BYTES
from evalbus_shared.platform.store import storage

_FEW_CHUNKS = 4  # With more, most of what is at hand is of other chunks than a step's own.


class StepHandlers:
    def __init__(self, backends: Backends, runs: RunStore) -> None:
        self._blobs = backends.blobs
        self._lease = timedelta(seconds=backends.settings.lease_seconds)
        self._runs = runs

    async def claim(self, request: ClaimStep) -> Assignment | None:
        ticket = request.ticket
        claim = partial(leases.claim, ticket=ticket, worker=request.worker, lease=self._lease)
        try:
            if STAGES[ticket.step.stage].is_free:
                context = await self._runs.read(ticket.workspace, ticket.run)
                step = context.state.open_step(ticket)
                if step and leases.starts_without_a_lease(step):
                    return await self._assignment(context, ticket)
            context, is_claimed = await self._runs.change(ticket.workspace, ticket.run, claim)
        except NotFoundError:
            return None
        return await self._assignment(context, ticket) if is_claimed else None

    async def renew(self, request: RenewSteps) -> list[Ticket]:
        """One read covers all the worker's runs. Those that need a write get it side by side."""
        by_run: dict[str, list[HeldStep]] = defaultdict(list)
        for held in request.steps:
            by_run[run_key(held.ticket.workspace, held.ticket.run)].append(held)
        states = {each.key(): each for each in await self._runs.collection.get_many(list(by_run))}
        renewals = (
            self._renew(states.get(run), own, request.worker) for run, own in by_run.items()
        )
        return [held.ticket for lost in await asyncio.gather(*renewals) for held in lost]

    async def finish(self, request: FinishStep) -> Acceptance:
        """What the step wrote is stored before the run moves on."""
        ticket, result = request.ticket, request.result
        try:
            if not await self._runs.seems_open(ticket):
                context = await self._runs.read(ticket.workspace, ticket.run)
                if context.state.cut_short_step(ticket):
                    count = partial(leases.count_late_result, request=request)
                    await self._runs.change(ticket.workspace, ticket.run, count)
                return Acceptance(is_counted=False, next=await self._handed(context, request))
        except NotFoundError:
            return Acceptance(is_counted=False)
        await self._blobs.keep({key: blob.data for key, blob in request.blobs.items()})
        if STAGES[ticket.step.stage].subjects:  # Any other's result is kept in the run itself.
            result = await self._runs.results.accept(ticket, result)

        def move_on(context: RunContext) -> bool:
            if context.state.open_step(ticket) is None:
                return False
            lifecycle.finish_step(context, ticket.step, result)
            return True

        hand_on = partial(leases.hand_on, request=request, lease=self._lease)
        context, is_counted = await self._runs.change(
            ticket.workspace, ticket.run, move_on, hand_on
        )
        return Acceptance(is_counted=is_counted, next=await self._handed(context, request))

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

    async def _handed(self, context: RunContext, request: FinishStep) -> HandedStep | None:
        """A repeat of the request, whose first reply was lost, gets the same step."""
        state = context.state
        for step in state.open.values() if request.offer else ():
            if step.worker == request.offer and step.issued_at:
                ticket = state.ticket(step.id)
                queued = QueuedStep(ticket=ticket, issued_at=step.issued_at, trace=state.trace)
                return HandedStep(queued=queued, assignment=await self._assignment(context, ticket))
        return None

    async def _assignment(self, context: RunContext, ticket: Ticket) -> Assignment:
        prefix, rules = storage.run_prefix(ticket.workspace, ticket.run), STAGES[ticket.step.stage]
        assignment = await self._runs.results.assignment(context, ticket.step)
        if rules.needs_manifest:
            assignment.manifest = manifest = await self._runs.results.manifest(context)
            if len(manifest.model_dump_json()) > MOST_BYTES:
                assignment.manifest = await storage.write(
                    self._blobs, f"{prefix}manifest/", manifest
                )
        if not rules.subjects or context.layout.tasks[-1].chunks.stop <= _FEW_CHUNKS:
            at_hand = self._blobs.at_hand(prefix)
            assignment.blobs = {key: InlineBlob.of(data) for key, data in at_hand.items()}
        return assignment

    async def _renew(
        self, state: RunState | None, steps: list[HeldStep], worker: str
    ) -> list[HeldStep]:
        """Returns those that are no longer the worker's."""
        if state is None:
            return steps
        if not any(leases.needs_renewal(state, each, worker, self._lease) for each in steps):
            return []

        def renew_all(context: RunContext) -> list[HeldStep]:
            return [each for each in steps if not leases.renew(context, each, worker, self._lease)]

        try:
            return (await self._runs.change(state.run.workspace, state.run.id, renew_all))[1]
        except NotFoundError:
            return steps

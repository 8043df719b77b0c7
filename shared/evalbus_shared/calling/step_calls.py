"""Answers one step's calls: from the journal, from an earlier run, or from the endpoint."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from evalbus_shared.calling.backlog import PendingCall
from evalbus_shared.calling.channel import Channel, Route
from evalbus_shared.calling.credentials import RotatingCredential, fetch_target
from evalbus_shared.calling.journal import Journal, JournalEntry, Recalled, Section, request_hash
from evalbus_shared.calling.reuse import ReuseLookup, reuse_key
from evalbus_shared.calling.scheduler import Scheduler
from evalbus_shared.calling.session import CallId, CallResult, HaltedError
from evalbus_shared.calling.transport import Transport
from evalbus_shared.contracts.chat import ChatRequest
from evalbus_shared.contracts.outputs import Failure
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Halt, Stage
from evalbus_shared.errors import ConflictError, InvalidInputError, NotFoundError
from evalbus_shared.ports.backends import Backends
from evalbus_shared.process.background import patiently
from evalbus_shared.protocols import protocol_for
from evalbus_shared.protocols.base import WireProtocol
from evalbus_shared.runtime.step import Step
from evalbus_shared.text.tokens import estimated_tokens

_LAST_FLUSH_SECONDS = 2


@dataclass(frozen=True)
class Calling:
    """What all the steps of one process share."""

    backends: Backends
    transport: Transport
    journal: Journal
    scheduler: Scheduler


class StepCalls:
    """A channel to an endpoint is opened only for the first call that has to be sent."""

    def __init__(self, calling: Calling, step: Step, unstarted: Callable[[], int]) -> None:
        self.channels: dict[str, Channel] = {}
        self.unreachable: Halt | None = None
        self._calling = calling
        self._step = step
        self._unstarted = unstarted
        self._section = Section.of(step)
        self._recalled = Recalled({})
        self._protocols: dict[str, WireProtocol] = {}
        self._routes: dict[str, Route] = {}
        self._rotations: list[asyncio.Task[None]] = []
        reuses = step.plan.reuse and step.id.stage is Stage.ANSWER
        self._reusable = ReuseLookup(calling.journal.reusable) if reuses else None

    async def open(self, endpoints: list[Endpoint]) -> None:
        self._recalled = await patiently(partial(self._calling.journal.recall, self._section))
        for endpoint in endpoints:
            self._protocols[endpoint.credential] = protocol = protocol_for(endpoint)
            try:
                self._routes[endpoint.credential] = await self._route(protocol)
            except (NotFoundError, ConflictError) as error:
                self.unreachable = Halt(kind="endpoint", reason=str(error), step=self._step.id)

    async def close(self) -> None:
        for rotation in self._rotations:
            rotation.cancel()
        for channel in self.channels.values():
            channel.close()
        # If the store is away for longer, the journal's own timer saves them later.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_FLUSH_SECONDS):
                await patiently(self._calling.journal.flush)

    async def make(self, id: CallId, endpoint: Endpoint, request: ChatRequest) -> CallResult:
        try:
            body = self._protocols[endpoint.credential].body(request)
        except InvalidInputError as error:
            return CallResult(Failure(cause="cannot build the request", detail=str(error)))
        digest = request_hash(body)
        if record := self._recalled.take(id.key, digest):
            return record.result()
        route = self._routes.get(endpoint.credential)
        if route is None:
            raise HaltedError
        key = None
        if self._reusable:
            target = route.credential.target
            key = reuse_key(self._step.ticket.workspace, endpoint, target, body, id.repeat)
            if record := await self._reusable.find(key):
                return record.result()
        call = PendingCall(id.key, request, body, estimated_tokens(body), id.is_follow_up)
        channel = self.channels.get(endpoint.credential) or self._open_channel(route, call)
        return await channel.make(call, partial(self._record, id.key, digest, key))

    async def _route(self, protocol: WireProtocol) -> Route:
        backends = self._calling.backends
        target = await patiently(partial(fetch_target, backends, protocol))
        credential = RotatingCredential(backends, protocol, target)
        self._rotations.append(asyncio.create_task(credential.keep_fresh()))
        return Route(protocol, credential, self._calling.transport)

    def _open_channel(self, route: Route, first: PendingCall) -> Channel:
        channel = Channel(self._calling.scheduler, self._step, route, self._unstarted)
        channel.open(first)
        self.channels[route.protocol.endpoint.credential] = channel
        return channel

    def _record(
        self, key: str, digest: str, reuse_key: str | None, result: CallResult, size: int
    ) -> None:
        entry = JournalEntry(self._section, key, digest, result, size, reuse_key, time.monotonic())
        self._calling.journal.add(entry)

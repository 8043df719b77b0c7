"""A job's side of batches: it packs the calls that it lacks, hands them in, and sleeps."""

import secrets
from dataclasses import replace
from datetime import timedelta
from functools import partial
from hashlib import sha256

import orjson
from pydantic import JsonValue

from evalbus_shared.calling.batches.state import (
    Destination,
    PackedCall,
    Parcel,
    RunBatches,
    stored_batches,
)
from evalbus_shared.calling.job import Job, Stopped
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.domain.base import now
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.activity import AsleepError
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.security.masking import secrets_in

_MOST_CALLS = 10_000
_MOST_BYTES = 8 * 2**20
_LEASES_ASLEEP = 40  # A job is woken when its results are in. This is in case that is missed.


class Packer:
    """For a job whose one endpoint takes batches."""

    def __init__(self, backends: Backends, job: Job) -> None:
        [self._callee] = job.callees
        self._job = job
        self._blobs = backends.blobs.store  # A job that sleeps has no result for them to go with.
        self._stored = stored_batches(backends.documents)
        self._longest_sleep = timedelta(seconds=_LEASES_ASLEEP * backends.settings.lease_seconds)
        self._endpoint = _shared_by_tasks(self._callee.endpoint)
        written = self._endpoint.model_dump_json(exclude={"shown_url"})
        self._destination = sha256(written.encode()).hexdigest()[:16]
        self._endings = 0
        self._output_limit: int | None = None
        self._calls: list[PackedCall] = []
        self._bodies = bytearray()
        self._parcels: list[Parcel] = []

    @property
    def has_calls(self) -> bool:
        return bool(self._calls or self._parcels)

    async def open(self, output_limit: int | None) -> Stopped | None:
        """Comes before the journal is read. Raises `AsleepError` if results are still to come."""
        self._output_limit, section = output_limit, self._job.section
        stored = await retry_while_unavailable(partial(self._stored.get, section.run))
        if stored is None:
            return None
        if stored.has_parcels_of(section):
            raise self._asleep(self._longest_sleep)
        self._endings = stored.endings
        destination = stored.destinations.get(self._destination)
        stop = destination.stop_in(section.generation) if destination else None
        return Stopped(stop.kind, stop.reason, self._callee, stop.is_monthly) if stop else None

    async def add(self, call: PackedCall, body: bytes) -> None:
        self._calls.append(call)
        self._bodies += body + b"\n"
        if len(self._calls) == _MOST_CALLS or len(self._bodies) >= _MOST_BYTES:
            await self._seal()

    async def hand_in(self) -> AsleepError:
        """Gives the error that puts the job to sleep."""
        if self._calls:
            await self._seal()
        run = self._job.section.run
        adding = partial(self._stored.update, run, self._add_to, partial(RunBatches, run=run))
        is_waiting = await retry_while_unavailable(adding)
        return self._asleep(self._longest_sleep if is_waiting else timedelta())

    def _add_to(self, stored: RunBatches) -> bool:
        """Not if another worker has had this job meanwhile, and its calls may be paid for."""
        if stored.has_parcels_of(self._job.section):
            return True
        if stored.endings != self._endings:
            return False
        stored.destinations.setdefault(self._destination, Destination(endpoint=self._endpoint))
        stored.parcels += self._parcels
        stored.is_open = True
        return True

    async def _seal(self) -> None:
        calls, bodies, job = self._calls, bytes(self._bodies), self._job
        self._calls, self._bodies = [], bytearray()
        parcel = Parcel(
            blob=f"{job.prefix}parcels/{secrets.token_hex(8)}",
            section=job.section,
            rank=job.rank,
            destination=self._destination,
            member=job.member,
            line=replace(self._callee.line),
            calls=len(calls),
            size=len(bodies),
            tokens=sum(call.tokens for call in calls),
            output_limit=self._output_limit,
        )
        self._parcels.append(parcel)
        listed = orjson.dumps(list(map(list, calls)))
        await retry_while_unavailable(partial(self._blobs.put, parcel.bodies_key, bodies))
        await retry_while_unavailable(partial(self._blobs.put, parcel.calls_key, listed))

    def _asleep(self, longest: timedelta) -> AsleepError:
        return AsleepError(now() + longest, say("batch.awaited"), awaits_batch=True)


def _shared_by_tasks(endpoint: Endpoint) -> Endpoint:
    """The bodies have the `params` already. It keeps secrets, and those that decide a header."""

    def headers_with(params: dict[str, JsonValue]) -> dict[str, str]:
        return protocol_for(endpoint.model_copy(update={"params": params})).headers(None)

    kept = {
        name: value
        for name, value in endpoint.params.items()
        if secrets_in({"params": {name: value}}) or headers_with({name: value}) != headers_with({})
    }
    return endpoint.model_copy(update={"params": kept})

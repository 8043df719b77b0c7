"""OTLP over HTTP, by which applications send their traces to a dataset."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal
from weakref import WeakValueDictionary

from evalbus_gateway import blinding
from evalbus_gateway.bodies import within_limit
from evalbus_gateway.call import Call, Download, Upload
from evalbus_gateway.problems import OTLP_TYPES, UnreadableError, UnsupportedTypeError
from evalbus_gateway.routes import Routes
from evalbus_gateway.streaming import whole
from evalbus_shared.domain.errors import (
    EvalbusError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say, sendable
from evalbus_shared.domain.specs.base import Name
from evalbus_shared.domain.specs.datasets import DatasetName
from evalbus_shared.domain.traces import (
    AdmitSpans,
    DeleteTraces,
    Erasure,
    GetTrace,
    NoteRejection,
    QueueSpans,
    Trace,
    TraceId,
    TraceProblem,
)
from evalbus_shared.platform.process.cpu import compute

with lazy_imports():
    from evalbus_gateway import otlp_replies
    from evalbus_shared.traces import otlp

_REQUESTS_AT_ONCE = 8  # of one workspace, since each is held in memory
_HEAVY_BYTES = 4 * 2**20

routes = Routes("Traces")
_room = WeakValueDictionary[str, asyncio.Semaphore]()


@routes.post("/datasets/{name}/otlp/v1/traces", "sender", changes=False, media_types=OTLP_TYPES)
async def export_traces(call: Call, name: DatasetName, body: Upload) -> Download:
    """Send spans, as OTLP's protobuf or JSON. This makes the dataset if it is new.

    Success means that they are stored. Replies and errors are OTLP's, in the request's type.
    """
    async with _receiving(call, name, body) as is_json:
        key = await call.ask(AdmitSpans(name=name))
        data = await _read(call, body)
        counting = partial(otlp.count_spans, data, is_json=is_json)
        count = await compute(counting, heavy=len(data) > _HEAVY_BYTES)
        if count.spans:
            await call.backends.blobs.put(key, data)
            await call.ask(QueueSpans(name=name, key=key, size=len(data), is_json=is_json))
    if count.problem:
        problem = TraceProblem(message=count.problem, unit="spans", count=count.rejected)
        await _note(call, name, problem)
    reply = otlp_replies.spans_taken(count.rejected, count.problem, is_json)
    return Download(body.media_type, whole(reply))


@routes.post("/datasets/{name}/otlp/v1/logs", "sender", changes=False, media_types=OTLP_TYPES)
async def export_logs(call: Call, name: DatasetName, body: Upload) -> Download:
    """Be told, as OTLP's partial success, that logs are not kept."""
    return await _reject(call, name, body, "logs", say("intake.no_logs"))


@routes.post("/datasets/{name}/otlp/v1/metrics", "sender", changes=False, media_types=OTLP_TYPES)
async def export_metrics(call: Call, name: DatasetName, body: Upload) -> Download:
    """Be told, as OTLP's partial success, that metrics are not kept."""
    return await _reject(call, name, body, "metrics", say("intake.no_metrics"))


@routes.get("/datasets/{name}/traces/{id}", "viewer")
async def get_trace(call: Call, name: Name, id: TraceId) -> Trace:
    """Get a sealed trace's row, or the reason why it has none."""
    await blinding.check_dataset(call, name)
    trace = await call.ask(GetTrace(name=name, id=id))
    if not trace.is_sealed:
        raise NotFoundError(say("intake.not_sealed", id=id), "id")
    return trace


@routes.delete("/datasets/{name}/traces/{id}", "developer")
async def delete_trace(call: Call, name: Name, id: TraceId) -> Erasure:
    """Erase a trace's row and spans, with the dataset's earlier versions. Runs keep their own."""
    return await call.ask(DeleteTraces(name=name, ids=[id]))


async def _reject(
    call: Call, name: str, body: Upload, signal: Literal["logs", "metrics"], problem: str
) -> Download:
    async with _receiving(call, name, body) as is_json:
        data = await _read(call, body)
        answering = partial(otlp_replies.all_rejected, signal, data, problem, is_json)
        reply = await compute(answering, heavy=len(data) > _HEAVY_BYTES)
    await _note(call, name, TraceProblem(message=problem, unit="requests"))
    return Download(body.media_type, whole(reply))


@asynccontextmanager
async def _receiving(call: Call, name: str, body: Upload) -> AsyncIterator[bool]:
    """Gives whether the body is JSON. A refusal is noted in the dataset's status."""
    try:
        if body.media_type not in OTLP_TYPES:
            problem = say("intake.wrong_type", type=sendable(body.media_type[:100]))
            raise UnsupportedTypeError(problem, "Content-Type")
        async with _room.setdefault(call.workspace, asyncio.Semaphore(_REQUESTS_AT_ONCE)):
            try:
                yield body.media_type == "application/json"
            except InvalidInputError as error:  # For OTLP, bad data is 400.
                raise UnreadableError(error.detail) from None
    except UnavailableError:
        raise
    except (EvalbusError, UnreadableError) as error:
        await _note(call, name, TraceProblem(message=error.args[0], unit="requests"))
        raise


async def _read(call: Call, body: Upload) -> bytes:
    most = call.backends.settings.max_otlp_bytes
    try:
        return b"".join([chunk async for chunk in within_limit(body, most)])
    except TooLargeError:
        raise TooLargeError(say("intake.too_large", most=most), "body") from None


async def _note(call: Call, name: str, problem: TraceProblem) -> None:
    with suppress(UnavailableError):
        await call.ask(NoteRejection(name=name, problem=problem))

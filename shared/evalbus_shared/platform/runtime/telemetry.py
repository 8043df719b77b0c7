"""Prometheus metrics, the probes, and what is recorded about each step."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, Histogram, generate_latest

from evalbus_shared.domain.base import now
from evalbus_shared.domain.steps import QueuedStep
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.tracing import span

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_PING_SECONDS = 3
_LEASES_UNTIL_RESTART = 20

# No label takes a name that users choose, so the number of series is bounded.
CALLS = Counter("evalbus_calls", "Calls to model endpoints.", ["outcome"])
CALL_SECONDS = Histogram("evalbus_call_seconds", "Time of one call to a model.", buckets=_SECONDS)
CALLS_IN_FLIGHT = Gauge("evalbus_calls_in_flight", "Calls to models that are under way.")
CALL_TOKENS = Counter("evalbus_call_tokens", "Tokens that endpoints reported.", ["direction"])
HTTP_REQUESTS = Counter("evalbus_http_requests", "HTTP requests.", ["method", "route", "status"])
HTTP_SECONDS = Histogram(
    "evalbus_http_request_seconds", "Time of one HTTP request.", ["route"], buckets=_SECONDS
)
_STEPS = Counter("evalbus_steps", "Steps that a worker ended.", ["stage", "outcome"])
_STEPS_IN_HAND = Gauge("evalbus_steps_in_hand", "Steps being worked on.", ["stage"])
_STEP_SECONDS = Histogram("evalbus_step_seconds", "Time of one step.", ["stage"], buckets=_SECONDS)
_STEP_WAIT_SECONDS = Histogram(
    "evalbus_step_wait_seconds", "Time that a step spent queued.", ["stage"], buckets=_SECONDS
)
_BACKEND_UP = Gauge("evalbus_backend_up", "1 if it answered the last /readyz.", ["backend"])


@contextmanager
def observing_step(queued: QueuedStep) -> Iterator[None]:
    """Count and time a step, put its run in every log line, and join the run's trace."""
    ticket = queued.ticket
    stage = ticket.step.stage.value
    place = {"workspace": ticket.workspace, "run": ticket.run, "step": str(ticket.step)}
    _STEP_WAIT_SECONDS.labels(stage).observe(max(0, (now() - queued.issued_at).total_seconds()))
    with (
        structlog.contextvars.bound_contextvars(**place),
        span(f"{stage} step", queued.trace, place),
        _STEPS_IN_HAND.labels(stage).track_inprogress(),
    ):
        started = time.monotonic()
        outcome = "done"
        try:
            yield
        except BaseException as error:
            outcome = type(error).__name__
            raise
        finally:
            seconds = time.monotonic() - started
            _STEPS.labels(stage, outcome).inc()
            _STEP_SECONDS.labels(stage).observe(seconds)
            structlog.get_logger().info("step ended", outcome=outcome, seconds=round(seconds, 3))


def operations_routes(backends: Backends, is_upgrading: bool = False) -> list[web.RouteDef]:
    """/healthz, /readyz and /metrics, which every process serves."""
    lease = backends.settings.lease_seconds

    async def health(request: web.Request) -> web.Response:
        """A restart may help a worker that is stalled although every back end answers."""
        stall = backends.stalls.longer_than(_LEASES_UNTIL_RESTART * lease)
        if stall and all((await _reachable(backends)).values()):
            return web.json_response({"status": "stalled", "waits_for": stall.cause}, status=503)
        return web.json_response({"status": "ok"})

    async def readiness(request: web.Request) -> web.Response:
        reachable = await _reachable(backends)
        status = "ok" if all(reachable.values()) else "unavailable"
        body = {"status": "upgrading" if is_upgrading else status, "backends": reachable}
        if stall := backends.stalls.longer_than(lease):
            body |= {"status": "stalled", "waits_for": stall.cause}
        return web.json_response(body, status=200 if body["status"] == "ok" else 503)

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [
        web.get("/healthz", health),
        web.get("/readyz", readiness),
        web.get("/metrics", metrics),
    ]


async def _reachable(backends: Backends) -> Mapping[str, bool]:
    pings = {
        "bus": backends.bus.ping(),
        "documents": backends.documents.ping(),
        "blobs": backends.blobs.ping(),
    }
    in_time = [asyncio.wait_for(ping, _PING_SECONDS) for ping in pings.values()]
    errors = await asyncio.gather(*in_time, return_exceptions=True)
    reachable = {name: error is None for name, error in zip(pings, errors, strict=True)}
    for name, up in reachable.items():
        _BACKEND_UP.labels(name).set(up)
    return reachable

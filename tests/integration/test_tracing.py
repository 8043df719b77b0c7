import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.deployment import API_KEY, assert_whole, judged_eval
from tests.support.evals import run_eval


@pytest.fixture
async def collector():
    """Receives OTLP over HTTP, and keeps each span with its service's name."""

    async def receive(request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            service = attributes_of(batch.resource)["service.name"]
            server.spans += [(service, span) for scope in batch.scope_spans for span in scope.spans]
        return web.Response()

    application = web.Application()
    application.router.add_post("/v1/traces", receive)
    async with LoopbackServer(application) as server:
        server.spans = []
        yield server


def attributes_of(thing):
    return {each.key: each.value.string_value for each in thing.attributes}


async def test_one_trace_follows_a_run_from_its_request_through_every_process(
    collector, idle_cluster, endpoint
):
    settings = {"EVALBUS_OTLP_URL": str(collector.make_url("/"))}
    cluster = await asyncio.to_thread(idle_cluster.start, settings, review=0)
    outcome = await run_eval(cluster, *judged_eval(endpoint))
    assert_whole(outcome)
    await asyncio.to_thread(cluster.drain)

    [root] = [s for _, s in collector.spans if s.name == "POST /v1/workspaces/{workspace}/runs"]
    trace = [(service, span) for service, span in collector.spans if span.trace_id == root.trace_id]
    steps = {
        (service, span.name)
        for service, span in trace
        if attributes_of(span).get("evalbus.run") == outcome.run.id
    }
    assert steps == {
        ("evalbus-scorer", "prepare step"),
        ("evalbus-runner", "answer step"),
        ("evalbus-scorer", "score step"),
        ("evalbus-judge", "judge step"),
        ("evalbus-reporter", "report step"),
    }
    assert "evalbus-registry" in {service for service, _ in trace}
    assert API_KEY not in str(collector.spans)

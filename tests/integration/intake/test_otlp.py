"""What an exporter is told, and what the dataset's status says of it."""

import asyncio
import gzip

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from evalbus_registry.traces import intake, round
from evalbus_shared.domain.errors import UnavailableError
from tests.support.api import Api, bearer, offline_spec, problem_of
from tests.support.console import Visitor, csrf_of
from tests.support.sending import (
    JSON,
    PROTOBUF,
    TRACES,
    as_json,
    as_protobuf,
    chat,
    conversation,
    post,
    said,
    sealed,
    send,
    settled,
)


async def problems(api):
    """By code: how many, and of what."""
    found = (await api.ok("GET", "datasets/live"))["traces"]["problems"]
    return {each["codes"]["message"]["code"]: (each["count"], each["unit"]) for each in found}


async def test_the_real_exporter_needs_only_an_address_and_a_senders_token(api_on_both):
    token = await api_on_both.token("app", "sender")
    exporter = OTLPSpanExporter(
        f"{api_on_both.base_url}{TRACES}", headers=bearer(token), compression=Compression.Gzip
    )
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def answer():
        tracer = provider.get_tracer("app")
        with tracer.start_as_current_span("request"):
            asked = [{"role": "user", "parts": [said("可以退货吗？")]}]
            tracer.start_span("chat", attributes=chat(asked, said("Yes."))).end()
        provider.shutdown()

    await asyncio.to_thread(answer)
    [row] = await sealed(api_on_both, 1)
    assert (row["input"], row["answer"], row["input_tokens"]) == ("可以退货吗？", "Yes.", 100)
    dataset = await settled(api_on_both)
    assert (dataset["days"], dataset["traces"]["problems"]) == (30, [])


async def test_only_senders_and_those_who_may_upload_can_send(api):
    body = as_protobuf(conversation(1))
    tokens = {role: await api.token(role, role) for role in ("sender", "viewer", "reviewer")}
    tokens["developer"] = await api.token("developer", "developer")
    replies = {role: await post(api, body, **bearer(token)) for role, token in tokens.items()}
    statuses = {role: reply.status_code for role, reply in replies.items()}
    assert statuses == {"sender": 200, "viewer": 403, "reviewer": 403, "developer": 200}
    assert "needs the role sender" in Status.FromString(replies["viewer"].content).message
    async with Visitor(api.platform) as visitor:
        visitor.csrf = csrf_of(page := await visitor.get("runs"))
        fields = {"_intent": "token", "token": tokens["sender"]}
        page = await visitor.send_form(str(page.url), fields)
        assert page.status_code == 403 and "can only send traces" in page.text


async def test_bad_requests_are_answered_in_their_own_type_and_noted(api):
    good = await post(api, as_json(conversation(1)), f"{JSON}; charset=utf-8")
    assert (good.status_code, good.headers["Content-Type"], good.json()) == (200, JSON, {})

    broken = await post(api, b"\xff\xff\xff")
    assert (broken.status_code, broken.headers["Content-Type"]) == (400, PROTOBUF)
    assert "not an OTLP request" in Status.FromString(broken.content).message
    broken = await post(api, b'{"resourceSpans": 3}', JSON)
    assert (broken.status_code, list(broken.json())) == (400, ["message"])
    assert (await post(api, b"not gzip", **{"Content-Encoding": "gzip"})).status_code == 400
    assert problem_of(await post(api, b"", "application/grpc")) == (415, "Content-Type")

    [(scope, bad), *rest] = conversation(2)
    partly = await post(api, as_json([(scope, bad | {"traceId": "AAAA"}), *rest]), JSON)
    assert (partly.status_code, partly.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert await problems(api) == {
        "trace.not_otlp": (2, "requests"),
        "request.incomplete": (1, "requests"),
        "intake.wrong_type": (1, "requests"),
        "trace.bad_id": (1, "spans"),
    }


async def test_logs_and_metrics_are_rejected_in_a_way_that_is_not_retried(api):
    await send(api, conversation(1))
    records = logs.ExportLogsServiceRequest()
    records.resource_logs.add().scope_logs.add(log_records=[{}, {}])
    reply = await post(api, records.SerializeToString(), path="datasets/live/otlp/v1/logs")
    partly = logs.ExportLogsServiceResponse.FromString(reply.content).partial_success
    assert (reply.status_code, partly.rejected_log_records) == (200, 2)
    assert "SPAN_ONLY" in partly.error_message

    points = (
        b'{"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"sum": {"dataPoints": [{}]}}]}]}]}'
    )
    reply = await post(api, points, JSON, "datasets/live/otlp/v1/metrics")
    assert reply.json()["partialSuccess"]["rejectedDataPoints"] == "1"
    assert (await post(api, b"[", JSON, "datasets/live/otlp/v1/metrics")).status_code == 400
    assert {"intake.no_logs", "intake.no_metrics"} <= (await problems(api)).keys()


@pytest.mark.parametrize(
    "setting_overrides", [{"max_otlp_bytes": 50_000, "trace_bytes_per_minute": 80_000}]
)
async def test_past_a_limit_only_that_workspace_is_refused(api):
    large = as_protobuf(conversation(1, "x" * 50_000))
    assert (await post(api, large)).status_code == 413
    packed = await post(api, gzip.compress(large), **{"Content-Encoding": "gzip"})
    assert packed.status_code == 413

    replies = [await post(api, as_protobuf(conversation(number))) for number in range(1, 5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert 1 <= int(replies[-1].headers["Retry-After"]) <= 4
    assert len(await sealed(api, 3)) == 3
    expected = {"intake.too_large": (2, "requests"), "intake.too_fast": (1, "requests")}
    assert await problems(api) == expected

    await api.ok("POST", api.root("/v1/workspaces"), {"name": "other"})
    async with Api(api.platform) as other:
        other.base_url = api.root("/v1/workspaces/other")
        await send(other, conversation(9))
        assert [row["input"] for row in await sealed(other, 1)] == ["question 9"]


async def test_a_dataset_that_is_full_or_far_behind_takes_no_more(api, monkeypatch):
    monkeypatch.setattr(round, "MOST_PAGES", 1)
    await send(api, conversation(1))
    await settled(api)
    assert (await post(api, as_protobuf(conversation(2)))).status_code == 413
    await api.ok("DELETE", f"datasets/live/traces/{1:032x}")
    await send(api, conversation(2)[:1])
    monkeypatch.setattr(intake, "_MOST_BEHIND_SECONDS", -1)
    assert (await post(api, as_protobuf(conversation(2)))).status_code == 429


async def test_what_could_not_be_stored_is_not_acknowledged(api, monkeypatch):
    async def refuse(*_):
        raise UnavailableError("away")

    for port, write in ((api.platform.backends.blobs, "put"), (intake.Collection, "add")):
        await send(api, [])
        with monkeypatch.context() as patch:
            patch.setattr(port, write, refuse)
            reply = await post(api, as_protobuf(conversation(1)))
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


async def test_a_dataset_holds_either_files_or_traces(api):
    await api.upload()
    await send(api, conversation(1))
    await sealed(api, 1)
    to_files = await post(api, as_protobuf(conversation(1)), path="datasets/sums/otlp/v1/traces")
    assert to_files.status_code == 409
    assert problem_of(await api.put("datasets/sums", json={"days": 7})) == (422, "days")
    upload = await api.put("datasets/live/files/a.jsonl", content=b'{"input": "a"}')
    assert problem_of(upload) == (409, "name")
    assert problem_of(await api.delete("datasets/live/files/traces")) == (409, "name")

    tasks = offline_spec({"dataset": "live", "fields": {"reference": "input"}})["tasks"]
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": tasks})
    assert problem_of(await api.post("benchmarks/b/publish")) == (422, "tasks[0].dataset")

    await api.ok("PUT", "datasets/live", {"days": 90})
    assert (await api.ok("PUT", "datasets/live", {"description": "Support"}))["days"] == 90

"""One try of one call, against endpoints that behave badly."""

import asyncio
import gzip

import pytest
from aiohttp import web

from evalbus_shared.calling.protocols.failures import Fault
from tests.support.calling import asking
from tests.support.fake_endpoint import stream
from tests.support.fake_protocols import Fail, Say


@pytest.fixture
async def ask(endpoint, setting_overrides):
    async with asking(endpoint, **setting_overrides) as ask:
        yield ask


def delta(**parts):
    return {"choices": [{"index": 0, "delta": parts}]}


def raw(body, **keys):
    return lambda call: web.Response(body=body, content_type="application/json", **keys)


@pytest.mark.parametrize("streams", [False, True])
async def test_reasoning_refusals_and_tool_calls_are_read(ask, streams):
    async def read(**message):
        return await ask(lambda call: Say(None, message=message), stream=streams)

    tool_call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert (await read(reasoning="hm")).reasoning == "hm"
    assert (await read(reasoning_content="hm")).reasoning == "hm"
    assert (await read(refusal="I won't")).answer == "I won't"
    assert (await read(tool_calls=[tool_call])).answer == [tool_call]


@pytest.mark.parametrize("marks", [({}, {}), ({"id": "a"}, {"id": "b"})])
async def test_streamed_tool_calls_without_an_index_stay_apart(ask, marks):
    pieces = [
        {"function": {"name": "weather", "arguments": '{"city":'}, **marks[0]},
        {"function": {"arguments": '"Oslo"}'}},
        {"function": {"name": "weather", "arguments": '{"city":"Rome"}'}, **marks[1]},
    ]
    events = [*(delta(tool_calls=[piece]) for piece in pieces), b"data: [DONE]\n\n"]

    reply = await ask(lambda call: stream(call, events), stream=True)

    arguments = [call.function.arguments for call in reply.tool_calls]
    assert arguments == ['{"city":"Oslo"}', '{"city":"Rome"}']


async def test_anthropic_gets_the_key_in_its_own_header(ask, endpoint):
    await ask(lambda call: "a", protocol="anthropic")

    assert endpoint.calls[0].headers["x-api-key"] == "the-key"


@pytest.mark.parametrize(
    ("status", "fault"),
    [
        *((status, Fault.TRANSIENT) for status in (408, 409, 424, 500, 503, 529)),
        (429, Fault.RATE_LIMITED),
        *((status, Fault.FATAL) for status in (401, 402, 404, 407)),
        *((status, Fault.REFUSED) for status in (400, 403, 413, 422)),
    ],
)
async def test_a_status_says_whether_to_retry(ask, status, fault):
    error = await ask(lambda call: Fail(status, "why"), protocol="tgi")

    assert (error.fault, error.cause, error.detail) == (fault, f"HTTP {status}", "why")


@pytest.mark.parametrize(
    ("events", "cause", "fault"),
    [
        ([delta(content="half")], "connection broken", Fault.TRANSIENT),
        ([delta(content="a"), {"error": {"message": "x"}}], "error in the reply", Fault.TRANSIENT),
        ([{"error": {"message": "too long", "code": 400}}], "error in the reply", Fault.REFUSED),
        ([b"data: [DONE]\n\n"], "no answer in the reply", Fault.TRANSIENT),
        ([delta(content="x" * 2**20)] * 5, "reply too large", Fault.REFUSED),
        ([b"x" * 2**20] * 6, "reply too large", Fault.REFUSED),
    ],
)
async def test_a_stream_that_goes_wrong_is_no_answer(ask, events, cause, fault):
    error = await ask(lambda call: stream(call, events), stream=True)

    assert (error.cause, error.fault) == (cause, fault)


async def test_keep_alive_lines_do_not_put_off_the_deadline(ask):
    async def script(call):
        response = await stream(call, [])
        while True:
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.02)

    error = await ask(script, stream=True, limits={"timeout": 0.2})

    assert (error.cause, error.fault) == ("timeout", Fault.TRANSIENT)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<html>", "the reply is not JSON"),
        (b"", "the reply is not JSON"),
        (b'{"choices": []}', "no answer in the reply"),
        (b'{"choices": [3], "usage": 3}', "no answer in the reply"),
        (b'{"error": "overloaded"}', "error in the reply"),
        (b"[" * 100_000, "the reply is not JSON"),
    ],
    ids=range(6),
)
async def test_a_body_without_an_answer_has_a_cause(ask, body, cause):
    assert (await ask(raw(body))).cause == cause


async def test_half_an_emoji_does_not_cost_the_answer(ask):
    body = rb'{"choices": [{"message": {"content": "hi \ud83d"}, "logprobs": -Infinity}]}'

    assert (await ask(raw(body))).answer == "hi ?"


async def test_the_size_limit_is_on_the_unpacked_reply(ask):
    packed = raw(gzip.compress(b" " * 2**23), headers={"Content-Encoding": "gzip"})

    assert (await ask(packed)).cause == "reply too large"


async def test_a_dropped_connection_is_retried(ask):
    error = await ask(lambda call: call.request.transport.abort())

    assert (error.cause, error.fault) == ("connection broken", Fault.TRANSIENT)


async def test_tgi_may_answer_with_a_list_of_one(ask):
    assert (await ask(raw(b'[{"generated_text": "a"}]'), protocol="tgi")).answer == "a"


async def test_a_custom_reply_with_no_match_shows_its_keys(ask):
    error = await ask(raw(b'{"code": 7, "msg": "no"}'), protocol="custom")

    assert error.detail == "nothing at '$.data.reply'; the keys are: code, msg"


async def test_a_custom_reply_that_could_not_be_stored_is_refused(ask):
    body = b'{"data": {"reply": ' + b"[" * 300 + b"]" * 300 + b"}}"

    assert (await ask(raw(body), protocol="custom")).cause == "reply nested too deeply"


async def test_redirects_are_not_followed_and_cookies_not_kept(ask, endpoint):
    headers = {"Location": endpoint.url("custom"), "Set-Cookie": "user=first"}

    error = await ask(lambda call: Fail(307, headers=headers), host="localhost")
    await ask(lambda call: "a", host="localhost")

    assert "redirects are not followed" in error.detail
    assert [call.headers.get("Cookie") for call in endpoint.calls] == [None, None]


async def test_a_header_that_cannot_be_sent_stops_the_model(ask):
    error = await ask(lambda call: "a", headers={"X-Key": "two\nlines"})

    assert error.fault is Fault.FATAL


@pytest.mark.parametrize(
    "setting_overrides", [{"deny_addresses": "localhost"}, {"allow_addresses": "10.0.0.0/8"}]
)
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_denied_address_is_never_connected_to(ask, endpoint, host):
    error = await ask(lambda call: "a", host=host)

    assert (error.cause, error.fault, endpoint.calls) == ("address denied", Fault.FATAL, [])

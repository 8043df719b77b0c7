"""A model endpoint on loopback, for the openai, tgi and custom protocols.

It runs in its own thread, so sync and async tests can both use the `endpoint` fixture:

    endpoint.script = lambda call: "42" if call.attempt > 1 else Fail(500)
    spec = {"models": [endpoint.model("qwen", protocol="tgi", stream=True)], ...}
    assert len(endpoint.calls) == 2 and endpoint.peak <= 16

A script gets a `Received`. It returns text, a `Say`, a `Fail` or an aiohttp response, and may be
async. The default one echoes the prompt.
"""

import asyncio
import inspect
import json
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from aiohttp import web

_PATHS = {"openai": "/v1", "tgi": "", "custom": "/ask"}


@dataclass
class Received:
    protocol: str
    body: dict
    prompt: str  # the last message, TGI's `inputs`, or the custom body's `query`
    attempt: int  # 1 the first time that this very request arrives
    time: float
    request: web.Request

    @property
    def model(self):
        return self.body.get("model") or self.request.query.get("model")

    @property
    def headers(self):
        return self.request.headers


@dataclass
class Say:
    text: object
    truncated: bool = False
    usage: tuple[int, int] | None = (10, 5)
    message: dict = field(default_factory=dict)  # more keys of an OpenAI message
    delay: float = 0


@dataclass
class Fail:
    status: int
    message: str = "it went wrong"
    code: str | None = None
    headers: dict = field(default_factory=dict)
    delay: float = 0


class FakeEndpoint:
    def __init__(self):
        self.script = lambda call: call.prompt
        self.delay = 0
        self.calls = []
        self.in_flight = 0
        self.peak = 0
        self._attempts = Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *error):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def url(self, protocol="openai"):
        return f"http://127.0.0.1:{self.port}{_PATHS[protocol]}"

    def model(self, name="fake", protocol="openai", **keys):
        """An entry for an eval file's `models`."""
        entry = {"name": name, "protocol": protocol, "url": self.url(protocol)}
        if protocol == "custom":
            entry |= {"body": {"query": "{{ prompt }}"}, "answer_path": "$.data.reply"}
        return entry | keys

    @property
    def prompts(self):
        return [call.prompt for call in self.calls]

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        call = await self._receive(request)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            reply = _refusal_by_tgi(call) or self.script(call)
            if inspect.isawaitable(reply):
                reply = await reply
            if isinstance(reply, web.StreamResponse):
                return reply
            if not isinstance(reply, Say | Fail):
                reply = Say(reply)
            if delay := self.delay + reply.delay:
                await asyncio.sleep(delay)
        finally:
            self.in_flight -= 1
        return _failure(call, reply) if isinstance(reply, Fail) else await _answer(call, reply)

    async def _receive(self, request):
        raw = await request.read()
        body = json.loads(raw)
        if request.path.endswith("/chat/completions"):
            protocol, prompt = "openai", body["messages"][-1]["content"]
        elif request.path.endswith(("/generate", "/generate_stream")):
            protocol, prompt = "tgi", body["inputs"]
        else:
            protocol, prompt = "custom", body.get("query", "")
        self._attempts[request.path_qs, raw] += 1
        attempt = self._attempts[request.path_qs, raw]
        call = Received(protocol, body, prompt, attempt, time.monotonic(), request)
        self.calls.append(call)
        return call


def _refusal_by_tgi(call):
    parameters = call.body.get("parameters", {}) if call.protocol == "tgi" else {}
    if parameters.get("temperature") == 0 or parameters.get("top_p") == 1:
        return Fail(422, "Input validation error: out of range")
    return None


def _failure(call, fail):
    body = {"error": {"message": fail.message, "type": fail.code, "code": fail.code}}
    if call.protocol == "tgi":
        body = {"error": fail.message, "error_type": fail.code}
    return web.json_response(body, status=fail.status, headers=fail.headers)


async def _answer(call, say):
    if call.protocol == "custom":
        return web.json_response({"data": {"reply": say.text}})
    if call.request.path.endswith("/generate_stream"):
        return await stream(call, _tgi_events(call, say))
    if call.protocol == "tgi":
        headers = {"x-prompt-tokens": str(say.usage[0])} if say.usage else {}
        return web.json_response(_tgi_result(call, say), headers=headers)
    if call.body.get("stream"):
        return await stream(call, _openai_events(call, say))
    message = {"role": "assistant", "content": say.text, **say.message}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(say)}
    return web.json_response({"choices": [choice], **_openai_usage(say)})


async def stream(call, events):
    """Send each event as a `data:` line, or as it is if it is bytes."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(call.request)
        for event in events:
            if not isinstance(event, bytes):
                event = f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            await response.write(event)
    return response


def _pieces(text):
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]


def _finish_reason(say):
    return "length" if say.truncated else "stop"


def _openai_usage(say):
    if say.usage is None:
        return {}
    return {"usage": {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]}}


def _openai_events(call, say):
    yield b": keep-alive\n\n"
    yield {"choices": [{"index": 0, "delta": {"role": "assistant", **say.message}}]}
    for piece in _pieces(say.text):
        yield {"choices": [{"index": 0, "delta": {"content": piece}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(say)}]}
    if call.body.get("stream_options", {}).get("include_usage"):
        yield {"choices": [], **_openai_usage(say)}
    yield b"data: [DONE]\n\n"


def _tgi_result(call, say):
    result = {"generated_text": say.text or ""}
    if call.body.get("parameters", {}).get("details"):
        result["details"] = {"finish_reason": "length" if say.truncated else "eos_token"}
        if say.usage:
            result["details"]["generated_tokens"] = say.usage[1]
    return result


def _tgi_events(call, say):
    for piece in _pieces(say.text):
        yield {"token": {"text": piece, "special": False}, "generated_text": None, "details": None}
    result = _tgi_result(call, say)
    if say.usage and "details" in result:
        result["details"]["input_length"] = say.usage[0]
    yield {"token": {"text": "</s>", "special": True}, **result}


@pytest.fixture
def endpoint():
    with FakeEndpoint() as fake:
        yield fake

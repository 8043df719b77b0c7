"""A loopback chat endpoint whose latency is named in its path. It runs as its own process."""

import asyncio
import math
import random
import sys
import time
from collections.abc import Callable

import orjson
import uvloop
from aiohttp import web
from pydantic import BaseModel


def long_tail(prompt: str) -> float:
    """Median 200 ms, and 1% at 10 s. A prompt takes the same time whoever sends it."""
    draw = random.Random(prompt)
    return 10 if draw.random() < 0.01 else draw.lognormvariate(math.log(0.2), 0.5)


LATENCIES: dict[str, Callable[[str], float]] = {
    "instant": lambda _: 0,
    "200ms": lambda _: 0.2,
    "1s": lambda _: 1,
    "long-tail": long_tail,
}


class Traffic(BaseModel):
    calls: int = 0
    first_call: float = 0
    last_reply: float = 0

    @property
    def rate(self) -> float:
        return self.calls / (self.last_reply - self.first_call)


class Endpoint:
    def __init__(self) -> None:
        self._traffic = Traffic()

    async def chat(self, request: web.Request) -> web.Response:
        traffic = self._traffic
        traffic.first_call = traffic.first_call or time.monotonic()
        prompt = orjson.loads(await request.read())["messages"][-1]["content"]
        if latency := LATENCIES[request.match_info["latency"]](prompt):
            await asyncio.sleep(latency)
        traffic.calls += 1
        traffic.last_reply = time.monotonic()
        choice = {"index": 0, "message": {"content": "42"}, "finish_reason": "stop"}
        reply = {"choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 1}}
        return web.Response(body=orjson.dumps(reply), content_type="application/json")

    async def take_traffic(self, _: web.Request) -> web.Response:
        """What has arrived since this was last asked."""
        traffic, self._traffic = self._traffic, Traffic()
        return web.Response(text=traffic.model_dump_json())


if __name__ == "__main__":
    endpoint, app = Endpoint(), web.Application()
    app.router.add_post("/{latency}/v1/chat/completions", endpoint.chat)
    app.router.add_get("/traffic", endpoint.take_traffic)
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=2048, access_log=None, loop=loop)

"""An OpenAI endpoint that counts its calls. Its path gives the seconds that a reply takes."""

import asyncio
import time
import zlib
from collections import Counter

from aiohttp import web
from fake_protocols import WIRES, Say

OPENAI = WIRES["openai"]
calls = Counter()
moments = []


def answer(model, prompt):
    """The model `echo` repeats its prompt, and the model `judge` has a fixed opinion of each."""
    return f'{{"score": {zlib.crc32(prompt.encode()) % 5 + 1}}}' if model == "judge" else prompt


async def chat(request):
    body = await request.json()
    if refusal := OPENAI.refusal(request, body):
        return web.json_response(OPENAI.error(refusal), status=refusal.status)
    _, prompt = OPENAI.hear(body).turns[-1]
    calls[body["model"], prompt] += 1
    moments.append(time.monotonic())
    await asyncio.sleep(float(request.match_info["seconds"]))
    moments.append(time.monotonic())
    return web.json_response(OPENAI.whole(body, Say(answer(body["model"], prompt))))


async def traffic(_):
    seconds = moments[-1] - moments[0] if moments else 0
    return web.json_response({"calls": calls.total(), "distinct": len(calls), "seconds": seconds})


async def forget(request):
    calls.clear()
    moments.clear()
    return await traffic(request)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/{seconds}/v1/chat/completions", chat)
    app.router.add_get("/traffic", traffic)
    app.router.add_delete("/traffic", forget)
    web.run_app(app, port=8000, backlog=2048, access_log=None)

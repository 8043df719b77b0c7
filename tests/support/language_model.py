"""A made-up language model for the fake endpoint, which echoes log-probabilities as vLLM does."""

import re
import zlib

from aiohttp import web

TOKEN = re.compile(r" ?[A-Za-z]{1,4}| ?\S|\s")


def tokens_of(text):
    return TOKEN.findall(text)


def logprobs_of(tokens):
    """Each depends on all that goes before it."""
    sums = (zlib.crc32(repr(tokens[:end]).encode()) for end in range(2, len(tokens) + 1))
    return [None, *(-(each % 1000 + 1) / 200 for each in sums)]


def echo(call):
    return echo_of(["<s>", *tokens_of(call.body["prompt"])], call.body)


def echo_of(prompt, body):
    assert body["echo"] and body["logprobs"] is not None and not body.get("stream")
    tokens = [*prompt, " so"]
    logprobs = logprobs_of(tokens)
    likeliest = [each and {str(token): each} for token, each in zip(tokens, logprobs, strict=True)]
    echoed = {"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": likeliest}
    choice = {"index": 0, "text": "", "finish_reason": "length", "logprobs": echoed}
    usage = {"prompt_tokens": len(prompt), "completion_tokens": 1}
    return web.json_response({"choices": [choice], "usage": usage})

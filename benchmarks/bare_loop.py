"""The yardstick: the same calls from plain aiohttp, with nothing scored, stored or retried."""

import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import uvloop


async def ask_each(session: aiohttp.ClientSession, url: str, lines: Iterator[str]) -> None:
    url += "/chat/completions"
    for line in lines:
        messages = [{"role": "user", "content": json.loads(line)["input"]}]
        async with session.post(url, json={"model": "m", "messages": messages}) as response:
            assert (await response.json())["choices"][0]["message"]["content"]


async def converse(session: aiohttp.ClientSession, url: str, lines: Iterator[str]) -> None:
    for line in lines:
        messages = [{"role": "user", "content": json.loads(line)["input"]}]
        while True:
            body = {"model": "m", "messages": messages, "tools": [{"name": "count"}]}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                reply = (await response.json())["choices"][0]["message"]
            if "tool_calls" not in reply:
                break
            async with session.post(f"{url}/mcp", json={"id": 1}) as response:
                result = (await response.json())["result"]["content"][0]["text"]
            messages += [reply, {"role": "tool", "content": result}]


async def main(url: str, lines: Iterator[str], concurrency: int, has_tools: bool) -> None:
    work = converse if has_tools else ask_each
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session, url, lines) for _ in range(concurrency)))


if __name__ == "__main__":
    url, rows, concurrency, has_tools = sys.argv[1:]
    with Path(rows).open() as lines:
        uvloop.run(main(url, lines, int(concurrency), has_tools == "True"))

"""The yardstick: the same calls from plain aiohttp, with nothing scored, stored or retried."""

import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import uvloop


async def ask_each(session: aiohttp.ClientSession, url: str, lines: Iterator[str]) -> None:
    for line in lines:
        messages = [{"role": "user", "content": json.loads(line)["input"]}]
        async with session.post(url, json={"model": "m", "messages": messages}) as response:
            assert (await response.json())["choices"][0]["message"]["content"]


async def main(url: str, lines: Iterator[str], concurrency: int) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(ask_each(session, url, lines) for _ in range(concurrency)))


if __name__ == "__main__":
    url, rows, concurrency = sys.argv[1:]
    with Path(rows).open() as lines:
        uvloop.run(main(f"{url}/chat/completions", lines, int(concurrency)))

"""Passes loopback connections on to a test's own servers, and cuts them when asked."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress

import uvloop

from devstack.processes import HOST, free_port


class Relay:
    def __init__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers = []
        self._open = defaultdict(set)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def route(self, port):
        """A new port that leads to this one."""
        entrance = free_port()
        self._run(self._listen(entrance, port))
        return entrance

    def cut(self, port):
        self._run(self._cut(port))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, entrance, port):
        async def relay(reader, near):
            self._open[port].add(near)
            with suppress(OSError):
                replies, far = await asyncio.open_connection(HOST, port)
                await asyncio.gather(_copy(reader, far), _copy(replies, near))
            near.close()
            self._open[port].discard(near)

        self._servers.append(await asyncio.start_server(relay, HOST, entrance))

    async def _cut(self, port):
        for writer in self._open[port]:
            writer.transport.abort()

    async def _close(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for port in self._open:
            await self._cut(port)
        await asyncio.gather(*others, return_exceptions=True)


async def _copy(reader, writer):
    with suppress(OSError, RuntimeError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()

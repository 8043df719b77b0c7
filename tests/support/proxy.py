"""An HTTP proxy on loopback."""

import asyncio
from base64 import b64encode
from contextlib import suppress

LOGIN = "team:proxy-secret"


class Proxy:
    """Passes whatever has its login on to one port, whichever address is asked for."""

    def __init__(self, target_port):
        self.asked = []
        self._target_port = target_port

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://{LOGIN}@127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *error):
        self._server.close()

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.asked.append(head.decode().partition(" HTTP/")[0])
        if b64encode(LOGIN.encode()) not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        from_target, to_target = await asyncio.open_connection("127.0.0.1", self._target_port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            to_target.write(head)
        return await asyncio.gather(pipe(reader, to_target), pipe(from_target, writer))


async def pipe(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()

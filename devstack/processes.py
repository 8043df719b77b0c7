"""A program that can be started, stopped, killed, frozen and started again."""

import http.client
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"

_START_SECONDS = 120
_STOP_SECONDS = 90
_ports_given: set[int] = set()


class Process:
    """Its output goes to `log`. Entering starts it and waits until `is_ready`."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        is_ready: Callable[[], bool],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.command = command
        self.log = log
        self.is_ready = is_ready
        self.environment = dict(environment or {})
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._child, "it was never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        assert not self.running
        self.log.parent.mkdir(parents=True, exist_ok=True)
        inherited = {key: value for key, value in os.environ.items() if "EVALBUS_" not in key}
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C then reaches only the parent, which stops its children in order.
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            if not self.running or time.monotonic() > deadline:
                output = self.log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{self.log.stem} did not start. {self.log} ends:\n{output}")
            time.sleep(0.02)

    def send(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def wait(self) -> int:
        assert self._child, "it was never started"
        return self._child.wait(_STOP_SECONDS)

    def terminate(self) -> int:
        """SIGTERM. Waits for the exit status."""
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        """SIGKILL, for its helper processes too, as when a container dies."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def restart(self) -> None:
        """Kill it if it runs, and start it again with the same port and data."""
        self.kill()
        self.start()
        self.wait_until_ready()


def free_port() -> int:
    """Below the range that outgoing connections use, so it is still free after a restart."""
    # Each parallel test worker has ports of its own, since a port is not bound at once.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    while True:
        port = random.SystemRandom().randrange(15_000 + worker, 32_000, workers)
        if port not in _ports_given and _can_bind(port):
            _ports_given.add(port)
            return port


def _can_bind(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def answers(port: int, path: str) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False

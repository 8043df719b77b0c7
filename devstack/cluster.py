"""Each service as its own process, on real servers. Every call blocks."""

import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from devstack.processes import HOST, Process, answers, free_port
from devstack.servers import Minio, Mongo, Nats, environment_for
from evalbus.launcher import ALL


class Service(Process):
    def __init__(self, names: Sequence[str], log: Path, environment: Mapping[str, str]) -> None:
        self.port = int(environment.get("EVALBUS_PORT") or free_port())
        self.url = f"http://{HOST}:{self.port}"
        command = [sys.executable, "-m", "evalbus", "serve", *names, "--port", str(self.port)]
        super().__init__(command, log, lambda: answers(self.port, "/readyz"), environment)


class Cluster:
    """Starts no service until asked. Leaving kills them all; the servers are the caller's."""

    def __init__(
        self, folder: Path, nats: Nats, mongo: Mongo, minio: Minio, name: str = "evalbus"
    ) -> None:
        self.folder = folder
        self.nats = nats
        self.mongo = mongo
        self.minio = minio
        self.environment = environment_for(nats, mongo, minio, name)
        self.services: dict[str, list[Service]] = {service: [] for service in ALL}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()

    @property
    def processes(self) -> list[Service]:
        return [replica for replicas in self.services.values() for replica in replicas]

    @property
    def url(self) -> str:
        return self.services["gateway"][0].url

    @property
    def admin_token(self) -> str:
        return self.environment["EVALBUS_ADMIN_TOKEN"]

    def start(self, environment: Mapping[str, str] | None = None, **replicas: int) -> Self:
        """Start one of every service, or as many as given: `start(runner=2, review=0)`."""
        for name in ALL:
            for _ in range(replicas.get(name, 1)):
                self.add(name, environment, wait=False)
        self.wait_until_ready()
        return self

    def add(
        self, name: str, environment: Mapping[str, str] | None = None, wait: bool = True
    ) -> Service:
        """Start one more replica, with settings of its own on top of `self.environment`."""
        log = self.folder / f"{name}-{len(self.services[name]) + 1}.log"
        service = Service([name], log, {**self.environment, **(environment or {})})
        self.services[name].append(service)
        service.start()
        if wait:
            service.wait_until_ready()
        return service

    def wait_until_ready(self) -> None:
        for process in self.processes:
            process.wait_until_ready()

    def drain(self) -> None:
        """Stop the services with SIGTERM, the registry last."""
        registries = self.services["registry"]
        others = [process for process in self.processes if process not in registries]
        for group in (others, registries):
            for process in group:
                process.send(signal.SIGTERM)
            for process in group:
                process.wait()


@contextmanager
def cluster_with_servers(folder: Path) -> Iterator[Cluster]:
    """A cluster on servers of its own, which may therefore be restarted or wiped."""
    with (
        Nats(folder / "nats") as nats,
        Mongo(folder / "mongo") as mongo,
        Minio(folder / "minio") as minio,
        Cluster(folder, nats, mongo, minio) as cluster,
    ):
        yield cluster

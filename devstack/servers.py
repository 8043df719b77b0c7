"""NATS, MongoDB and MinIO on free loopback ports."""

import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pymongo import MongoClient

from devstack.processes import HOST, Process, answers, free_port, listens
from devstack.tools import tool


class Server(Process):
    def __init__(
        self,
        folder: Path,
        command: Sequence[str],
        is_ready: Callable[[], bool],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(command, folder.with_suffix(".log"), is_ready, environment)
        self.folder = folder

    def start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        super().start()

    def wipe(self) -> None:
        """Start it again with an empty store."""
        self.kill()
        shutil.rmtree(self.folder)
        self.restart()


class Nats(Server):
    def __init__(self, folder: Path, *options: str) -> None:
        self.port = free_port()
        self.monitor_port = free_port()
        self.url = f"nats://{HOST}:{self.port}"
        command = [tool("nats-server"), "--jetstream", "--store_dir", str(folder), "--addr", HOST]
        command += ["--port", str(self.port), "--http_port", str(self.monitor_port), *options]
        super().__init__(folder, command, lambda: listens(self.port))


class Mongo(Server):
    def __init__(self, folder: Path, *options: str) -> None:
        self.port = free_port()
        self.url = f"mongodb://{HOST}:{self.port}"
        command = [
            tool("mongod"),
            "--dbpath",
            str(folder),
            "--bind_ip",
            HOST,
            "--port",
            str(self.port),
        ]
        command += ["--nounixsocket", "--quiet", "--wiredTigerCacheSizeGB", "0.25", *options]
        super().__init__(folder, command, lambda: listens(self.port))


class ReplicaSet:
    """Three MongoDB servers. `route` gives the port by which a member's own is to be reached."""

    def __init__(self, folder: Path, route: Callable[[int], int]) -> None:
        self.members = [Mongo(folder / f"mongo-{n}", "--replSet", "evalbus") for n in range(3)]
        self._hosts = [f"{HOST}:{route(member.port)}" for member in self.members]
        self.url = f"mongodb://{','.join(self._hosts)}"
        self._started = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member)
            members = [{"_id": number, "host": host} for number, host in enumerate(self._hosts)]
            timing = {"electionTimeoutMillis": 2_000, "heartbeatIntervalMillis": 500}
            config = {"_id": "evalbus", "members": members, "settings": timing}
            with MongoClient[Any](self.members[0].url, directConnection=True) as client:
                client.admin.command("replSetInitiate", config)
            self.primary()
            self._started = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def primary(self) -> Mongo:
        """It waits for an election."""
        with MongoClient[Any](self.url, serverSelectionTimeoutMS=120_000) as client:
            return self.members[self._hosts.index(client.admin.command("hello")["me"])]


class Minio(Server):
    def __init__(self, folder: Path, *options: str) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.access_key = "evalbus"
        self.secret_key = secrets.token_hex(16)
        command = [
            tool("minio"),
            "server",
            str(folder),
            "--address",
            f"{HOST}:{self.port}",
            *options,
        ]
        environment = {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        super().__init__(
            folder, command, lambda: answers(self.port, "/minio/health/cluster"), environment
        )


def environment_for(
    nats: Nats, mongo: Mongo, minio: Minio, name: str = "evalbus"
) -> dict[str, str]:
    """Settings for these servers, with new secrets. `name` is the database and the bucket."""
    return {
        "EVALBUS_NATS_URL": nats.url,
        "EVALBUS_MONGO_URL": f"{mongo.url}/{name}",
        "EVALBUS_S3_URL": minio.url,
        "EVALBUS_S3_ACCESS_KEY": minio.access_key,
        "EVALBUS_S3_SECRET_KEY": minio.secret_key,
        "EVALBUS_S3_BUCKET": name,
        "EVALBUS_SECRET_KEY": secrets.token_hex(32),
        "EVALBUS_ADMIN_TOKEN": secrets.token_hex(32),
    }

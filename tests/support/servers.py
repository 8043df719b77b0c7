"""Real servers. MongoDB and MinIO start once, and a test gets its own database and bucket.

NATS starts in milliseconds and its subjects are global, so a test gets a server of its own.
"""

import secrets
import shutil

import pytest

from devstack.servers import Minio, Mongo, Nats, environment_for


@pytest.fixture(scope="session")
def mongo_server(tmp_path_factory):
    with Mongo(tmp_path_factory.mktemp("servers") / "mongo") as server:
        yield server
    shutil.rmtree(server.folder)


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("servers") / "minio") as server:
        yield server
    shutil.rmtree(server.folder)


@pytest.fixture
def nats_server(tmp_path):
    with Nats(tmp_path / "nats") as server:
        yield server


@pytest.fixture
def real_environment(nats_server, mongo_server, minio_server):
    return environment_for(nats_server, mongo_server, minio_server, unique_name())


def unique_name():
    return f"test-{secrets.token_hex(6)}"

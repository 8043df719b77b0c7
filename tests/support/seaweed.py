"""SeaweedFS, a second S3 that the blob store's contract is held to."""

import secrets
import shutil

import pytest

from devstack.processes import HOST, answers, free_port
from devstack.servers import Server
from devstack.tools import tool
from tests.support.platform import settings_from


class Seaweed(Server):
    def __init__(self, folder):
        self.port = free_port()
        self.secret_key = secrets.token_hex(16)
        options = {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 200,
            "s3.port": self.port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
        }
        for part in ("master", "volume", "filer"):
            options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        flags = [f"-{name}={value}" for name, value in options.items()]
        super().__init__(
            folder,
            [tool("weed"), "server", "-s3", *flags],
            lambda: answers(self.port, "/healthz"),
            {"AWS_ACCESS_KEY_ID": "evalbus", "AWS_SECRET_ACCESS_KEY": self.secret_key},
        )


@pytest.fixture(scope="session")
def seaweed_server(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("servers") / "seaweed") as server:
        yield server
    shutil.rmtree(server.folder)


@pytest.fixture
def seaweed_settings(real_environment, seaweed_server):
    return settings_from(
        real_environment,
        s3_url=f"http://{HOST}:{seaweed_server.port}",
        s3_secret_key=seaweed_server.secret_key,
    )

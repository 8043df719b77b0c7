"""Fixtures for services in processes of their own. See `devstack.cluster` for what they can do.

Each has `.url` and `.admin_token`. Their calls block, so an async test uses `asyncio.to_thread`.
"""

import shutil

import pytest

from devstack.cluster import Cluster, cluster_with_servers
from tests.support.servers import unique_name


@pytest.fixture
def idle_cluster(tmp_path, nats_server, mongo_server, minio_server):
    """With no service yet: call `start(runner=2)`. Of the servers, only NATS is its own."""
    with Cluster(tmp_path, nats_server, mongo_server, minio_server, unique_name()) as cluster:
        yield cluster
    _show_logs(cluster)


@pytest.fixture
def cluster(idle_cluster):
    """One process for each service."""
    return idle_cluster.start()


@pytest.fixture
def breakable_cluster(tmp_path):
    """Like `idle_cluster`, on three servers of its own that a test may restart or wipe."""
    with cluster_with_servers(tmp_path) as cluster:
        yield cluster
    _show_logs(cluster)
    shutil.rmtree(cluster.mongo.folder)


def _show_logs(cluster):
    """pytest shows this when the test has failed."""
    for process in cluster.processes:
        print(f"--- {process.log}\n{process.log.read_text()[-3000:]}")

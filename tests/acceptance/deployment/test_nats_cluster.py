import time
from contextlib import ExitStack

import httpx
import pytest

from devstack.processes import HOST, free_port
from devstack.servers import Nats
from tests.support.deployment import assert_whole, judged_eval
from tests.support.evals import client_for, finish, submit

pytestmark = pytest.mark.deployment


@pytest.fixture
def nodes(tmp_path):
    routes = [f"nats://{HOST}:{free_port()}" for _ in range(3)]
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(
                Nats(
                    tmp_path / name,
                    *("--name", name, "--cluster_name", "evalbus"),
                    *("--cluster", route, "--routes", ",".join(routes)),
                )
            )
            for name, route in zip("abc", routes, strict=True)
        }


def runner_queue(node):
    monitor = f"http://{HOST}:{node.monitor_port}/jsz?consumers=true&config=true"
    [account] = httpx.get(monitor).json()["account_details"]
    return next(each for each in account["stream_detail"] if each["name"] == "EVALBUS_WORK_RUNNER")


@pytest.mark.timeout(400)
def test_a_run_completes_while_the_node_that_leads_its_queue_is_killed(
    nodes, idle_cluster, endpoint
):
    urls = ",".join(node.url for node in nodes.values())
    cluster = idle_cluster.start({"EVALBUS_NATS_URL": urls, "EVALBUS_NATS_REPLICAS": "3"})
    endpoint.delay = 0.2
    with client_for(cluster) as client:
        run = submit(client, *judged_eval(endpoint, rows=400))
        while len(endpoint.calls) < 100:
            time.sleep(0.05)
        queue = runner_queue(nodes["a"])
        assert queue["config"]["num_replicas"] == 3
        nodes[queue["cluster"]["leader"]].kill()
        assert len(endpoint.calls) < 800
        assert_whole(finish(client, run.id), rows=400)

import json
import socket
import subprocess
import sys
import time

import httpx
import pytest

from devstack.processes import HOST, Process, answers, free_port
from evalbus.launcher import launched
from evalbus_shared.domain.errors import InvalidInputError
from tests.support.deployment import assert_whole, judged_eval
from tests.support.evals import client_for, finish, submit

LOG_A_FAILURE = """
import asyncio, sys, structlog
from evalbus.launcher import launched
from evalbus_shared.platform.process.settings import Settings

async def main():
    async with launched(Settings(data=sys.argv[1], port=0)):
        key = sys.argv[2]
        try:
            1 / 0
        except ZeroDivisionError:
            structlog.get_logger().exception("it failed")

asyncio.run(main())
"""


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("services", "cause"), [(["runer"], "no service 'runer'"), (["runner"], "in one process")]
)
async def test_services_that_cannot_run_are_refused(embedded_settings, services, cause):
    with pytest.raises(InvalidInputError, match=cause):
        async with launched(embedded_settings, services):
            pass


async def test_a_port_in_use_is_named(embedded_settings):
    with socket.create_server((HOST, 0)) as taken:
        embedded_settings.port = taken.getsockname()[1]
        with pytest.raises(
            InvalidInputError, match=f"cannot listen on .*:{embedded_settings.port}"
        ):
            async with launched(embedded_settings):
                pass


def test_a_logged_failure_shows_no_local_variable(tmp_path):
    command = [sys.executable, "-c", LOG_A_FAILURE, tmp_path, "hunter2"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "ZeroDivisionError" in json.loads(log)["exception"]
    assert "hunter2" not in log


def test_a_missing_setting_stops_a_service_with_its_name(idle_cluster):
    registry = idle_cluster.add("registry", {"EVALBUS_ADMIN_TOKEN": ""}, wait=False)
    assert registry.wait() == 2
    assert "EVALBUS_ADMIN_TOKEN" in registry.log.read_text()
    assert "Traceback" not in registry.log.read_text()


def test_a_service_is_alive_but_not_ready_while_a_back_end_is_away(idle_cluster):
    review = idle_cluster.add("review")
    idle_cluster.nats.kill()
    reply = httpx.get(f"{review.url}/readyz", timeout=30)
    assert (reply.status_code, reply.json()["backends"]["bus"]) == (503, False)
    assert answers(review.port, "/healthz")
    idle_cluster.nats.restart()
    review.wait_until_ready()

    idle_cluster.nats.kill()
    waiting = idle_cluster.add("review", wait=False)
    wait_until(lambda: "waiting for a back end" in waiting.log.read_text())
    assert (review.terminate(), waiting.terminate()) == (0, 0)


def test_a_server_says_how_to_sign_in_and_sigterm_repeats_no_call(tmp_path, endpoint):
    port = free_port()
    command = [sys.executable, "-m", "evalbus", "serve", f"--port={port}", f"--data={tmp_path}"]
    with Process(command, tmp_path / "serve.log", lambda: answers(port, "/readyz")) as server:
        server.url = f"http://{HOST}:{port}"
        server.admin_token = (tmp_path / "admin-token").read_text().strip()
        wait_until(lambda: f"cat {tmp_path / 'admin-token'}" in server.log.read_text())
        endpoint.delay = 0.2
        with client_for(server) as client:
            run = submit(client, *judged_eval(endpoint))
            wait_until(lambda: endpoint.calls)
            assert server.terminate() == 0
            server.restart()
            assert_whole(finish(client, run.id))
    assert [call.attempt for call in endpoint.calls] == [1] * 40
    assert server.admin_token not in server.log.read_text()

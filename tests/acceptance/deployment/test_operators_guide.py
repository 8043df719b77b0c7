"""What docs/how-to/operate.md tells an operator to do, done."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

import nats
import pytest
from pydantic import SecretStr

from devstack.servers import Minio, Mongo, Nats, environment_for
from devstack.tools import tool
from evalbus.launcher import launched
from evalbus_shared.platform.ports.connect import connected
from tests.support.deployment import API_KEY, K8S, ROOT, echo_rows, new_secrets
from tests.support.evals import finish_eval, run_eval, sdk, write_eval
from tests.support.platform import settings_from


def code_under(heading):
    guide = (ROOT / "docs/how-to/operate.md").read_text()
    return re.search(rf"^#+ {heading}\n.*?```\w+\n(.*?)```", guide, re.M | re.S)[1]


async def follow(heading, environment, folder):
    programs = [str(Path(tool(name)).parent) for name in ("mongodump", "mc")]
    path = os.pathsep.join([*programs, os.environ["PATH"]])
    environment = environment | {"PATH": path, "HOME": str(folder), "MC_UPDATE": "off"}
    command = ["bash", "-euc", code_under(heading)]
    await asyncio.to_thread(subprocess.run, command, env=environment, cwd=folder, check=True)


async def what_users_see(platform, run):
    api = sdk(platform)
    return [
        await api.runs.report(run),
        await api.runs.samples(run),
        await api.benchmarks.leaderboard("echoes"),
        await api.datasets.rows("问答"),
    ]


async def test_a_backup_restores_into_empty_servers(real_environment, endpoint, tmp_path):
    write_eval(tmp_path, {}, {"d.jsonl": echo_rows(20)})
    tasks = [{"name": "t", "dataset": "问答", "metrics": ["accuracy"]}]
    spec = {"models": ["echo"], "benchmark": "echoes"}
    async with launched(settings_from(real_environment, port=0)) as old:
        api = sdk(old)
        await api.datasets.upload("问答", tmp_path / "d.jsonl")
        await api.models.create(endpoint.model("echo", api_key=API_KEY))
        await api.benchmarks.create({"name": "echoes", "tasks": tasks})
        await api.benchmarks.publish("echoes")
        run = (await finish_eval(old, (await api.runs.create(spec)).id)).run.id
        before = await what_users_see(old, run)
        await follow("Back up", real_environment, tmp_path)
    assert [(row.model, row.value) for row in before[2]] == [("echo", 0.75)]

    with Nats(tmp_path / "n") as bus, Mongo(tmp_path / "m") as mongo, Minio(tmp_path / "s") as s3:
        restored = environment_for(bus, mongo, s3, real_environment["EVALBUS_S3_BUCKET"])
        restored["EVALBUS_SECRET_KEY"] = real_environment["EVALBUS_SECRET_KEY"]
        await follow("Restore", restored, tmp_path)
        async with launched(settings_from(restored, port=0)) as new:
            assert await what_users_see(new, run) == before
            again = await finish_eval(new, (await sdk(new).runs.create(spec)).id)
    assert again.figure("accuracy.accuracy").value == 0.75
    assert endpoint.calls[-1].headers["Authorization"] == f"Bearer {API_KEY}"


async def test_credentials_outlive_a_rotation_of_the_secret_key(embedded_settings, endpoint):
    def with_keys(key, old=""):
        keys = {"secret_key": SecretStr(key), "old_secret_keys": SecretStr(old)}
        return launched(embedded_settings.model_copy(update=keys))

    async with with_keys("old", old="new") as platform:
        await sdk(platform).models.create(endpoint.model("echo", api_key=API_KEY))
    async with with_keys("new", old="old"):
        pass
    async with with_keys("new") as platform:
        task = {"name": "t", "files": ["d.jsonl"], "metrics": ["accuracy"]}
        await run_eval(platform, {"models": ["echo"], "tasks": [task]}, {"d.jsonl": echo_rows(1)})
    assert [call.headers["Authorization"] for call in endpoint.calls] == [f"Bearer {API_KEY}"]


class TestAnotherService:
    @pytest.fixture
    def nats_server(self, tmp_path):
        server = Nats(tmp_path / "nats", "--config", str(K8S / "overlays/trial/nats.conf"))
        server.environment = new_secrets()
        with server:
            yield server

    async def test_reads_events_and_nothing_else(self, nats_server, real_environment):
        passwords = nats_server.environment
        ours = {"user": "evalbus", "password": passwords["EVALBUS_NATS_PASSWORD"]}
        settings = settings_from(
            real_environment, nats_user="evalbus", nats_password=ours["password"]
        )
        async with connected(settings) as backends:
            await backends.bus.publish_event("evalbus.events.w.run.completed", "1", b'{"id": "1"}')
        async with await nats.connect(nats_server.url, **ours) as operator:
            await operator.jetstream().add_consumer("EVALBUS_EVENTS", durable_name="subscriber")

        example = {}
        exec(code_under("Subscribe from another service"), example)
        events = example["result_events"](nats_server.url, passwords["SUBSCRIBER_PASSWORD"])
        assert await anext(events) == {"id": "1"}
        await events.aclose()

        refusals = asyncio.Queue()
        theirs = {"user": "subscriber", "password": passwords["SUBSCRIBER_PASSWORD"]}
        async with await nats.connect(nats_server.url, error_cb=refusals.put, **theirs) as client:
            for subject in ("_INBOX.>", "evalbus.ask.>"):
                await client.subscribe(subject)
                assert "permissions violation" in str(await refusals.get())
            for subject in ("evalbus.events.w.run.failed", "evalbus.work.runner"):
                await client.publish(subject)
                assert "permissions violation" in str(await refusals.get())

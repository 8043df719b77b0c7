"""A blob that was lost or cut short before the upgrade costs only what needs that blob."""

import json

import pytest

from evalbus import NotFoundError
from tests.compatibility.old_store import FILES, OFFLINE, SAMPLES, TASK
from tests.compatibility.test_store import server_on
from tests.support.command import wait_until
from tests.support.evals import client_for, finish, submit
from tests.support.servers import unique_name


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])


def test_the_store_opens_and_so_does_the_rest_of_a_damaged_run(release_2, endpoint, tmp_path):
    environment = {"EVALBUS_ADMIN_TOKEN": unique_name() * 4, "EVALBUS_DATA": str(tmp_path / "data")}
    endpoint.delay = 600

    def blobs(run, folder):
        return list(tmp_path.glob(f"data/blobs/workspaces/default/runs/{run}/{folder}/*.json"))

    with server_on(environment | release_2.environment, tmp_path / "old.log") as server:
        with release_2.client_for(server) as client:
            spec = {"models": [OFFLINE], "tasks": [TASK]}
            revised = finish(client, submit(client, spec, FILES).id).run.id
            first = blobs(revised, "report") + blobs(revised, "score")
            [first_plan] = blobs(revised, "plan")
            client.runs.rescore(revised, {"tasks": [{"name": "t", "metrics": ["f1"]}]})
            score = finish(client, revised).run.summary.headlines[0].value
            stalled = submit(client, spec | {"models": [endpoint.model()]}, FILES).id
            wait_until(lambda: endpoint.in_flight)
        server.kill()
    for path in first:
        if "html" in json.loads(path.read_bytes()):
            path.unlink()
        elif path.parent.name == "score":
            cut_short(path)
    for path in (first_plan, *blobs(stalled, "plan")):
        cut_short(path)

    log = tmp_path / "present.log"
    with server_on(environment, log) as server, client_for(server) as client:
        assert {run.id for run in client.runs.list()} == {revised, stalled}
        with pytest.raises(NotFoundError):
            client.runs.report(revised, revision=1)
        assert len(finish(client, revised).samples) == SAMPLES
        client.runs.retry(revised)
        assert finish(client, revised).figure("f1.f1").value == score
    assert first_plan.name in log.read_text()

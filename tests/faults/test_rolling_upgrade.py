"""A run goes on while release 1's services are replaced by the present ones."""

import pytest

from devstack.releases import RELEASE_1
from evalbus.launcher import ALL
from tests.compatibility.releases import Release
from tests.support.evals import run_eval_blocking

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(400)]

SUMS = [{"id": n, "reference": str(n), "answer": str(n % 3)} for n in range(6)]
OFFLINE_EVAL = {
    "models": [{"name": "m", "protocol": "offline"}],
    "tasks": [{"name": "t", "files": ["sums.jsonl"], "metrics": ["number"]}],
}


@pytest.mark.parametrize("order", [ALL, ALL[::-1]], ids=["registry first", "gateway first"])
def test_each_service_is_replaced_in_turn(run, order, tmp_path):
    cluster = run.cluster
    run.start(seed=1, environment=Release.unpack(RELEASE_1, tmp_path / "release-1").environment)
    for service in order:
        run.go_on(most=40)
        with run.endpoint_held():
            cluster.add(service)
        assert cluster.services[service].pop(0).terminate() == 0
        with run.endpoint_held():
            outcome = run_eval_blocking(cluster, OFFLINE_EVAL, {"sums.jsonl": SUMS})
        assert outcome.figure("number.accuracy").value == 0.5, "a new run works in every mixture"
    assert not run.has_made_every_call
    run.check(kills=0)

"""Release 2 named a judge's steps otherwise. No verdict that it paid for is bought again."""

import asyncio
import threading
import time
from collections import Counter

import pytest

from evalbus_shared.calling.journal import FLUSH_SECONDS
from tests.compatibility.old_store import FILES, OFFLINE, ROWS, SAMPLES, TASK, number_in
from tests.compatibility.test_store import server_on
from tests.support.command import wait_until
from tests.support.evals import client_for, finish, submit
from tests.support.servers import unique_name

AT_ONCE, JUDGED = 2, 20
LATER_ROWS = [row | {"input": f"question {SAMPLES + n}"} for n, row in enumerate(ROWS)]


@pytest.fixture
def environment(tmp_path):
    return {"EVALBUS_ADMIN_TOKEN": unique_name() * 4, "EVALBUS_DATA": str(tmp_path / "data")}


def test_judges_that_shared_a_lane_or_were_replaced_keep_their_verdicts(
    release_2, environment, endpoint, tmp_path
):
    released, answered, held = threading.Event(), [], set()

    async def grade(call):
        while call.model == "slow" and len(answered) >= JUDGED and not released.is_set():
            held.add(number_in(call.prompt))
            await asyncio.sleep(0.01)
        if call.model == "slow":
            answered.append(call)
        return f"[[{call.body['gives']}]]"

    def judge(name, gives):
        params = {"gives": gives, "app_key": "in-the-body"}
        return {"model": endpoint.model(name, params=params, limits={"concurrency": AT_ONCE})}

    def calls_to(model):
        return Counter(number_in(call.prompt) for call in endpoint.calls if call.model == model)

    def rescore_with(client, judge):
        client.runs.rescore(replaced, {"tasks": [{"name": "t", "judge": judge}]})
        assert finish(client, replaced).run.status == "completed"
        return client.runs.get(replaced).summary.headlines[0].value

    endpoint.script = grade
    quick, slow, first = judge("quick", 2), judge("slow", 4), judge("first", 1)
    crossed = [
        TASK | {"name": "a", "judge": quick, "judges": [slow | {"label": "other"}]},
        TASK
        | {"name": "b", "files": ["later.jsonl"]}
        | {"judge": slow, "judges": [quick | {"label": "other"}, quick | {"label": "twin"}]},
    ]
    with server_on(environment | release_2.environment, tmp_path / "old.log") as server:
        with release_2.client_for(server) as client:
            spec = {"models": [OFFLINE], "tasks": [TASK | {"metrics": [], "judge": first}]}
            replaced = finish(client, submit(client, spec, FILES).id).run.id
            assert rescore_with(client, judge("second", 5)) == 5
            spec = {"models": [OFFLINE], "tasks": crossed}
            killed = submit(client, spec, FILES | {"later.jsonl": LATER_ROWS}).id
            wait_until(lambda: len(held) == AT_ONCE)
            wait_until(lambda: client.runs.get(killed).progress[-1].done == 3 * SAMPLES + JUDGED)
            time.sleep(3 * FLUSH_SECONDS)
        server.kill()
    released.set()

    with server_on(environment, tmp_path / "present.log") as server, client_for(server) as client:
        report = client.runs.report(finish(client, killed).run.id)
        assert rescore_with(client, first) == 1

    assert {
        (result.task, label): (figures["score"].value, figures["score"].n)
        for result in report.results
        for label, figures in result.metrics.items()
        if label != "accuracy"
    } == {
        **dict.fromkeys([("a", "judge"), ("b", "other"), ("b", "twin")], (2, SAMPLES)),
        **dict.fromkeys([("a", "other"), ("b", "judge")], (4, SAMPLES)),
    }
    assert (calls_to("quick").total(), calls_to("first").total()) == (3 * SAMPLES, SAMPLES)
    repeated = {number for number, count in calls_to("slow").items() if count > 1}
    assert repeated == held

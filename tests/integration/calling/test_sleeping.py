"""A step that has only long waits left sleeps. Here a second is long."""

import asyncio
import time

import pytest

from evalbus.launcher import launched
from evalbus_shared.calling import programs
from evalbus_shared.calling.limits import throttle
from evalbus_shared.platform.runtime.worker import Worker
from tests.support.api import Api
from tests.support.calling import questions, run_echo, submit_echo, until
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Fail


@pytest.fixture
def setting_overrides():
    return {"lease_seconds": 1}


@pytest.fixture(autouse=True)
def short_sleeps(monkeypatch):
    monkeypatch.setattr(programs, "SHORTEST_SLEEP_SECONDS", 0.2)


@pytest.fixture
def workers(monkeypatch):
    """All that have started."""
    started, working = [], Worker.working
    monkeypatch.setattr(Worker, "working", lambda self: started.append(self) or working(self))
    return started


def busy(status, seconds):
    return Fail(status, headers={"Retry-After": str(seconds)})


async def asleep(platform, run_id):
    async with asyncio.timeout(60):
        while "waits until" not in ((run := await sdk(platform).runs.get(run_id)).trouble or ""):
            await asyncio.sleep(0.05)
    return run


async def test_a_long_wait_holds_no_worker_and_outlasts_a_restart(
    backend_settings, endpoint, workers
):
    tried_at = []

    def script(call):
        if call.prompt != "q1":
            return call.prompt
        tried_at.append(time.time())
        return busy(429, 3) if call.attempt == 1 else call.prompt

    endpoint.script = script
    async with launched(backend_settings) as platform:
        run = await submit_echo(platform, endpoint.model(), questions(4))
        assert (await asleep(platform, run.id)).progress[0].done == 3
        await until(lambda: not any(worker._held for worker in workers))
        assert len(tried_at) == 1

    async with launched(backend_settings) as platform:
        outcome = await finish_eval(platform, run.id)
        log = await sdk(platform).runs.log(run.id)

    assert sorted(endpoint.prompts) == ["q0", "q1", "q1", "q2", "q3"]
    assert tried_at[1] - tried_at[0] >= 3
    assert [line.usage.calls for line in outcome.samples] == [1, 2, 1, 1]
    assert (outcome.run.trouble, outcome.figure("accuracy.accuracy").value) == (None, 1)
    assert [line.message for line in log if line.level != "info"] == [
        "The run waits: the endpoint has asked for a long wait before the next try"
    ]


async def test_a_sleeping_run_can_be_cancelled_and_shows_its_answers(platform, endpoint):
    endpoint.script = lambda call: busy(503, 500) if call.prompt == "q1" else call.prompt
    run = await submit_echo(platform, endpoint.model(), questions(3))
    await asleep(platform, run.id)

    cancelled = await sdk(platform).runs.cancel(run.id)

    assert (cancelled.status, cancelled.trouble) == ("cancelled", None)
    async with Api(platform) as api:
        saved = await api.every_item(f"runs/{run.id}/answers")
    assert [each["answer"] for each in saved] == ["q0", "q2"]
    endpoint.script = lambda call: call.prompt
    await sdk(platform).runs.retry(run.id)
    assert (await finish_eval(platform, run.id)).run.status == "completed"
    assert sorted(endpoint.prompts) == ["q0", "q1", "q1", "q2"]


async def test_sleep_gives_a_call_no_more_retries(embedded_platform, endpoint):
    endpoint.script = lambda call: busy(503, 0.5) if call.prompt == "q1" else call.prompt
    model = endpoint.model(limits={"retries": 2})

    outcome = await run_echo(embedded_platform, model, questions(2), max_errors=1)

    assert (outcome.result().errors, endpoint.prompts.count("q1")) == (1, 3)
    log = await sdk(embedded_platform).runs.log(outcome.run.id)
    assert any("asked for a long wait" in line.message for line in log)


async def test_an_endpoint_that_only_ever_asks_for_waits_stops_its_model(
    embedded_platform, endpoint, monkeypatch
):
    monkeypatch.setattr(throttle, "STALL_SECONDS", 0.1)
    endpoint.script = lambda call: busy(429, 0.5)

    outcome = await run_echo(embedded_platform, endpoint.model(), ["q"])

    assert outcome.run.status == "failed"
    assert "429" in outcome.run.failure.reason


async def test_a_spent_budget_does_not_wait_for_a_sleeper(embedded_platform, endpoint):
    is_open = False

    async def script(call):
        if call.model == "busy":
            return busy(503, 500)
        await until(lambda: is_open)
        return busy(503, 0.01)

    endpoint.script = script
    models = [endpoint.model("busy"), endpoint.model("flaky")]
    run = await submit_echo(embedded_platform, models, ["q"], budget={"calls": 4})
    await asleep(embedded_platform, run.id)
    is_open = True

    assert (await finish_eval(embedded_platform, run.id)).run.status == "paused"

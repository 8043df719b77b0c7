"""One team's runs keep no other team's waiting, and a run that does wait says what for."""

import asyncio
from collections import Counter

import pytest

from evalbus_shared.platform.store.receipts import JOURNAL
from tests.support.api import ROWS, Api, offline_spec
from tests.support.calling import echo_eval, questions, until
from tests.support.evals import client_for, finish, submit
from tests.support.watching import Heartbeats, Watch

SHORT_LEASE = pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 0.5}], ids=[""])


async def run_as_another_team(platform):
    def run():
        with client_for(platform, workspace="other") as client:
            client.workspaces.create("other")
            spec = offline_spec({"dataset": None, "files": ["rows.jsonl"]})
            return finish(client, submit(client, spec, {"rows.jsonl": ROWS}).id)

    return await asyncio.to_thread(run)


async def submit_all(platform, evals):
    with client_for(platform) as client:
        for spec, files in evals:
            await asyncio.to_thread(submit, client, spec, files)


async def log_of(api, run, containing):
    async with asyncio.timeout(60):
        while True:
            lines = (await api.ok("GET", f"runs/{run['id']}/log"))["items"]
            if found := [line["message"] for line in lines if containing in line["message"]]:
                return found
            await asyncio.sleep(0.05)


async def test_a_small_run_ends_while_400_calls_of_another_team_wait(platform, silent):
    model = silent.model(limits={"concurrency": 400})
    await submit_all(platform, [echo_eval(model, questions(3000))])
    await until(lambda: silent.in_flight == 400)

    outcome = await run_as_another_team(platform)

    assert outcome.figure("accuracy.accuracy", "new").value == 1
    assert len(silent.calls) == silent.in_flight == 400


async def test_a_small_run_ends_while_140_models_wait_for_their_rates(platform, endpoint):
    def rationed(run):
        models = [endpoint.model(f"m{run}-{n}", limits={"rpm": 6}) for n in range(10)]
        return echo_eval(models, questions(600))

    await submit_all(platform, map(rationed, range(14)))
    await until(lambda: len({call.model for call in endpoint.calls}) == 140)
    before = len(endpoint.calls)

    outcome = await run_as_another_team(platform)

    assert outcome.figure("accuracy.accuracy", "new").value == 1
    assert len(endpoint.calls) - before <= 2 * 140


async def test_a_cancelled_run_stops_within_two_heartbeats_among_60_and_a_late_store(
    api, start, endpoint, sixty_waiting_runs
):
    backends, called_at = api.platform.backends, []
    heartbeats = Heartbeats(backends.bus)
    endpoint.script = lambda call: called_at.append(len(heartbeats)) or call.prompt
    endpoint.delay = 0.05
    run = await start([endpoint.model(limits={"concurrency": 1})], samples=2000)
    await until(lambda: called_at)
    Watch(backends.documents).delay = 0.05

    await api.ok("POST", f"runs/{run['id']}/cancel")
    cancelled_at = len(heartbeats)
    await heartbeats.pass_by(4)

    assert called_at[-1] <= cancelled_at + 2


@pytest.mark.parametrize("setting_overrides", [{"max_unfinished_runs": 10}], ids=[""])
async def test_60_submissions_at_once_keep_to_the_limit_of_unfinished_runs(platform, silent):
    spec = offline_spec() | {"models": [silent.model()]}
    async with Api(platform) as api:
        await api.upload()
        replies = await asyncio.gather(*(api.post("runs", json=spec) for _ in range(60)))
        assert Counter(reply.is_success for reply in replies) == {True: 10, False: 50}

        accepted = next(reply.json() for reply in replies if reply.is_success)
        await api.ok("POST", f"runs/{accepted['id']}/cancel")
        assert [(await api.post("runs", json=spec)).is_success for _ in "12"] == [True, False]


@SHORT_LEASE
async def test_a_stalled_worker_fails_its_probe_and_the_log_says_why(api, start, endpoint):
    store = Watch(api.platform.backends.documents)
    endpoint.script, endpoint.delay = lambda call: store.away.add(JOURNAL) or call.prompt, 0.02
    run = await start([endpoint.model(limits={"concurrency": 1})], samples=50)

    [line, *_] = await log_of(api, run, "The run waits")
    await until(lambda: api.platform.backends.stalls.longer_than(0.5))
    probe = await api.get(api.root("/readyz"))
    assert "the store is away" in line
    assert (probe.status_code, probe.json()["status"]) == (503, "stalled")

    endpoint.script = lambda call: call.prompt
    store.away.clear()
    await api.follow(run)
    await until(lambda: not api.platform.backends.stalls.longer_than(0))
    assert (await api.get(api.root("/readyz"))).status_code == 200


@SHORT_LEASE
async def test_a_wait_for_a_limit_is_in_the_log_and_fails_no_probe(api, start, endpoint):
    run = await start([endpoint.model(limits={"rpm": 1})], samples=3)

    [line] = await log_of(api, run, "The run waits")

    assert "rpm" in line
    assert (await api.get(api.root("/readyz"))).status_code == 200

"""Limits as the endpoint counts them, with several runners and a judge."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from evalbus_runner import service as runner
from tests.support.calling import (
    echo_and_judge,
    echo_eval,
    held_until,
    questions,
    run_echo,
    submit_echo,
    until,
)
from tests.support.evals import client_for, finish, finish_eval, submit
from tests.support.fake_protocols import Fail, Say


def assert_paced(calls, per_minute, since):
    """By each moment, no more have arrived than the time since `since` allows."""
    for count, call in enumerate(calls):
        assert count <= (call.time - since) * per_minute / 60


def test_three_runners_a_judge_and_two_runs_keep_to_one_endpoints_limits(idle_cluster, endpoint):
    cluster = idle_cluster.start(runner=3)
    endpoint.script, endpoint.delay = echo_and_judge, 0.02
    limits = {"concurrency": 7, "rpm": 18_000}
    models = [endpoint.model(name, model="one", limits=limits) for name in ("a", "b")]
    judge = endpoint.model("judge", model="one", limits=limits)

    with client_for(cluster) as client:
        since = time.monotonic()
        runs = [submit(client, *echo_eval(models, questions(120, n), judge=judge)) for n in "xy"]
        outcomes = [finish(client, run.id) for run in runs]
        assert [outcome.figure("judge.score", "b").n for outcome in outcomes] == [120, 120]
        assert len(endpoint.calls) == 960
        assert_paced(endpoint.calls, limits["rpm"], since)

        endpoint.calls.clear()
        capped = echo_eval(models, questions(120), judge=judge, budget={"calls": 300})
        assert finish(client, submit(client, *capped).id).run.status == "paused"

    assert 270 <= len(endpoint.calls) <= 300
    assert 1 < endpoint.peak <= 7


@pytest.fixture
async def three_runners(embedded_platform):
    async with AsyncExitStack() as stack:
        for _ in range(2):
            await stack.enter_async_context(runner.running(replace(embedded_platform.backends)))
        yield embedded_platform


@pytest.mark.parametrize("limits", [{"rpm": 3000}, {"tpm": 1_000_000}])
async def test_a_rate_holds_across_runners(three_runners, endpoint, limits):
    endpoint.script = lambda call: Say(call.prompt, usage=(134, 200))
    keys = {"model": "one", "limits": limits, "params": {"max_tokens": 334}}
    models = [endpoint.model(name, **keys) for name in "abc"]
    since = time.monotonic()

    await run_echo(three_runners, models, questions(20))

    assert len(endpoint.calls) == 60
    assert_paced(endpoint.calls, 3000, since)


async def test_runners_share_a_single_slot(three_runners, endpoint):
    endpoint.delay = 0.005
    models = [endpoint.model(name, model="one", limits={"concurrency": 1}) for name in "abc"]

    outcome = await run_echo(three_runners, models, questions(20))

    assert (outcome.run.status, endpoint.peak) == ("completed", 1)


async def test_the_lowest_limit_of_a_pool_wins(embedded_platform, endpoint):
    go = threading.Event()
    endpoint.script, endpoint.delay = held_until(lambda call: go.is_set()), 0.01
    narrow = endpoint.model(limits={"concurrency": 2})
    first = await submit_echo(embedded_platform, narrow, questions(100, "narrow"))
    await until(lambda: endpoint.in_flight == 2)

    second = await submit_echo(embedded_platform, endpoint.model(), questions(10, "wide"))
    await asyncio.sleep(0.5)
    peak_while_both_wait = endpoint.peak
    go.set()
    await asyncio.gather(*(finish_eval(embedded_platform, run.id) for run in (first, second)))

    assert peak_while_both_wait == 2


@pytest.mark.parametrize("setting_overrides", [{"max_calls": 5}])
async def test_max_calls_caps_the_runner_and_the_judge_together(embedded_platform, endpoint):
    endpoint.script, endpoint.delay = echo_and_judge, 0.01
    models = [endpoint.model(name) for name in "ab"]

    await run_echo(embedded_platform, models, questions(60), judge=endpoint.model("judge"))

    assert (len(endpoint.calls), endpoint.peak) == (240, 5)


async def test_a_small_run_is_not_kept_behind_a_large_one(embedded_platform, endpoint):
    endpoint.delay = 0.05
    model = endpoint.model(limits={"concurrency": 4})
    await submit_echo(embedded_platform, model, questions(5000, "large"))
    await until(lambda: endpoint.calls)

    await run_echo(embedded_platform, model, questions(20, "small"))

    places = [n for n, prompt in enumerate(endpoint.prompts) if prompt.startswith("small")]
    assert places[-1] - places[0] < 50


async def test_one_slow_answer_and_one_long_wait_stall_nothing(embedded_platform, endpoint):
    async def script(call):
        if call.prompt == "q0":
            await until(lambda: "q199" in endpoint.prompts)
        if call.prompt == "q1":
            return Fail(503, headers={"Retry-After": "500"})
        return call.prompt

    endpoint.script = script
    await submit_echo(embedded_platform, endpoint.model(limits={"concurrency": 2}), questions(200))

    await until(lambda: len(endpoint.calls) == 200)
    assert endpoint.prompts.count("q1") == 1


async def test_the_window_shrinks_on_429_and_grows_back(embedded_platform, endpoint):
    refused = []

    def script(call):
        if len(endpoint.calls) < 300 and endpoint.in_flight > 4:
            refused.append(call)
            return Fail(429, headers={"retry-after-ms": "1"})
        if len(endpoint.calls) == 300:
            endpoint.peak = 0
        return Say(call.prompt, delay=0.02)

    endpoint.script = script
    model = endpoint.model(limits={"concurrency": 32})

    outcome = await run_echo(embedded_platform, model, questions(600))

    assert outcome.result().errors == 0
    assert len(refused) < 120
    assert endpoint.peak > 8


async def test_a_cap_on_tokens_holds_across_runners(three_runners, endpoint):
    endpoint.script = lambda call: Say(call.prompt, usage=(60, 40))
    models = [endpoint.model(name, model="one", limits={"concurrency": 6}) for name in "abc"]

    paused = await run_echo(three_runners, models, questions(200), budget={"tokens": 20_000})

    assert paused.run.status == "paused"
    assert 200 <= len(endpoint.calls) <= 206

from collections import Counter

import pytest

from tests.support.calling import echo_and_judge, questions, run_echo
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Fail, Say


async def resumed(platform, outcome, **budget):
    await sdk(platform).runs.resume(outcome.run.id, budget=budget)
    return await finish_eval(platform, outcome.run.id)


async def test_a_paused_run_goes_on_under_a_higher_cap_without_paying_twice(platform, endpoint):
    paused = await run_echo(platform, endpoint.model(), questions(300), budget={"calls": 100})
    assert (paused.run.status, len(endpoint.calls)) == ("paused", 100)
    assert (paused.figure("accuracy.accuracy").n, paused.result().errors) == (100, 0)

    paused_again = await resumed(platform, paused, calls=150)
    assert (paused_again.run.status, len(endpoint.calls)) == ("paused", 150)

    done = await resumed(platform, paused, calls=300)
    assert (done.run.status, done.figure("accuracy.accuracy").n) == ("completed", 300)
    assert sorted(endpoint.prompts) == sorted(questions(300))


async def test_retries_and_the_judge_count_against_the_cap(embedded_platform, endpoint):
    busy = Fail(503, headers={"retry-after-ms": "1"})
    endpoint.script = lambda call: busy if call.attempt == 1 else echo_and_judge(call)
    keys = {"judge": endpoint.model("judge"), "budget": {"calls": 100}}

    paused = await run_echo(embedded_platform, endpoint.model(), questions(40), **keys)

    assert paused.run.status == "paused"
    assert 90 <= len(endpoint.calls) <= 100
    assert any(call.model == "judge" for call in endpoint.calls)

    done = await resumed(embedded_platform, paused, calls=1000)
    assert done.figure("judge.score").n == 40
    assert Counter(call.attempt for call in endpoint.calls) == {1: 80, 2: 80}


async def test_a_retry_that_the_budget_forbids_is_no_error(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(500) if call.prompt == "q0" else call.prompt

    paused = await run_echo(embedded_platform, endpoint.model(), questions(5), budget={"calls": 5})

    assert (paused.run.status, paused.result().errors, len(endpoint.calls)) == ("paused", 0, 5)


@pytest.mark.parametrize("budget", [{"tokens": 10_000}, {"cost": 0.014}])
async def test_tokens_and_cost_are_passed_by_no_more_than_the_calls_in_flight(
    embedded_platform, endpoint, budget
):
    endpoint.script = lambda call: Say(call.prompt, usage=(60, 40))
    model = endpoint.model(price={"input": 1, "output": 2}, limits={"concurrency": 8})

    paused = await run_echo(embedded_platform, model, questions(500), budget=budget)

    assert paused.run.status == "paused"
    assert 100 <= len(endpoint.calls) <= 108


async def test_a_cap_on_tokens_holds_when_usage_is_not_reported(embedded_platform, endpoint):
    model = endpoint.model(protocol="custom")
    prompts = questions(200, prefix="word " * 40)

    paused = await run_echo(embedded_platform, model, prompts, budget={"tokens": 5000})

    assert paused.run.status == "paused"
    assert 40 <= len(endpoint.calls) <= 70


async def test_tokens_count_from_the_start_when_their_cap_comes_later(embedded_platform, endpoint):
    endpoint.script = lambda call: Say(call.prompt, usage=(60, 40))
    model = endpoint.model(limits={"concurrency": 1})
    paused = await run_echo(embedded_platform, model, questions(50), budget={"calls": 20})

    await resumed(embedded_platform, paused, calls=1000, tokens=3000)

    assert len(endpoint.calls) == 30

"""Conversations on the real servers, while their runners are killed."""

import json
import random
import time
from collections import Counter

import pytest

from tests.support.conversations import calling, conversation_eval, with_environment
from tests.support.evals import client_for, finish, submit
from tests.support.tau_bench import Replay

CONCURRENCY = 8
LATENCY = 0.05
LEASE = {"EVALBUS_LEASE_SECONDS": "3"}


def wait_for_calls(endpoint, wanted):
    deadline = time.monotonic() + 120
    while len(endpoint.calls) < wanted:
        assert time.monotonic() < deadline, "the run stalled"
        time.sleep(0.002)


def replace(cluster, runner):
    runner.kill()
    cluster.services["runner"].remove(runner)
    cluster.add("runner", LEASE)


def test_a_runner_killed_at_call_20_of_30_goes_on_from_there(idle_cluster, endpoint, tool_server):
    endpoint.script, endpoint.delay = lambda call: calling("step"), 0.1
    environment = with_environment(tool_server, "step")
    cluster = idle_cluster.start(LEASE, judge=0, review=0)
    with client_for(cluster) as client:
        spec = conversation_eval(endpoint.model(), [{"input": "go"}], environment=environment)
        run = submit(client, *spec)
        wait_for_calls(endpoint, 20)
        replace(cluster, cluster.services["runner"][0])
        outcome = finish(client, run.id)

    lengths = Counter(len(call.body["messages"]) for call in endpoint.calls)
    steps = Counter((use.session, use.number) for use in tool_server.uses_of("step"))
    assert (outcome.samples[0].finish, len(lengths), len(steps)) == ("max_calls", 30, 29)
    assert lengths.total() <= 31 and steps.total() <= 30
    assert len(tool_server.uses_of("reset")) == 1


@pytest.mark.chaos
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [1, 2])
def test_tau_bench_while_runners_are_killed(idle_cluster, public_data, endpoint, tool_server, seed):
    replay, draw, kills = Replay(public_data, endpoint, tool_server), random.Random(seed), 5
    endpoint.delay = LATENCY
    cluster = idle_cluster.start(LEASE, runner=2)
    with client_for(cluster) as client:
        run = submit(client, *replay.eval(CONCURRENCY))
        for calls in sorted(draw.sample(range(100, 3000), kills)):
            wait_for_calls(endpoint, calls)
            replace(cluster, draw.choice(cluster.services["runner"]))
        outcome = finish(client, run.id)

    replay.check(outcome)
    repeated = len(endpoint.calls) - replay.count("assistant") - replay.count("user")
    uses = Counter((use.session, use.number, json.dumps(use.arguments)) for use in tool_server.uses)
    print(f"repeated calls: {repeated}, repeated tool calls: {uses.total() - len(uses)}")
    in_flight = 2 * CONCURRENCY
    assert 0 < repeated <= kills * (in_flight + 0.5 * in_flight / LATENCY)
    assert len(uses) == replay.count("tool") + 2 * 200

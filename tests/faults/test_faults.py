"""Whatever breaks during a run, its report equals an undisturbed run's.

`make test` runs the short set, with several faults in one run. `make chaos` runs each alone too.
"""

import asyncio
import signal
import time

import nats
import pytest

from evalbus.launcher import ALL

SEEDS = [1, 2]
OUTAGE_SECONDS = 4  # longer than a lease
CALLERS = ("runner", "judge")
SAFE_TO_REPEAT = ["work.*", *(f"ask.{name}" for name in ("FinishStep", "RecordEvents"))]

pytestmark = pytest.mark.timeout(400)


def take_away(server):
    server.kill()
    time.sleep(OUTAGE_SECONDS)
    server.restart()


def test_killed_services_and_a_wiped_nats_in_one_run(run):
    run.start(seed=0)
    for service in ("runner", "registry", "judge"):
        run.go_on(most=150)
        run.replica(service).restart()
    run.go_on(most=150)
    run.cluster.nats.wipe()
    run.check(kills=2)


def test_restarted_stores_in_one_run(run):
    run.start(seed=0)
    for server in (run.cluster.minio, run.cluster.mongo):
        run.go_on(most=200)
        server.restart()
    run.check(kills=0)


@pytest.mark.chaos
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("service", ALL)
def test_a_killed_service(run, service, seed):
    run.start(seed)
    run.go_on()
    take_away(run.replica(service))
    run.check(kills=int(service in CALLERS))


@pytest.mark.chaos
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("server", ["nats", "mongo", "minio"])
def test_a_server_that_is_away_for_longer_than_a_lease(run, server, seed):
    run.start(seed)
    run.go_on()
    take_away(getattr(run.cluster, server))
    run.check(kills=1)


@pytest.mark.chaos
@pytest.mark.parametrize("seed", SEEDS)
def test_a_wiped_nats(run, seed):
    run.start(seed)
    run.go_on()
    run.cluster.nats.wipe()
    run.check(kills=0)


@pytest.mark.chaos
@pytest.mark.parametrize("seed", SEEDS)
def test_two_of_every_service_and_one_of_each_killed_for_good(run, seed):
    run.start(seed, **dict.fromkeys(ALL, 2))
    for service in ALL:
        run.go_on(most=100)
        run.cluster.services[service][1].kill()
    run.check(kills=2)


@pytest.mark.chaos
@pytest.mark.parametrize("seed", SEEDS)
def test_a_runner_frozen_past_its_lease_that_wakes(run, seed):
    run.start(seed)
    run.go_on(most=200)
    frozen = run.replica("runner")
    frozen.freeze()
    run.cluster.add("runner")
    time.sleep(OUTAGE_SECONDS)
    run.go_on(most=100)
    frozen.thaw()
    run.check(kills=1)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.chaos)])
async def test_every_message_twice_while_the_callers_drain(run, seed):
    connection = await nats.connect(run.cluster.nats.url, no_echo=True)
    repeated = []

    async def repeat(message):
        repeated.append(message.subject)
        await connection.publish(message.subject, message.data, reply="nobody")

    for subject in SAFE_TO_REPEAT:
        await connection.subscribe(f"evalbus.{subject}", cb=repeat)

    def drain_callers():
        run.start(seed, runner=2)
        for service in CALLERS:
            run.go_on(most=200)
            replica = run.replica(service)
            replica.send(signal.SIGTERM)
            assert replica.wait() == 0
            replica.restart()
        run.check(kills=0)

    try:
        await asyncio.to_thread(drain_callers)
    finally:
        await connection.close()
    assert {"evalbus.work.runner", "evalbus.ask.FinishStep"} <= set(repeated)

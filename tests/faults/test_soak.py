"""Hundreds of seeded faults, several at once, while judged runs and conversations go through."""

import random
import shutil
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import pytest

import evalbus
from devstack.cluster import Cluster
from devstack.processes import HOST
from devstack.servers import Minio, Nats, ReplicaSet
from evalbus.launcher import ALL
from evalbus_shared.domain.errors import UnavailableError
from tests.faults.conftest import LEASE, ROWS, eval_spec, figures_of, reply
from tests.support.conversations import (
    calling,
    conversation_eval,
    replies_so_far,
    with_environment,
)
from tests.support.evals import client_for, finish, submit, write_eval
from tests.support.relay import Relay

FAULTS = 200
AT_ONCE = 3
RUNS_AT_ONCE = 3
LONGEST_FAULT = 2 * LEASE


@dataclass
class Installation:
    cluster: Cluster
    replicas: ReplicaSet
    relay: Relay


@pytest.fixture
def installation(tmp_path):
    """Two of every service, which reach each server through a relay."""
    with ExitStack() as stack:
        relay = stack.enter_context(Relay())
        nats = stack.enter_context(Nats(tmp_path / "nats"))
        minio = stack.enter_context(Minio(tmp_path / "minio"))
        replicas = stack.enter_context(ReplicaSet(tmp_path / "mongo", relay.route))
        cluster = stack.enter_context(Cluster(tmp_path, nats, replicas.members[0], minio))
        cluster.environment |= {
            "EVALBUS_NATS_URL": f"nats://{HOST}:{relay.route(nats.port)}",
            "EVALBUS_S3_URL": f"http://{HOST}:{relay.route(minio.port)}",
            "EVALBUS_MONGO_URL": f"{replicas.url}/evalbus",
            "EVALBUS_LEASE_SECONDS": str(LEASE),
        }
        yield Installation(cluster.start(**dict.fromkeys(ALL, 2)), replicas, relay)
    shutil.rmtree(tmp_path / "mongo")


class Faults:
    """Each lasts `seconds`, and then mends what it broke. A process has one fault at a time."""

    def __init__(self, installation):
        self._installation = installation
        self._turns = defaultdict(threading.Lock)

    def drawn(self, draw):
        """The name of a fault, and what carries it out."""
        cluster, replicas = self._installation.cluster, self._installation.replicas
        service = draw.choice(cluster.processes)
        server = draw.choice([cluster.nats, cluster.minio, draw.choice(replicas.members)])
        choices = [
            ("killed service", self._kill, lambda: service, 5),
            ("frozen service", self._freeze, lambda: service, 4),
            ("drained service", self._drain, lambda: service, 1),
            ("killed server", self._kill, lambda: server, 1),
            ("frozen server", self._freeze, lambda: server, 2),
            ("cut connections", self._cut, lambda: server, 4),
            ("wiped NATS", self._wipe, lambda: cluster.nats, 0.5),
            ("killed primary", self._kill, replicas.primary, 0.75),
            ("frozen primary", self._freeze, replicas.primary, 0.75),
        ]
        [(name, fault, target, _)] = draw.choices(choices, [weight for *_, weight in choices])
        seconds, rest = draw.uniform(0, LONGEST_FAULT), draw.uniform(0, LONGEST_FAULT)
        return name, partial(self._carry_out, fault, target, seconds, rest)

    def _carry_out(self, fault, target, seconds, rest):
        process = target()
        with self._turns[process]:
            assert process.running, f"{process.log} ended by itself"
            fault(process, seconds)
        time.sleep(rest)

    def _kill(self, process, seconds):
        process.kill()
        time.sleep(seconds)
        process.restart()

    def _freeze(self, process, seconds):
        process.freeze()
        time.sleep(seconds)
        process.thaw()

    def _drain(self, process, seconds):
        process.terminate()
        process.restart()

    def _cut(self, process, seconds):
        self._installation.relay.cut(process.port)

    def _wipe(self, process, seconds):
        process.wipe()


def agent(call):
    """It takes as many steps as its task says."""
    steps = int(call.heard.turns[0][1].split()[1]) % 6
    step = replies_so_far(call)
    return calling("step", number=step) if step < steps else f"done in {steps}"


def evals_for(endpoint, tool_server):
    endpoint.script = lambda call: agent(call) if call.model == "agent" else reply(call)
    rows = [{"input": f"task {n}", "reference": f"done in {n % 4}"} for n in range(60)]
    model = endpoint.model("agent", limits={"concurrency": 4})
    task = {"environment": with_environment(tool_server, "step"), "metrics": ["accuracy"]}
    return {
        "judged": (eval_spec(endpoint) | {"name": "judged"}, {"rows.jsonl": ROWS}),
        "agents": conversation_eval(model, rows, {"name": "agents"}, **task),
    }


def keep_running(cluster, evals, draw, is_over):
    while not is_over():
        gateway = draw.choice(cluster.services["gateway"])
        with suppress(UnavailableError), evalbus.Client(gateway.url, cluster.admin_token) as client:
            unfinished = [run for run in client.runs.list() if run.status in ("queued", "running")]
            if len(unfinished) < RUNS_AT_ONCE:
                submit(client, *draw.choice(list(evals.values())))
        time.sleep(1)


@pytest.mark.chaos
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", [1])
def test_every_report_equals_an_undisturbed_one(
    installation, endpoint, tool_server, tmp_path, seed
):
    evals, cluster = evals_for(endpoint, tool_server), installation.cluster
    undisturbed = {}
    for name, (spec, files) in evals.items():
        file = write_eval(tmp_path / name, spec, files)
        undisturbed[name] = figures_of(evalbus.run(file, data=tmp_path / name / "store"))
    endpoint.delay, draw, faults = 0.05, random.Random(seed), Faults(installation)
    names, plan = zip(*(faults.drawn(draw) for _ in range(FAULTS)), strict=True)

    with ThreadPoolExecutor(AT_ONCE) as threads:
        under_way = [threads.submit(fault) for fault in plan]
        keep_running(cluster, evals, draw, is_over=under_way[-1].done)
    for fault in under_way:
        fault.result()

    cluster.wait_until_ready()
    with client_for(cluster) as client:
        runs = list(client.runs.list())
        print(f"faults: {dict(Counter(names))}, runs: {dict(Counter(run.name for run in runs))}")
        for run in runs:
            outcome = finish(client, run.id)
            assert outcome.report, [line.message for line in client.runs.log(run.id)]
            assert figures_of(outcome.report) == undisturbed[run.name]
            assert len({(line.model, line.id) for line in outcome.samples}) == len(outcome.samples)
    assert min(Counter(run.name for run in runs)[name] for name in evals) >= 3

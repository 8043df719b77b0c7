"""`evalbus serve sandbox`, and a scorer that sends its programs there."""

import asyncio
import errno
import itertools
import json
import platform
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest

from devstack.pandas_environment import pandas_environment
from devstack.processes import Process
from evalbus import InvalidInputError
from evalbus.launcher import launched
from evalbus_scorer import service
from evalbus_scorer.metrics import step
from evalbus_scorer.metrics.execution import bubblewrap, remote, server
from evalbus_scorer.metrics.execution.bubblewrap import Bubblewrap
from evalbus_scorer.metrics.execution.jobs import (
    Job,
    SandboxAwayError,
    SandboxError,
    UnsupportedError,
)
from evalbus_scorer.metrics.execution.remote import RemoteSandbox
from evalbus_shared.platform.process.settings import Settings
from tests.integration.test_running_code import PANDAS, run

SLEEPS = Job("import time; time.sleep(600)", cpu_seconds=300)


def sandbox_process(folder, **variables):
    log = folder / "sandbox.log"
    command = [str(Path(sys.executable).with_name("evalbus")), "serve", "sandbox", "--port", "0"]
    return Process(command, log, lambda: '"url"' in log.read_text(), variables)


def url_of(process):
    return json.loads(process.log.read_text().splitlines()[0])["url"]


def serving(**settings):
    return server.serving(Settings(**{"port": 0, "code_programs": 1} | settings))


def sandboxes():
    """This process's own."""
    return [child for child in psutil.Process().children() if "bwrap" in child.name()]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def in_a_thread(function, *arguments):
    thread = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(thread.submit(function, *arguments))
    thread.shutdown(wait=False)
    return future


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    pythons = {"EVALBUS_CODE_PYTHONS": f"data={pandas_environment()}"}
    with sandbox_process(tmp_path_factory.mktemp("sandbox"), **pythons) as process:
        yield url_of(process)
        assert process.terminate() == 0


@pytest.mark.parametrize(
    "job",
    [
        Job("x = '二'", tests=["assert x == '二'"]),
        Job("x = 1", tests=["assert x == 2"]),
        Job("raise ValueError('\\ud800')", preludes=["'\ud800'"]),
        Job("x = bytearray(200 * 2**20)", memory_mb=64),
        Job("import os; os.fork()"),
        Job("import os; os.fork()", processes=1),
        Job("import os, time; os.fork(); os.fork(); time.sleep(5)", processes=1),
    ],
)
def test_a_job_has_the_same_outcome_as_on_the_scorers_machine(url, job):
    assert RemoteSandbox(url).run(job) == Bubblewrap().run(job)


@pytest.mark.parametrize("processes", [0, 1])
def test_a_program_reaches_neither_the_server_nor_the_keyring_that_programs_would_share(
    url, processes
):
    dials = f"import socket; socket.create_connection(('127.0.0.1', {httpx.URL(url).port}))"
    outcome = RemoteSandbox(url).run(Job(dials, processes=processes))
    assert outcome.raised.exception == "PermissionError"

    keyctl = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    asks = (
        f"import ctypes; libc = ctypes.CDLL(None, use_errno=True); libc.syscall({keyctl}, 0, -3, 0)"
    )
    job = Job(asks, tests=[f"assert ctypes.get_errno() == {errno.EPERM}"], processes=processes)
    assert RemoteSandbox(url).run(job).passed


def test_a_request_that_is_no_job_is_refused(url):
    post = partial(httpx.post, f"{url}/run_code")
    assert post(content="{}").status_code == 415
    reply = post(json={"language": "python", "code": "pass", "run_timeout": 1})
    assert reply.status_code == 422 and "job" in reply.text


def test_it_is_ready_only_where_bubblewrap_works(url, tmp_path):
    assert httpx.get(f"{url}/readyz").status_code == 200
    with sandbox_process(tmp_path, PATH="") as broken:
        assert httpx.get(f"{url_of(broken)}/healthz").status_code == 200
        assert httpx.get(f"{url_of(broken)}/readyz").status_code == 503
        assert "no `bwrap` on PATH" in broken.log.read_text()


async def test_it_shares_no_process_with_a_service_that_has_secrets():
    with pytest.raises(InvalidInputError, match="process of its own"):
        await AsyncExitStack().enter_async_context(launched(Settings(), ["scorer", "sandbox"]))


class TestARun:
    @pytest.fixture
    def setting_overrides(self, url, monkeypatch):
        monkeypatch.setenv("PATH", "")
        return {"code_sandbox_url": url}

    async def test_it_has_the_servers_pythons_and_counts_processes(self, embedded_platform):
        answers = enumerate([PANDAS, PANDAS.replace("sum", "max")])
        outcome = await run(embedded_platform, answers, {"python": "data", "processes": 2})
        assert [line.scores["code"]["passed"] for line in outcome.samples] == [1, 0]
        with pytest.raises(InvalidInputError, match=r"\.python.*named 'date'.*data") as refusal:
            await run(embedded_platform, [(1, "right")], {"python": "date"})
        assert refusal.value.code == "metric.unknown_python"


class TestARunWhoseSandboxGoesAway:
    @pytest.fixture
    async def away(self, monkeypatch):
        async with serving() as url:
            pass
        monkeypatch.setattr(service, "sandbox_for", lambda _: RemoteSandbox(url, patience=0))
        monkeypatch.setattr(RemoteSandbox, "passes", lambda *_: True)
        monkeypatch.setattr(step, "_SANDBOX_PAUSE", step.timedelta(seconds=0.1))
        return httpx.URL(url)

    async def test_it_waits_and_then_scores_all(self, away, embedded_platform, monkeypatch):
        sleeps, asleep = [], step.AsleepError
        monkeypatch.setattr(step, "AsleepError", lambda *why: sleeps.append(why) or asleep(*why))
        running = asyncio.create_task(run(embedded_platform, enumerate(["right", "wrong"])))
        await until(lambda: sleeps)
        async with serving(port=away.port):
            outcome = await running
        assert [line.scores["code"]["passed"] for line in outcome.samples] == [1, 0]


async def test_a_trial_says_that_the_sandbox_is_away():
    async with serving() as url:
        pass
    with pytest.raises(SandboxAwayError, match="EVALBUS_CODE_SANDBOX_URL cannot be reached"):
        RemoteSandbox(url, trial_patience=0).passes(Job("pass"))


def test_a_proxy_with_no_server_behind_it_is_away_and_not_busy(url, monkeypatch):
    monkeypatch.setattr(httpx, "post", lambda *_, **__: httpx.Response(503))
    with pytest.raises(SandboxAwayError, match="HTTP 503"):
        RemoteSandbox(url, patience=0).run(Job("pass"))


async def test_a_busy_server_makes_a_job_wait_and_a_client_that_leaves_frees_it(monkeypatch):
    monkeypatch.setattr(remote, "_QUEUE_SECONDS", 0)
    monkeypatch.setattr(remote, "_POLL_SECONDS", 0.01)
    tries, post = [], httpx.post
    monkeypatch.setattr(httpx, "post", lambda *a, **k: tries.append(post(*a, **k)) or tries[-1])
    long = remote.RunCode(code="", run_timeout=1, job=SLEEPS, queue_seconds=0).model_dump()
    async with serving() as url, httpx.AsyncClient(timeout=None) as client:
        first = asyncio.create_task(client.post(f"{url}/run_code", json=long))
        await until(sandboxes)
        second = in_a_thread(RemoteSandbox(url).run, Job("pass"))
        await until(lambda: len(tries) > 5)  # more than a job that fails is given
        assert {reply.status_code for reply in tries} == {503}
        first.cancel()
        assert (await second).passed
        assert not sandboxes()


@pytest.mark.parametrize("drain_seconds", [60, 0], ids=["it ends in time", "it is cut off"])
async def test_a_program_outlives_a_restart(drain_seconds, monkeypatch):
    monkeypatch.setattr(server, "_CLOSING_SECONDS", 0.05)
    async with AsyncExitStack() as stack:
        async with serving(drain_seconds=drain_seconds) as url:
            outcome = in_a_thread(RemoteSandbox(url).run, Job("import time; time.sleep(0.7)"))
            await until(sandboxes)
        if not drain_seconds:
            await stack.enter_async_context(serving(port=httpx.URL(url).port))
        assert (await outcome).passed


async def test_a_sandbox_that_is_killed_from_outside_gives_no_verdict():
    outcome = in_a_thread(Bubblewrap().run, SLEEPS)
    await until(lambda: any(each.children(recursive=True)[1:] for each in sandboxes()))
    sandboxes()[0].kill()
    with pytest.raises(SandboxError, match="from outside, by signal 9"):
        await outcome


@pytest.mark.parametrize("processes", [0, 1])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_program_that_is_killed_from_outside_gives_no_verdict(number, processes):
    def programs():
        family = psutil.Process().children(recursive=True)
        return [each for each in family if each.name() == "under-way"]

    names_itself = "import ctypes, time; ctypes.CDLL(None).prctl(15, b'under-way'); time.sleep(600)"
    outcome = in_a_thread(Bubblewrap().run, Job(names_itself, cpu_seconds=300, processes=processes))
    await until(programs)
    programs()[0].send_signal(number)
    with pytest.raises(SandboxError, match=f"from outside, by signal {number:d}"):
        await outcome


async def test_programs_that_wait_for_a_core_do_not_time_out(monkeypatch):
    monkeypatch.setattr(Job, "wall_seconds", 1.5)  # Together they need twice that of one core.
    shares_a_core = (
        "import os, time\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "while time.process_time() < 0.4: pass"
    )
    runs = [in_a_thread(Bubblewrap().run, Job(shares_a_core)) for _ in range(8)]
    assert [outcome.passed for outcome in await asyncio.gather(*runs)] == [True] * 8


def test_a_program_that_never_gets_a_core_gives_no_verdict(monkeypatch):
    waits = itertools.count(0.2, 0.2)
    monkeypatch.setattr(Job, "wall_seconds", 0.01)
    monkeypatch.setattr(bubblewrap, "seconds_waited_for_a_core", lambda _: next(waits))
    with pytest.raises(SandboxError, match="too busy"):
        Bubblewrap().run(SLEEPS)


def test_a_server_on_loopback_is_not_called_through_a_proxy(url, monkeypatch):
    with socket.socket() as refuses:
        refuses.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refuses.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert RemoteSandbox(url, patience=0).run(Job("pass")).passed


async def test_a_job_that_the_container_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(server, "container_bytes", lambda: 2 * 2**30)
    async with serving() as url:
        assert await in_a_thread(RemoteSandbox(url).passes, Job("pass", memory_mb=1024))
        with pytest.raises(UnsupportedError, match=r"needs 2448 MB.*has 1664 MB"):
            await in_a_thread(RemoteSandbox(url).passes, Job("pass", memory_mb=2048))


async def test_jobs_wait_for_memory_and_a_small_one_does_not_pass_a_large_one():
    turns, started = server.Turns(most_jobs=8, most_mb=1000), []

    async def take(mb):
        async with turns.taking(mb, within_seconds=60):
            started.append(mb)

    async with turns.taking(600, within_seconds=0):
        waiting = asyncio.gather(take(900), take(100))
        await asyncio.sleep(0.01)
        assert started == []
    await waiting
    assert started == [900, 100]

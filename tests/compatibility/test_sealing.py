"""The secrets that release 2 stored in clear are sealed, and all that used them goes on."""

import asyncio
from dataclasses import replace

import nats
import pytest
from pydantic import SecretStr

from devstack.processes import listens
from evalbus.launcher import launched
from evalbus_registry.migrations import IN_ORDER, upgrade
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.nats_streams import EVENTS_STREAM
from tests.compatibility.killing import upgrade_with_kills
from tests.compatibility.test_store import environment, server_on  # noqa: F401
from tests.support.api import Api
from tests.support.command import evalbus, wait_until
from tests.support.evals import write_eval
from tests.support.fake_endpoint import FakeEndpoint
from tests.support.planting import Planter, all_shown, all_stored, echo
from tests.support.platform import settings_from
from tests.support.stores import everything_stored

ROWS = [{"id": str(n), "input": f"q{n}", "reference": "yes"} for n in range(4)]
GRADING = {"template": "{{ input }} {{ answer }}", "choices": {"PASS": 1, "FAIL": 0}}
TASK = {"name": "t", "dataset": "sums", "metrics": ["accuracy"]}


class Store:
    """What a user of release 2 leaves."""

    def __init__(self, endpoint, folder):
        self.endpoint, self.folder, self.plant = endpoint, folder, Planter(3)
        self.runs, self.is_stalling = {}, True
        endpoint.script = self._reply
        secret = self.plant.secret
        body = {"query": "{{ prompt }}", "app_key": secret("body")}
        self.bot = endpoint.model("bot", "custom", body=body, params={"pwd": secret("params")})
        self.task = TASK | {"params": {"tenant": {"token": secret("task")}}}
        self.judges = [self._judge("a", {"X-Max-Tokens": "9"}), self._judge("b", {})]
        self.ranked = {"benchmark": "bot", "models": ["bot"], "reuse": True}
        self.paused = {
            "models": [endpoint.model("paused", params={"app_key": secret("paused")})],
            "tasks": [TASK],
        }

    def _judge(self, label, headers):
        params = {"access_token": self.plant.secret(f"judge {label}")}
        model = self.endpoint.model(f"judge {label}", params=params, headers=headers)
        return {"label": label, "model": model, **GRADING}

    async def _reply(self, call):
        while call.model == "killed" and call.prompt == "q3" and self.is_stalling:
            await asyncio.sleep(0.01)
        if call.model == "refused":
            return echo(call, 401)
        return "PASS" if (call.model or "").startswith("judge") else "yes"

    def calls_to(self, model):
        return [call for call in self.endpoint.calls if call.model == model]

    def sent_since(self, number):
        """Which secrets the calls from that one on have carried."""
        calls = self.endpoint.calls[number:]
        return self.plant.found_in({"sent": str([(c.body, c.headers) for c in calls])}).keys()

    async def fill(self, server, release):
        async with Api(server) as api:
            await api.upload(rows=ROWS)
            await api.ok("POST", "models", self.bot)
            url = f"http://127.0.0.1:{self.endpoint.port}/{self.plant.in_url('webhook')}"
            await api.ok(
                "POST", "webhooks", {"name": "bot", "url": url, "types": ["run.cancelled"]}
            )
            await self._publish(api)
            self.runs["ranked"] = await api.run(self.ranked)
            await api.ok("GET", "history")
            await api.ok("GET", "benchmarks/bot/leaderboard")
            await self._rescore(api)
            await self._fail(api)
            done = await self.run_file(server, 2, environment=release.environment)
            assert "--resume" in done.stderr, done.stderr
            await self._leave_half_done(api, server)

    async def _publish(self, api):
        """Its judge `moved` has since got a new URL, and then lost its key."""
        moved = self.endpoint.model("judge moved", api_key=self.plant.secret("removed"))
        await api.ok("POST", "models", moved)
        judges = [self._judge("pinned", {}), {"label": "m", "model": "judge moved", **GRADING}]
        await api.ok(
            "POST", "benchmarks", {"name": "bot", "tasks": [self.task | {"judges": judges}]}
        )
        await api.ok("POST", "benchmarks/bot/publish")
        moved["url"] += "/new"
        for key in ("sk-new", ""):
            await api.ok("PUT", "models/judge moved", moved | {"api_key": key})

    async def _rescore(self, api):
        """Judge `a` is replaced by `b`, so only an earlier plan has it."""
        options = [{"key": self.plant.secret("vary"), "size": 1}]
        options.append(options[0] | {"size": 2})
        varied = {"name": "bot", "vary": {"params.options": options}}
        task = TASK | {"name": "r", "judges": self.judges[:1]}
        run = self.runs["rescored"] = await api.run({"models": [varied], "tasks": [task]})
        rescore = {"tasks": [{"name": "r", "judges": self.judges[1:]}]}
        await api.follow(await api.ok("POST", f"runs/{run}/rescore", rescore))

    async def _fail(self, api):
        model = self.endpoint.model("refused", params={"app_key": self.plant.secret("echoed", "_")})
        spec = {"models": [model], "tasks": [TASK], "output": "out"}
        self.runs["failed"] = await api.run(spec, "failed")

    async def run_file(self, server, calls, *flags, **options):
        file = write_eval(self.folder, self.paused | {"budget": {"calls": calls}})
        return await asyncio.to_thread(
            evalbus, "run", file, *flags, cwd=self.folder, server=server, **options
        )

    async def _leave_half_done(self, api, server):
        model = self.endpoint.model("killed", params={"app_key": self.plant.secret("killed")})
        run = await api.ok("POST", "runs", {"models": [model], "tasks": [self.task]})
        self.runs["killed"] = run["id"]
        while not await self._has_journaled(run["id"], 3):
            await asyncio.sleep(0.05)

    async def _has_journaled(self, run, calls):
        stored = await all_stored(self.settings)
        pages = [
            text for name, text in stored.items() if name.startswith(f"call_journal default/{run}")
        ]
        return sum(page.count('"request"') for page in pages) == calls


async def events_on_the_bus(settings):
    if settings.embedded:
        return {}
    async with await nats.connect(settings.nats_url) as client:
        stream = client.jetstream()
        state = (await stream.stream_info(EVENTS_STREAM)).state
        numbers = range(state.first_seq, state.last_seq + 1)
        return {f"bus {n}": (await stream.get_msg(EVENTS_STREAM, n)).data.decode() for n in numbers}


@pytest.fixture
async def old(release_2, environment, tmp_path):  # noqa: F811
    with FakeEndpoint() as endpoint:
        store = Store(endpoint, tmp_path)
        store.settings = settings_from(environment, port=0, drain_seconds=2)
        with server_on(environment | release_2.environment, tmp_path / "old.log") as server:
            await store.fill(server, release_2)
        store.is_stalling = False
        yield store


async def test_stored_secrets_are_sealed_and_all_goes_on(old, release_2, environment):  # noqa: F811
    settings, plant, runs = old.settings, old.plant, old.runs
    events = await events_on_the_bus(settings)
    assert plant.found_in(await all_stored(settings)).keys() == plant.cores.keys() - {"removed"}
    assert settings.embedded or plant.found_in(events)
    async with connected(settings) as backends:
        mistaken = backends.settings.model_copy(update={"secret_key": SecretStr("another key")})
        before = await all_stored(settings)
        with pytest.raises(ConflictError, match="decrypts none of its secrets"):
            await upgrade(replace(backends, settings=mistaken))
        assert await all_stored(settings) == before
        assert await upgrade_with_kills(backends, IN_ORDER, 3 if settings.embedded else 17) > 20
        events_after = await events_on_the_bus(settings)
        assert plant.found_in(await all_stored(settings) | events_after) == {}
        assert len(set(events_after.values())) >= len(set(events.values()))

    await release_2_refuses_the_store(old, environment | release_2.environment)
    async with launched(settings) as platform, Api(platform) as api:
        await unfinished_runs_pay_for_the_rest(old, api)
        await a_rescore_asks_no_judge_again(old, api)
        await the_model_keeps_its_answers_its_row_and_its_line(old, api)
        paid = len(old.endpoint.calls)
        await api.run(await api.ok("GET", f"runs/{runs['rescored']}/spec") | {"limit": 1})
        assert old.sent_since(paid) == {"body", "params", "vary", "judge a", "judge b"}
        if settings.embedded:
            assert plant.found_in(await all_shown(platform, ["bot"], [runs["failed"]])) == {}


async def release_2_refuses_the_store(old, environment):  # noqa: F811
    """Embedded it exits. In a cluster, no service gets as far as to listen."""
    before = await everything_stored(old.settings)
    server = server_on(environment, old.folder / "refusing.log")
    server.start()
    try:
        if old.settings.embedded:
            assert await asyncio.to_thread(server.wait) != 0
            assert "has format 3 and this release reads up to 2" in server.log.read_text()
        else:
            await asyncio.to_thread(
                wait_until, lambda: server.log.read_text().count("ConversionFailure") > 1
            )
            assert not listens(server.port)
    finally:
        server.kill()
    assert await everything_stored(old.settings) == before


async def unfinished_runs_pay_for_the_rest(old, api):
    await api.follow({"id": old.runs["killed"], "status": "running"})
    first, again = (call.body for call in old.calls_to("killed") if call.prompt == "q3")
    assert first == again and len(old.calls_to("killed")) == len(ROWS) + 1

    assert (await old.run_file(api.platform, 9, "--resume")).returncode == 0
    assert len(old.calls_to("paused")) == len(ROWS)


async def a_rescore_asks_no_judge_again(old, api):
    paid = len(old.endpoint.calls)
    for judges in (old.judges[1:], old.judges):
        rescore = {"tasks": [{"name": "r", "judges": judges}]}
        await api.follow(await api.ok("POST", f"runs/{old.runs['rescored']}/rescore", rescore))
    assert len(old.endpoint.calls) == paid


async def the_model_keeps_its_answers_its_row_and_its_line(old, api):
    paid = len(old.endpoint.calls)
    await api.run(old.ranked)
    assert {call.model for call in old.endpoint.calls[paid:]} == {"judge pinned", "judge moved"}
    assert old.sent_since(paid) == {"judge pinned"}

    [row] = (await api.ok("GET", "benchmarks/bot/leaderboard"))["items"]
    assert row["attempts"] == 2
    line = {"model": "bot", "task": "t", "figure": "pinned.score"}
    points = (await api.ok("GET", "history", params=line))["items"]
    assert [point["previous"] for point in points] == [None, old.runs["ranked"]]
    assert "scoring" not in points[1]["differs"]

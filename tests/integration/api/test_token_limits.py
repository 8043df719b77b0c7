"""A token's expiry, last use and rate."""

import asyncio
import json
from datetime import date, datetime, timedelta

import pytest
from typer.testing import CliRunner

from evalbus import Client, TooManyError
from evalbus.commands.app import app
from evalbus_registry.access import expiry, token_use
from evalbus_shared.domain.access import Authenticate, SignInWithToken
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import UnauthorizedError
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.api import bearer, problem_of
from tests.support.console import Visitor, elements


class Clock:
    def __init__(self):
        self.time = now()

    def advance(self, seconds):
        self.time += timedelta(seconds=seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(token_use, "now", lambda: clock.time)
    monkeypatch.setattr(expiry, "now", lambda: max(clock.time, now()))
    return clock


async def make(api, **limits):
    return (await api.ok("POST", "tokens", {"name": "ci", "role": "viewer", **limits}))["token"]


async def use(api, token):
    return await api.get("models", headers=bearer(token))


async def test_a_token_and_its_sessions_stop_at_its_expiry_until_that_is_moved(api, clock):
    bus = api.platform.backends.bus
    token = await make(api, expires_at=(clock.time + timedelta(hours=1)).isoformat())
    session = (await ask(bus, SignInWithToken(token=token))).token
    assert [(await use(api, each)).status_code for each in (token, session)] == [200, 200]

    clock.advance(3600)
    for each in (token, session):
        assert (await use(api, each)).json()["code"] == "access.token_expired"
    with pytest.raises(UnauthorizedError, match="expired at"):
        await ask(bus, SignInWithToken(token=token))

    await api.ok("PUT", "members/ci", {"role": "developer"})
    assert (await use(api, token)).status_code == 401
    moved = await api.ok(
        "PUT", "tokens/ci", {"role": "viewer", "expires_at": "2999-01-01T08:00+08:00"}
    )
    assert moved["expires_at"] == "2999-01-01T00:00:00Z"
    assert (await use(api, token)).status_code == 200


async def test_limits_that_cannot_be_meant_are_refused(api):
    times = ["2020-01-01", 30, "soon", "9999-12-31T23:00-08:00"]
    for key, value in [*(("expires_at", each) for each in times), ("rpm", 0)]:
        reply = await api.post("tokens", json={"name": "ci", "role": "viewer", key: value})
        assert problem_of(reply) == (422, key)
    await api.ok("POST", "members", {"name": "ann", "role": "viewer"})
    assert problem_of(await api.put("tokens/ann", json={"role": "viewer", "rpm": 1}))[0] == 404


async def test_the_last_use_is_shown_to_a_minute(api, clock):
    async def last_use():
        [listed] = await api.every_item("tokens")
        return "last_used_at" in listed and datetime.fromisoformat(listed["last_used_at"])

    token = await make(api)
    assert not await last_use()
    for _ in range(2):
        await use(api, token)
        assert await last_use() == clock.time
        clock.advance(61)

    await api.ok("DELETE", "tokens/ci")
    await make(api)
    assert not await last_use()


async def test_retry_after_is_when_the_next_request_will_work(api, clock):
    bus, token = api.platform.backends.bus, await make(api, rpm=7)
    session = (await ask(bus, SignInWithToken(token=token))).token
    burst = await asyncio.gather(*(use(api, each) for each in [token, session] * 5))
    assert sorted(reply.status_code for reply in burst) == [200] * 7 + [429] * 3
    assert await ask(bus, Authenticate(token=token, is_recheck=True))
    assert (await use(api, await api.token("another", "viewer"))).status_code == 200

    waits = []
    for _ in range(6):
        waits.append(int((await use(api, token)).headers["Retry-After"]))
        clock.advance(waits[-1] - 1)
        assert (await use(api, token)).headers["Retry-After"] == "1"
        clock.advance(1)
        assert (await use(api, token)).status_code == 200
    assert waits == [9, 9, 8, 9, 8, 9]  # one each 8.57 seconds

    await api.ok("PUT", "tokens/ci", {"role": "viewer"})
    assert (await use(api, token)).status_code == 200


async def test_the_sdk_sets_the_limits_and_waits_as_it_is_told(api, clock, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "time.sleep", lambda seconds: (waits.append(seconds), clock.advance(seconds))
    )

    def work():
        with Client(api.platform.url, api.platform.admin_token) as admin:
            made = admin.tokens.create("ci", "viewer", expires_at=date(2999, 1, 31), rpm=2)
            with Client(api.platform.url, made.token) as client:
                assert [client.account.get().name for _ in range(3)] == ["ci"] * 3
            with (
                Client(api.platform.url, made.token, patience=5) as hasty,
                pytest.raises(TooManyError) as refusal,
            ):
                hasty.account.get()
            assert refusal.value.retry_after == 30
            return admin.tokens.get("ci")

    shown = await asyncio.to_thread(work)
    assert waits == [30]
    assert (shown.rpm, shown.expires_at.date()) == (2, date(2999, 1, 31))
    assert shown.last_used_at == clock.time


async def test_the_console_sets_and_shows_the_limits(api):
    async with Visitor(api.platform) as browser:
        await browser.sign_in(api.platform.admin_token)
        typed = {"name": "ci", "role": "viewer", "expires_at": "2999-01-31", "rpm": "77"}
        await browser.send_form("tokens", typed)
        assert "2999-01-31" in (await browser.get("tokens")).text

        form = await browser.get("tokens/ci")
        shown = {each["name"]: each["value"] for each in elements(form, "input") if "value" in each}
        assert shown["rpm"] == "77"
        await browser.send_form("tokens/ci", shown | {"role": "viewer", "rpm": ""})

    saved = await api.ok("GET", "tokens/ci")
    assert (saved["expires_at"], saved.get("rpm")) == ("2999-01-31T00:00:00Z", None)


async def test_the_command_line_sets_and_shows_tokens_and_groups(api, monkeypatch):
    monkeypatch.setenv("EVALBUS_URL", api.platform.url)
    monkeypatch.setenv("EVALBUS_TOKEN", api.platform.admin_token)

    async def evalbus(line):
        result = await asyncio.to_thread(CliRunner().invoke, app, line.split())
        assert result.exit_code == 0, result.output
        return result.stdout

    made = json.loads(
        await evalbus("tokens create ci --role viewer --expires-at 2999-01-31 --json")
    )
    assert made["expires_at"] == "2999-01-31T00:00:00Z"
    await evalbus("tokens create ci --role developer --rpm 123 --replace")
    assert (await use(api, made["token"])).status_code == 200
    name, role, _created, used, rpm = (await evalbus("tokens list")).splitlines()[-1].split()
    assert (name, role, rpm) == ("ci", "developer", "123") and datetime.fromisoformat(used)

    await evalbus("groups create ml --role viewer")
    await evalbus("groups create ml --role admin --replace")
    assert json.loads(await evalbus("groups list --json")) == [{"name": "ml", "role": "admin"}]

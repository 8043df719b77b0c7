import asyncio
from datetime import timedelta

import pytest

from evalbus_gateway import idempotency
from evalbus_gateway.idempotency import once
from evalbus_gateway.signing_in import call_with
from evalbus_registry.access import expiry
from evalbus_shared.domain.access import ClaimRequest
from evalbus_shared.domain.base import now
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.api import bearer, offline_spec, problem_of, stored_bytes

KEY = {"Idempotency-Key": "nightly-1432"}
PROMPT = {"name": "p", "user": "{{ input }}"}


async def test_repeats_at_the_same_time_make_one_run(api_on_both):
    api = api_on_both
    await api.upload()
    replies = await asyncio.gather(
        *(api.post("runs", json=offline_spec(), headers=KEY) for _ in range(8))
    )
    assert {(reply.status_code, reply.text) for reply in replies} == {(201, replies[0].text)}
    assert len(await api.every_item("runs")) == 1
    assert [entry["action"] for entry in await api.every_item("audit")].count("create_run") == 1


async def test_a_key_fits_only_the_request_that_it_first_came_with(api):
    await api.ok("POST", "prompts", PROMPT, headers=KEY)
    other_body = await api.post("prompts", json=PROMPT | {"name": "q"}, headers=KEY)
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "other"})
    other_path = await api.post(api.root("/v1/workspaces/other/prompts"), json=PROMPT, headers=KEY)
    assert problem_of(other_body) == problem_of(other_path) == (422, "Idempotency-Key")


async def test_callers_do_not_share_keys(api):
    other = bearer(await api.token("boss", "admin"))
    body = {"name": "ci", "role": "admin"}
    await api.ok("POST", "tokens", body, headers=KEY)
    assert problem_of(await api.post("tokens", json=body, headers=KEY | other)) == (409, "name")


async def test_a_repeat_shows_the_token_again_though_it_is_not_stored_in_the_clear(api):
    body = {"name": "ci", "role": "viewer"}
    first = await api.ok("POST", "tokens", body, headers=KEY)
    assert await api.ok("POST", "tokens", body, headers=KEY) == first
    assert first["token"].encode() not in stored_bytes(api.platform)


async def test_a_repeat_still_needs_the_role(api):
    headers = bearer(await api.token("ci", "developer")) | KEY
    await api.ok("POST", "prompts", PROMPT, headers=headers)
    await api.ok("PUT", "members/ci", {"name": "ci", "role": "viewer"})
    assert (await api.post("prompts", json=PROMPT, headers=headers)).status_code == 403


async def test_a_request_that_failed_can_be_sent_again(api):
    assert not (await api.post("runs", json=offline_spec(), headers=KEY)).is_success
    await api.upload()
    assert (await api.post("runs", json=offline_spec(), headers=KEY)).status_code == 201


async def test_a_key_is_free_after_a_day(api, monkeypatch):
    await api.ok("POST", "prompts", PROMPT, headers=KEY)
    monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(hours=25))
    assert (await api.ok("POST", "prompts", PROMPT | {"name": "q"}, headers=KEY))["name"] == "q"


async def test_the_claim_of_a_gateway_that_died_lapses(api, monkeypatch):
    async def claim(holder):
        request = ClaimRequest(key="k", fingerprint="f", holder=holder)
        return (await ask(api.platform.backends.bus, request)).state

    assert [await claim("dead"), await claim("next")] == ["granted", "busy"]
    monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(minutes=1))
    assert await claim("next") == "granted"


async def test_a_gateway_that_dies_before_it_keeps_the_reply_makes_no_second_run(api, monkeypatch):
    async def never_settle(call, outcome):
        pass

    await api.upload()
    monkeypatch.setattr(idempotency, "_settle", never_settle)
    first = await api.ok("POST", "runs", offline_spec(), headers=KEY)
    monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(minutes=1))

    assert (await api.ok("POST", "runs", offline_spec(), headers=KEY))["id"] == first["id"]


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 1.5}])
async def test_work_that_outlasts_the_lease_is_still_done_once(api):
    call = await call_with(api.platform.backends, api.platform.admin_token)
    starts = []

    async def slow_work(call):
        starts.append(now())
        await asyncio.sleep(2)
        return "the reply"

    replies = await asyncio.gather(*(once(call, "k", b"same", slow_work) for _ in range(2)))
    assert (replies, len(starts)) == (["the reply"] * 2, 1)


async def test_an_unusable_key_is_refused(api):
    for key in (b"k" * 256, b"\xff\xfe"):
        response = await api.post("prompts", json=PROMPT, headers={"Idempotency-Key": key})
        assert problem_of(response) == (422, "Idempotency-Key")

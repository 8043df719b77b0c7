import asyncio
import json

from evalbus_gateway import service
from evalbus_shared.domain.events import ListEvents
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.api import DEFAULT, bearer, offline_spec


async def events_until(lines, last_type):
    events = []
    async for line in lines:
        if line.startswith("data: "):
            events.append(json.loads(line.removeprefix("data: ")))
            if events[-1]["type"] == last_type:
                return events
    raise AssertionError(f"the stream ended before {last_type}")


async def test_a_stream_has_new_events_and_resumes_after_the_last_one_seen(api_on_both):
    api = api_on_both
    await api.upload()
    earlier = await api.run(offline_spec())
    async with api.stream("GET", "events?after=0") as response:
        replayed = await events_until(response.aiter_lines(), "run.completed")
    assert {event["subject"] for event in replayed} == {earlier}

    async with api.stream("GET", "events") as response:
        run = await api.run(offline_spec())
        live = await events_until(response.aiter_lines(), "run.completed")
    assert {event["subject"] for event in live} == {run}
    assert live[0]["type"] == "run.queued"

    resume = {"Last-Event-ID": live[0]["id"]}
    async with api.stream("GET", "events?after=0", headers=resume) as response:
        assert await events_until(response.aiter_lines(), "run.completed") == live[1:]
    async with api.stream("GET", f"events?after=0&run={run}") as response:
        assert await events_until(response.aiter_lines(), "run.completed") == live


async def test_a_stream_ends_when_its_token_is_revoked_and_tells_nothing_more(api):
    await api.upload()
    headers = bearer(await api.token("watcher", "viewer"))
    async with api.stream("GET", "events", headers=headers) as response:
        await api.ok("DELETE", "tokens/watcher")
        await api.run(offline_spec())
        assert b"data:" not in await response.aread()


async def test_a_stream_ends_cleanly_when_the_gateway_stops(api):
    async with service.running(api.platform.backends) as second_gateway:
        request = api.build_request("GET", f"{second_gateway}{DEFAULT}/events")
        response = await api.send(request, stream=True)
    assert (await response.aread()).startswith(b"id: ")


async def test_a_reader_who_waits_is_woken_by_the_next_event(api):
    await api.upload()
    listing = ListEvents(workspace="default", after="0", wait=3600)
    waiting = asyncio.create_task(ask(api.platform.backends.bus, listing))
    await api.ok("POST", "runs", offline_spec())
    assert (await waiting).events[0].type == "run.queued"

"""The event log, and its way to JetStream and to webhooks."""

import asyncio
import hmac
import json
from base64 import b64decode, b64encode
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import nats
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import SecretStr

from evalbus_reporter.events.log import EventLog
from evalbus_reporter.events.service import running
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import ConflictError, InvalidInputError, NotFoundError
from evalbus_shared.domain.events import (
    BenchmarkNews,
    Event,
    ListEvents,
    RecordEvents,
    event_source,
)
from evalbus_shared.domain.specs.webhooks import WebhookSpec
from evalbus_shared.domain.webhooks import WEBHOOKS
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.proxy import Proxy


def event(name, kind="benchmark.published", workspace="team"):
    news = BenchmarkNews(benchmark="问答")
    return Event(id=name, source=event_source(workspace), type=kind, subject="问答", data=news)


async def record(backends, *events):
    await ask(backends.bus, RecordEvents(events=list(events)))


async def ids(log, after="0", workspace="team"):
    return [each.id for each in (await log.read(workspace, after)).events]


async def register(backends, name, url, replace=False, **keys):
    spec = WebhookSpec(name=name, url=str(url), **keys)
    save = WEBHOOKS.update if replace else WEBHOOKS.create
    return await ask(backends.bus, save(workspace="team", spec=spec))


async def last_attempt(backends, name):
    request = WEBHOOKS.get(workspace="team", name=name)
    async with asyncio.timeout(30):
        while not (attempt := (await ask(backends.bus, request)).last_attempt):
            await asyncio.sleep(0.02)
    return attempt


class Receiver:
    """Takes any event, unless `replies` has a handler for the path."""

    def __init__(self):
        self.got = defaultdict(asyncio.Queue)
        self.replies = {}

    async def handle(self, request):
        self.got[request.path].put_nowait((request, await request.read()))
        reply = self.replies.get(request.path)
        return await reply() if reply else web.Response(status=204)

    async def next(self, path):
        return await asyncio.wait_for(self.got[path].get(), 30)

    async def next_id(self, path):
        request, _ = await self.next(path)
        return request.headers["webhook-id"]


@pytest.fixture
async def receiver():
    receiver = Receiver()
    application = web.Application()
    application.router.add_route("*", "/{path}", receiver.handle)
    async with TestServer(application) as server:
        receiver.url = server.make_url
        yield receiver


def is_signed(request, body, secret):
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode()
    digest = hmac.digest(b64decode(secret.removeprefix("whsec_")), signed + body, "sha256")
    return request.headers["webhook-signature"] == "v1," + b64encode(digest).decode()


async def test_a_reader_sees_each_event_once_while_many_write_and_repeat_them(backends):
    log = EventLog(backends.documents)
    names = [f"e{number}" for number in range(20)]
    writing = asyncio.gather(*(EventLog(backends.documents).append(event(n)) for n in names * 2))
    seen, cursor, is_last_look = [], "0", False
    while not is_last_look:
        is_last_look = writing.done()
        batch = await log.read("team", cursor)
        seen += [each.id for each in batch.events]
        cursor = batch.cursor
        await asyncio.sleep(0)
    await writing
    assert sorted(seen) == sorted(names)
    assert seen == await ids(log)


async def test_a_reader_starts_at_the_present_and_sees_one_workspace(backends):
    async with running(backends):
        await record(backends, event("old"))
        present = await ask(backends.bus, ListEvents(workspace="team"))
        await record(backends, event("other", workspace="team-2"), event("new"))
        later = await ask(backends.bus, ListEvents(workspace="team", after=present.cursor))
    assert present.events == []
    assert [each.id for each in later.events] == ["new"]


async def test_expiry_keeps_what_is_unsent_and_the_order_of_what_follows(backends):
    log = EventLog(backends.documents)
    for workspace in ("team", "team-2"):
        for name in "abc":
            await log.append(event(name, workspace=workspace))
    tomorrow = now() + timedelta(days=1)
    await log.expire(tomorrow)
    assert await ids(log) == ["a", "b", "c"]

    for entry in await log.owed():
        await log.settle(entry)
    await log.expire(now() - timedelta(days=1))
    assert await ids(log) == ["a", "b", "c"]
    await log.expire(tomorrow)
    await log.append(event("d"))
    assert await ids(log, after="a") == ["c", "d"]
    assert await ids(log, workspace="team-2") == ["c"]


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 1}], ids=[""])
async def test_a_wiped_nats_gets_the_logged_events_again(real_settings, nats_server):
    async def replayed():
        async with await nats.connect(nats_server.url) as client:
            subscription = await client.jetstream().subscribe("evalbus.events.team.>")
            return [json.loads((await subscription.next_msg(30)).data)["id"] for _ in "abc"]

    async with connected(real_settings) as backends, running(backends):
        await record(backends, *map(event, "abc"))
        assert await replayed() == ["a", "b", "c"]
        nats_server.wipe()
        await retry_while_unavailable(backends.bus.events_kept_since)
        assert await replayed() == ["a", "b", "c"]


async def test_what_a_crashed_reporter_logged_reaches_jetstream_unchanged(real_settings):
    logged = [event("first"), event("second", "leaderboard.changed")]
    async with connected(real_settings) as backends:
        for each in logged:
            await EventLog(backends.documents).append(each)
        async with running(backends), await nats.connect(real_settings.nats_url) as client:
            subscription = await client.jetstream().subscribe("evalbus.events.team.>")
            messages = [await subscription.next_msg(30) for _ in logged]
    assert [message.subject for message in messages] == [
        "evalbus.events.team.benchmark.published",
        "evalbus.events.team.leaderboard.changed",
    ]
    assert [Event.model_validate_json(message.data) for message in messages] == logged


async def test_a_webhook_gets_the_types_it_asked_for_signed(backends, receiver):
    async with running(backends):
        url = receiver.url("/ci?key=hush")
        webhook = await register(backends, "ci", url, types=["leaderboard.changed"])
        wanted = event("wanted", "leaderboard.changed")
        elsewhere = event("elsewhere", "leaderboard.changed", workspace="team-2")
        await record(backends, event("unwanted"), elsewhere, wanted)
        request, body = await receiver.next("/ci")
        assert (await last_attempt(backends, "ci")).error is None
    assert json.loads(body) == wanted.model_dump(mode="json")
    assert request.query["key"] == "hush"
    assert is_signed(request, body, webhook.secret)
    assert receiver.got["/ci"].empty()


async def test_410_stops_a_webhook_until_it_is_saved_again(embedded_backends, receiver):
    async def gone():
        return web.Response(status=410)

    backends, receiver.replies["/ci"] = embedded_backends, gone
    async with running(backends):
        await register(backends, "ci", receiver.url("/ci"))
        await record(backends, event("refused"), event("owed"))
        attempt = await last_attempt(backends, "ci")
        await record(backends, event("while stopped"))
        await register(backends, "witness", receiver.url("/witness"), types=["leaderboard.changed"])
        await record(backends, event("witnessed", "leaderboard.changed"))
        await receiver.next("/witness")
        async with asyncio.timeout(30):
            while await backends.documents.scan("deliveries", Selection(), 1):
                await asyncio.sleep(0.02)
        stopped = await ask(backends.bus, WEBHOOKS.get(workspace="team", name="ci"))
        assert (attempt.error, stopped.stopped_at) == ("HTTP 410", attempt.time)
        assert receiver.got["/ci"].qsize() == 1
        await receiver.next("/ci")

        del receiver.replies["/ci"]
        assert (await register(backends, "ci", stopped.url, replace=True)).stopped_at is None
        await record(backends, event("again"))
        assert await receiver.next_id("/ci") == "again"


async def test_a_webhook_goes_through_its_proxy_under_the_address_rules(
    embedded_backends, receiver
):
    backends, url = embedded_backends, receiver.url("/ci?key=hush")
    async with Proxy(url.port) as proxy:
        async with running(backends):
            created = await register(backends, "ci", url, proxy=proxy.url)
            kept = await register(backends, "ci", created.url, replace=True, proxy=created.proxy)
            await record(backends, event("first"))
            request, body = await receiver.next("/ci")
            assert (await last_attempt(backends, "ci")).error is None
            with pytest.raises(InvalidInputError, match="whole URL"):
                await register(backends, "ci", created.url, replace=True, proxy=str(url.origin()))
            await register(backends, "denied", url, proxy=proxy.url)
            await ask(backends.bus, WEBHOOKS.delete(workspace="team", name="ci"))
            [stored] = await backends.documents.scan("webhooks", Selection(), 10)

        denying = backends.settings.model_copy(update={"deny_addresses": f"127.0.0.1:{url.port}"})
        async with running(replace(backends, settings=denying)):
            await record(backends, event("second"))
            assert "EVALBUS_DENY_ADDRESSES" in (await last_attempt(backends, "denied")).error

    assert proxy.asked == [f"POST {url}"]
    assert is_signed(request, body, created.secret)
    assert "proxy-secret" not in kept.model_dump_json() + stored.body


async def test_a_webhooks_secrets_are_shown_once_and_never_stored_plain(backends, receiver):
    async with running(backends):
        created = await register(backends, "ci", receiver.url("/ci?key=hush"))
        with pytest.raises(ConflictError):
            await register(backends, "ci", receiver.url("/other"))
        changed = await register(backends, "ci", created.url, replace=True, description="new")
        listed = await ask(backends.bus, WEBHOOKS.page(workspace="team"))
        [stored] = await backends.documents.scan("webhooks", Selection(), 10)
        await record(backends, event("one"))
        request, body = await receiver.next("/ci")
        await ask(backends.bus, WEBHOOKS.delete(workspace="team", name="ci"))
        with pytest.raises(NotFoundError):
            await ask(backends.bus, WEBHOOKS.get(workspace="team", name="ci"))
    assert listed.items == [changed] and changed.description == "new"
    for text in (changed.model_dump_json(), stored.body):
        assert "hush" not in text and created.secret not in text
    assert request.query["key"] == "hush" and is_signed(request, body, created.secret)


async def test_a_failed_delivery_is_retried_after_a_restart_and_a_key_rotation(
    embedded_backends, receiver
):
    def with_keys(**keys):
        secrets = {name: SecretStr(key) for name, key in keys.items()}
        settings = embedded_backends.settings.model_copy(update=secrets)
        return replace(embedded_backends, settings=settings)

    async def fail():
        return web.Response(status=500)

    receiver.replies["/ci"] = fail
    async with running(with_keys(secret_key="old")):
        webhook = await register(embedded_backends, "ci", receiver.url("/ci"))
        await record(embedded_backends, event("one"))
        assert (await last_attempt(embedded_backends, "ci")).error == "HTTP 500"
    async with running(with_keys(secret_key="new", old_secret_keys="old")):
        pass
    receiver.replies.clear()
    receiver.got.clear()
    async with running(with_keys(secret_key="new")):
        request, body = await receiver.next("/ci")
    assert request.headers["webhook-id"] == "one"
    assert is_signed(request, body, webhook.secret)


async def test_a_stuck_receiver_delays_no_other_and_gets_one_event_at_a_time(backends, receiver):
    released = asyncio.Event()

    async def stall():
        await released.wait()
        return web.Response()

    receiver.replies["/slow"] = stall
    async with running(backends), running(backends):
        await register(backends, "a-slow", receiver.url("/slow"))
        await register(backends, "b-quick", receiver.url("/quick"))
        await record(backends, *map(event, "abc"))
        assert await receiver.next_id("/slow") == "a"
        seen = set()
        while len(seen) < 3:
            seen.add(await receiver.next_id("/quick"))
        assert receiver.got["/slow"].empty()
        released.set()


async def test_a_redirect_is_not_followed(embedded_backends, receiver):
    async def redirect():
        raise web.HTTPTemporaryRedirect("/elsewhere")

    receiver.replies["/ci"] = redirect
    async with running(embedded_backends):
        await register(embedded_backends, "ci", receiver.url("/ci"))
        await record(embedded_backends, event("one"))
        assert (await last_attempt(embedded_backends, "ci")).error == "HTTP 307"
    assert receiver.got["/elsewhere"].empty()


async def test_the_operators_deny_list_holds_when_saving_and_when_sending(
    embedded_backends, receiver
):
    async with running(embedded_backends):
        await register(embedded_backends, "ci", receiver.url("/ci"))
    denying = {"deny_addresses": f"127.0.0.1:{receiver.url('/').port}"}
    strict = replace(
        embedded_backends, settings=embedded_backends.settings.model_copy(update=denying)
    )
    async with running(strict):
        with pytest.raises(InvalidInputError, match="may not be called"):
            await register(strict, "second", receiver.url("/ci"))
        await record(strict, event("one"))
        assert "cannot connect" in (await last_attempt(strict, "ci")).error
    assert receiver.got["/ci"].empty()

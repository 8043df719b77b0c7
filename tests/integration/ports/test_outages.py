import asyncio
from contextlib import AsyncExitStack
from functools import partial

import nats
import pytest

from devstack.servers import Minio, Mongo, Nats, environment_for
from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Record, Selection
from evalbus_shared.platform.process.background import retry_while_unavailable
from tests.support.calling import until
from tests.support.platform import settings_from

FOR_EVER = 3600


@pytest.fixture
async def bus(real_settings):
    async with connected(real_settings) as backends:
        yield backends.bus


async def all_unavailable(*operations):
    results = await asyncio.gather(*operations, return_exceptions=True)
    assert [type(result) for result in results] == [UnavailableError] * len(operations)


async def test_the_bus_fails_fast_without_nats_and_heals_on_a_wiped_store(bus, nats_server):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def echo(body):
        asked.set()
        await answer.wait()
        return body

    ask = partial(bus.request, "evalbus.ask.Echo", b"hello", FOR_EVER)
    async with bus.responding("evalbus.ask.Echo", echo):
        await bus.enqueue("runner", b"lost with the store")
        under_way = [asyncio.create_task(ask()), asyncio.create_task(bus.take("judge", FOR_EVER))]
        await asked.wait()
        nats_server.kill()
        await all_unavailable(*under_way)
        await all_unavailable(ask(), bus.ping(), bus.enqueue("runner", b""), bus.peek("runner"))

        answer.set()
        nats_server.wipe()
        assert await retry_while_unavailable(ask) == b"hello"
    assert await bus.peek("runner") is None
    await bus.enqueue("runner", b"new")
    assert (await bus.take("runner", FOR_EVER)).body == b"new"


async def test_the_bus_comes_back_after_nats_has_refused_its_password(tmp_path, real_environment):
    async def echo(body):
        return body

    with Nats(tmp_path / "secured", "--user", "evalbus", "--pass", "right") as server:
        login = {"nats_url": server.url, "nats_user": "evalbus", "nats_password": "right"}
        async with connected(settings_from(real_environment, **login)) as backends:
            bus, command = backends.bus, server.command
            async with bus.responding("evalbus.ask.Echo", echo):
                server.command = [*command[:-1], "other"]
                server.restart()
                await until(lambda: server.log.read_text().count("authentication error") > 2)
                server.command = command
                server.restart()
                assert (
                    await retry_while_unavailable(
                        partial(bus.request, "evalbus.ask.Echo", b"hi", 5)
                    )
                    == b"hi"
                )


async def test_a_stream_deleted_by_hand_is_made_again(bus, nats_server):
    await bus.enqueue("runner", b"old")
    async with await nats.connect(nats_server.url) as operator:
        await operator.jetstream().delete_stream("EVALBUS_WORK_RUNNER")
    await retry_while_unavailable(partial(bus.enqueue, "runner", b"new"))
    assert (await bus.take("runner", FOR_EVER)).body == b"new"


async def test_events_are_kept_for_replay_and_a_repeat_is_dropped(bus, nats_server):
    for event_id in ("1", "1", "2"):
        await bus.publish_event("evalbus.events.default.run.queued", event_id, event_id.encode())
    async with await nats.connect(nats_server.url) as other_service:
        replay = await other_service.jetstream().subscribe("evalbus.events.>")
        assert [(await replay.next_msg(30)).data for _ in range(2)] == [b"1", b"2"]


async def test_changed_settings_reach_streams_that_exist(real_settings, nats_server):
    for days in (1, 2):
        changes = {"nats_event_days": days, "lease_seconds": days}
        async with connected(real_settings.model_copy(update=changes)) as backends:
            await backends.bus.enqueue("runner", b"")
    async with await nats.connect(nats_server.url) as operator:
        events = await operator.jetstream().stream_info("EVALBUS_EVENTS")
        consumer = await operator.jetstream().consumer_info("EVALBUS_WORK_RUNNER", "runner")
    assert (events.config.max_age, consumer.config.ack_wait) == (2 * 86_400, 2)


async def test_late_stores_are_waited_for_and_killed_ones_heal(tmp_path, nats_server):
    mongo, minio = Mongo(tmp_path / "mongo"), Minio(tmp_path / "minio")
    nats_server.kill()
    settings = settings_from(environment_for(nats_server, mongo, minio))

    async def start(*servers):
        await asyncio.gather(*(asyncio.to_thread(server.restart) for server in servers))

    async with AsyncExitStack() as stack:
        stack.callback(mongo.kill)
        stack.callback(minio.kill)
        connecting = asyncio.create_task(stack.enter_async_context(connected(settings)))
        await asyncio.sleep(0.2)
        assert not connecting.done()
        await start(nats_server, mongo, minio)
        backends = await connecting
        documents, blobs = backends.documents, backends.blobs
        await blobs.put("w/a", b"kept")
        await documents.insert("things", [Record("a", "kept")])

        mongo.kill()
        minio.kill()
        await all_unavailable(
            documents.ping(),
            documents.scan("things", Selection(), 1),
            documents.insert("things", [Record("b", "")]),
            blobs.ping(),
            blobs.get("w/a"),
            blobs.put("w/b", b""),
            blobs.delete_prefix("w/"),
            anext(blobs.scan("w/")),
        )

        await start(mongo, minio)
        assert await retry_while_unavailable(partial(documents.get, "things", ["a"])) == [
            Record("a", "kept")
        ]
        assert await retry_while_unavailable(partial(blobs.get, "w/a")) == b"kept"


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("EVALBUS_MONGO_URL", lambda url: ""),
        ("EVALBUS_S3_SECRET_KEY", lambda key: ""),
        ("EVALBUS_MONGO_URL", lambda url: url.replace("//", "//user:hunter2@@")),
        ("EVALBUS_MONGO_URL", lambda url: f"{url}$"),
        ("EVALBUS_S3_URL", lambda url: url.removeprefix("http://")),
        ("EVALBUS_S3_URL", lambda url: url.replace("//", "//user:hunter2@")),
        ("EVALBUS_NATS_URL", lambda url: url.replace("nats://", "http://user:hunter2@")),
        ("EVALBUS_NATS_CA_FILE", lambda unset: __file__),
    ],
)
async def test_a_missing_or_wrong_setting_is_named(real_environment, name, spoil):
    real_environment[name] = spoil(real_environment.get(name))
    with pytest.raises(InvalidInputError, match=name) as refusal:
        async with connected(settings_from(real_environment)):
            pass
    assert "hunter2" not in str(refusal.value)

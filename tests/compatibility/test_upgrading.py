"""The upgrade itself: it outlives kills, one registry does it, and all else waits or refuses."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import httpx
import pytest

from devstack.processes import free_port
from evalbus.launcher import launched
from evalbus_registry.migrations.frame import OldDocument, each_document, each_run
from evalbus_registry.migrations.upgrading import Upgrade
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Record, Selection
from evalbus_shared.platform.store.format import FORMAT, StoreFormat, format_records, needs_upgrade
from tests.compatibility.killing import KilledError, Life, mortal, upgrade_with_kills
from tests.support.stores import everything_stored

RUNS = ("w/a", "w/b")


async def fill(backends):
    for run in RUNS:
        await backends.documents.insert("runs", [Record(run, '{"n":1}', ("tag",))])
        steps = [Record(f"{run}/{name}", '{"n":1}', ("tag",)) for name in ("moved", "gone")]
        await backends.documents.insert("steps", steps)
        await backends.blobs.put(f"workspaces/w/runs/{run[2:]}/lines", b'{"all":[\n{"n":1}\n]}')
    await backends.documents.insert("models", [Record("w/m", '{"n":1}')])


def double(content):
    content["n"] *= 2


def move(step):
    double(step.content)
    step.key = None if step.key.endswith("gone") else f"{step.key} on"


async def double_a_run(run):
    """None of it is safe to repeat."""
    double(run.state)
    await run.store.edit_documents("steps", f"{run.key}/", move)
    await run.store.add_document("steps", OldDocument(f"{run.key}/new", {"n": 0}))
    await run.store.edit_records(f"{run.prefix}lines", double)
    await run.store.edit_records(f"{run.prefix}lines", double)
    await run.store.write_blob(
        f"{run.prefix}new", {"n": len(await run.store.blob_keys(run.prefix))}
    )


DOUBLING = [each_run(double_a_run), each_document("models", double)]


async def check_is_doubled_once(backends):
    found = {
        record.key: (json.loads(record.body)["n"], *record.tags)
        for collection in ("runs", "steps", "models")
        for record in await backends.documents.scan(collection, Selection("w/"), 99)
    }
    of_a_run = {"": (2, "tag"), "/moved on": (2, "tag"), "/new": (0,)}
    expected = {run + name: value for run in RUNS for name, value in of_a_run.items()}
    assert found == expected | {"w/m": (2,)}
    blobs = [
        await backends.blobs.get(blob.key) async for blob in backends.blobs.scan("workspaces/")
    ]
    assert blobs == [b'{"all":[\n{"n":4}\n]}', b'{"n":1}'] * len(RUNS)
    assert not await needs_upgrade(backends.documents)
    assert [
        item for item in await everything_stored(backends.settings) if "undo/" in item.key
    ] == []


async def test_a_piece_that_is_killed_at_any_write_is_done_exactly_once(backends):
    await fill(backends)
    assert await upgrade_with_kills(backends, DOUBLING) > 30
    await check_is_doubled_once(backends)


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 1.5}])
async def test_one_of_several_registries_takes_over_from_a_killed_one(real_settings):
    async with connected(real_settings) as backends:
        await fill(backends)
        life = Life()
        life.writes_left = 12
        with pytest.raises(KilledError):
            await Upgrade(mortal(backends, life), DOUBLING).finish()
        registries = [Upgrade(backends, DOUBLING) for _ in range(3)]
        await asyncio.gather(*(each.finish() for each in registries))
        await check_is_doubled_once(backends)


async def test_services_wait_for_the_upgrade_alive_and_not_ready(real_settings):
    async def probes(port):
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            while True:
                try:
                    health, readiness = await http.get("/healthz"), await http.get("/readyz")
                    return health.status_code, readiness.status_code, readiness.json()["status"]
                except httpx.TransportError:
                    await asyncio.sleep(0.02)

    async with connected(real_settings) as backends, AsyncExitStack() as stack:
        await backends.documents.insert("rubrics", [Record("w/r", "{}")])
        await backends.bus.enqueue("judge", b"a ticket of the earlier release")
        before = await everything_stored(real_settings)
        ports, starting = {name: free_port() for name in ("gateway", "reporter")}, []
        for name, port in ports.items():
            service = launched(real_settings.model_copy(update={"port": port}), [name])
            starting.append(asyncio.create_task(stack.enter_async_context(service)))
            assert await probes(port) == (200, 503, "upgrading")
        assert await everything_stored(real_settings) == before

        await stack.enter_async_context(launched(real_settings, ["registry"]))
        await asyncio.gather(*starting)
        assert [await probes(port) for port in ports.values()] == [(200, 200, "ok")] * 2
        assert await backends.bus.peek("judge") is None


async def test_a_new_store_needs_no_migration(backends):
    async def fail(backends):
        raise AssertionError("it was run")

    await Upgrade(backends, [fail]).finish()
    assert (await format_records(backends.documents).get("format")).format == FORMAT


async def test_a_store_of_a_newer_format_is_refused(backend_settings):
    async with connected(backend_settings) as backends:
        await format_records(backends.documents).add(StoreFormat(format=FORMAT + 1))
    before = await everything_stored(backend_settings)
    with pytest.raises(ConflictError, match="has format 4 and this release reads up to 3; upgrade"):
        async with launched(backend_settings):
            pass
    assert await everything_stored(backend_settings) == before


async def test_a_registry_that_cannot_renew_its_lease_stops_and_starts_again(real_settings):
    settings, attempts = real_settings.model_copy(update={"lease_seconds": 1.5}), []

    async def frozen_at_first(run):
        await double_a_run(run)
        attempts.append(run.key)
        if len(attempts) == 1:
            time.sleep(settings.lease_seconds)

    async with connected(settings) as backends:
        await fill(backends)
        await Upgrade(backends, [each_run(frozen_at_first), *DOUBLING[1:]]).finish()
        await check_is_doubled_once(backends)
    assert attempts.count("w/a") > 1

"""Deletion and expiry leave none of a trace's text, and break no run."""

import asyncio
import time
from datetime import timedelta

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.traces import TraceStore
from evalbus_registry.deletion import Deletion
from evalbus_registry.runs.store import RunStore
from evalbus_registry.traces import sweeping
from evalbus_scorer.prepare import step
from tests.support.api import problem_of
from tests.support.sending import conversation, rows_of, sealed, send, settled, trace_id
from tests.support.stores import everything_stored

SECRET = "my passport is X123"


async def places_with(api, text):
    stored = await everything_stored(api.platform.backends.settings)
    return [item.key for item in stored if text in item.text]


async def sweep(api):
    await TraceStore(api.platform.backends).sweep_soon("default", "live")
    await settled(api)


async def test_a_deleted_trace_is_gone_from_the_store_and_stays_out(api_on_both):
    api, neighbour = api_on_both, conversation(2)
    await send(api, conversation(1, SECRET) + neighbour[1:] + conversation(3, SECRET)[:1])
    await sealed(api, 2)
    await send(api, conversation(4))
    await settled(api, open=1)
    assert len(await places_with(api, SECRET)) >= 2

    await send(api, conversation(5, SECRET))
    await api.ok("POST", "datasets/live/changes", {"drop": [trace_id(5), trace_id(3)]})
    await api.ok("DELETE", f"datasets/live/traces/{trace_id(1)}")
    assert await places_with(api, SECRET) == []
    assert len(await api.every_item("datasets/live/versions")) == 1

    await send(api, conversation(1, SECRET) + neighbour[:1])
    await settled(api)
    assert await places_with(api, SECRET) == []
    rows = {row["id"]: row["input_tokens"] for row in await rows_of(api)}
    assert rows == {trace_id(2): 200, trace_id(4): 200}
    assert problem_of(await api.delete(f"datasets/live/traces/{trace_id(9)}")) == (404, "id")


async def test_rows_expire_after_the_datasets_days(api, monkeypatch):
    monkeypatch.setattr(sweeping, "SPANS_KEPT", timedelta(0))
    await send(api, conversation(1, SECRET, time.time() - 10 * 86_400) + conversation(2))
    await sealed(api, 2)
    await api.ok("PUT", "datasets/live", {"days": 7})
    await settled(api)
    assert [row["id"] for row in await rows_of(api)] == [trace_id(2)]
    await sweep(api)
    assert await places_with(api, SECRET) == await places_with(api, trace_id(1)) == []
    assert len(await api.every_item("datasets/live/versions")) == 1
    assert len(await places_with(api, "question 2")) == 1


async def test_a_run_keeps_the_pages_that_it_has_yet_to_prepare(api, monkeypatch):
    may_prepare, samples = asyncio.Event(), step._prepare_task

    async def wait_first(*args):
        await may_prepare.wait()
        return await samples(*args)

    monkeypatch.setattr(step, "_prepare_task", wait_first)
    await send(api, conversation(1, SECRET) + conversation(2))
    await sealed(api, 2)
    task = {"name": "t", "dataset": "live", "metrics": ["accuracy"]}
    task["fields"] = {"reference": "answer"}
    model = {"name": "production", "protocol": "offline", "field": "answer"}
    run = await api.ok("POST", "runs", {"models": [model], "tasks": [task]})
    await api.ok("DELETE", f"datasets/live/traces/{trace_id(1)}")
    may_prepare.set()
    await api.follow(run)

    await sweep(api)
    assert [key for key in await places_with(api, SECRET) if "/runs/" not in key] == []
    inputs = [each["input"] for each in await api.every_item(f"runs/{run['id']}/samples")]
    assert sorted(inputs) == [SECRET, "question 2"]


async def test_all_goes_with_the_dataset_and_its_name_starts_afresh(api):
    await send(api, conversation(1, SECRET) + conversation(2, SECRET)[:1])
    await sealed(api, 1)
    await api.ok("DELETE", "datasets/live")
    await send(api, conversation(1))
    await settled(api)
    assert [row["input"] for row in await rows_of(api)] == ["question 1"]
    assert await places_with(api, SECRET) == []

    backends = api.platform.backends
    await backends.blobs.put("workspaces/default/traces/gone/requests/a", SECRET.encode())
    await Deletion(backends, Catalogue(backends), RunStore(backends)).expire_orphans(timedelta(0))
    assert await places_with(api, SECRET) == []
    assert len(await rows_of(api)) == 1


async def test_a_runs_rows_can_be_kept_and_run_again_after_its_version_has_gone(api):
    await send(api, conversation(1) + conversation(2, start=time.time() - 3 * 86_400))
    await sealed(api, 2)
    task = {"name": "t", "dataset": "live", "since": "1d", "metrics": ["accuracy"]}
    model = {"name": "production", "protocol": "offline", "transcript": "messages"}
    task["fields"] = {"reference": "input"}
    run = await api.run({"models": [model], "tasks": [task]})
    await send(api, conversation(3))
    await sealed(api, 3)
    await api.ok("DELETE", f"datasets/live/traces/{trace_id(2)}")

    await api.ok("POST", "datasets/regress/changes", {"from_run": {"run": run, "only": "wrong"}})
    [kept] = await api.every_item("datasets/regress/rows")
    assert (kept["id"], kept["cells"]["answer"]) == (trace_id(1), "answer 1")
    await api.run(await api.ok("GET", f"runs/{run}/spec"))


async def test_a_trace_can_be_dropped_before_the_dataset_has_any_row(api):
    await send(api, conversation(1, SECRET)[:1])
    await api.ok("POST", "datasets/live/changes", {"drop": [trace_id(1)]})
    await settled(api)
    assert await places_with(api, SECRET) == []

"""Runs expire by age, unless something still needs them."""

import asyncio
from datetime import timedelta

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.deletion import Deletion
from evalbus_registry.retention import Retention
from evalbus_registry.runs.store import RunStore
from evalbus_shared.calling import expiry, reuse
from evalbus_shared.calling.session import CallRecord, CallResult
from evalbus_shared.domain.chat import Completion
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.quotas import SetRetention
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.storage import run_prefix
from tests.support.api import offline_spec, problem_of
from tests.support.console import Visitor, elements
from tests.support.reviewing import awaiting_review, review_of, revised

DAYS = 30


def another_registry(backends):
    """Its retention, which acts only when it is told to."""
    return Retention(backends, Catalogue(backends), RunStore(backends))


async def switched_on(backends):
    retention = another_registry(backends)
    await retention.set(SetRetention(workspace="default", spec={"days": DAYS}))
    return retention


async def make_older(api, *ids, days=DAYS + 1):
    def shift(state):
        state.run.created_at -= timedelta(days=DAYS + 1)
        if state.run.finished_at:
            state.run.finished_at -= timedelta(days=days)

    backends = api.platform.backends
    for id in ids:
        await RunStore(backends).collection.update(f"default/{id}", shift)


async def runs_left(api):
    return {run["id"] for run in await api.every_item("runs")}


async def audited(api):
    entries = await api.every_item("audit")
    return [entry["target"] for entry in entries if entry["action"] == "expire_run"]


async def test_two_registries_delete_each_old_run_once_and_spare_those_in_use(
    api_on_both, endpoint
):
    api, backends = api_on_both, api_on_both.platform.backends
    await api.upload()
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": offline_spec()["tasks"]})
    await api.ok("POST", "benchmarks/b/publish")
    old, kept, source, baseline, recent = [await api.run(offline_spec()) for _ in range(5)]
    ranked = await api.run({"models": [endpoint.model()], "benchmark": "b"})
    gate = {"figure": "accuracy.accuracy", "not_worse_than": {"run": baseline, "model": "new"}}
    spec = offline_spec(models=[endpoint.model()], budget={"calls": 1}, gates=[gate])
    paused = await api.run(spec, "paused")
    answers = {"run": source, "model": "new"}
    await api.ok("POST", "models", {"name": "m", "protocol": "offline", "answers": answers})
    assert (await api.ok("PUT", f"runs/{kept}/keep"))["keep"]
    spared = {kept, source, baseline, ranked, paused}
    await make_older(api, old, *spared)
    await make_older(api, recent, days=DAYS - 1)

    await another_registry(backends).expire_runs()
    assert await api.ok("POST", "retention/dry-run", {"days": DAYS}) == {"runs": 1}
    assert old in await runs_left(api)

    first, second = await switched_on(backends), another_registry(backends)
    await asyncio.gather(first.expire_runs(), second.expire_runs())
    assert await runs_left(api) == spared | {recent}
    assert await audited(api) == [f"runs/{old}"]
    assert [blob async for blob in backends.blobs.scan(run_prefix("default", old))] == []

    await api.ok("DELETE", f"runs/{kept}/keep")
    await api.ok("DELETE", "models/m")
    await api.ok("POST", f"runs/{paused}/cancel")
    await first.expire_runs()
    assert await runs_left(api) == {ranked, paused, recent}


async def test_the_run_that_labels_would_choose_is_kept(api):
    await api.upload()
    main, lenient = {"branch": "main"}, {"figure": "accuracy.accuracy", "margin": 1}
    gates = [lenient | {"not_worse_than": {"labels": main}}]
    failing = [*gates, {"figure": "accuracy.accuracy", "max": 0}]
    superseded, baseline = [await api.run(offline_spec(labels=main, gates=gates)) for _ in range(2)]
    failed = await api.run(offline_spec(labels=main, gates=failing))
    trial = await api.run(offline_spec(labels=main, limit=1))
    branch = await api.run(offline_spec(name="idea", labels={"branch": "idea"}, gates=gates))
    named = await api.run(offline_spec())
    pinned = await api.run(offline_spec(gates=[lenient | {"not_worse_than": {"run": named}}]))
    await make_older(api, superseded, baseline, failed, trial, branch, named)

    assert await api.ok("POST", "retention/dry-run", {"days": DAYS}) == {"runs": 4}
    retention = await switched_on(api.platform.backends)
    for _ in range(2):  # The baseline stays when the runs that named it have gone.
        await retention.expire_runs()
        assert await runs_left(api) == {baseline, named, pinned}


async def test_a_run_stays_through_its_review_and_its_second_review(api):
    await api.upload()
    spec = offline_spec({"review": review_of("ann")})
    run, ann = await awaiting_review(api, "ann", spec=spec)
    retention, second = await switched_on(api.platform.backends), f"runs/{run}/review/second"

    async def outlives_its_age():
        await make_older(api, run)
        await retention.expire_runs()
        return run in await runs_left(api)

    assert await outlives_its_age()
    await ann.finish()
    await revised(api, run, 1)
    await api.ok("PUT", f"{second}/cases/2", {"send_back": "Look again"})
    assert await outlives_its_age()
    await api.ok("POST", f"{second}/submit")
    assert await outlives_its_age()
    await ann.finish()
    await revised(api, run, 2)
    assert not await outlives_its_age()


async def test_an_interrupted_expiry_is_final_and_is_finished_by_the_next(api, monkeypatch):
    async def crash(*_):
        raise UnavailableError("the store is away")

    await api.upload()
    run = await api.run(offline_spec())
    await make_older(api, run)
    with monkeypatch.context() as patch:
        patch.setattr(Deletion, "remove_run", crash)
        await (await switched_on(api.platform.backends)).expire_runs()
    assert problem_of(await api.put(f"runs/{run}/keep"))[0] == 404
    assert problem_of(await api.post(f"runs/{run}/retry"))[0] == 404

    await another_registry(api.platform.backends).expire_runs()
    assert (await runs_left(api), await audited(api)) == (set(), [f"runs/{run}"])


async def test_a_run_that_is_marked_to_keep_at_the_last_moment_stays(api, monkeypatch):
    async def keep_meanwhile(*_):
        await api.ok("PUT", f"runs/{run}/keep")
        return False

    await api.upload()
    run = await api.run(offline_spec())
    await make_older(api, run)
    monkeypatch.setattr(Retention, "_is_needed", keep_meanwhile)
    await (await switched_on(api.platform.backends)).expire_runs()
    assert (await runs_left(api), await audited(api)) == ({run}, [])


async def test_answers_kept_for_reuse_expire_too_but_not_another_workspaces(embedded_backends):
    documents, long_ago = embedded_backends.documents, expiry.today() - DAYS
    await expiry.expire(documents, reuse.REUSABLE, 365, long_ago)  # as a runner did on that day
    outcome = CallRecord.of(CallResult(Completion(value="yes")), "request")
    days = {"default/old": long_ago, "default/new": long_ago + 1, "default-2/old": long_ago}
    answers = Collection(documents, reuse.REUSABLE, reuse._Reusable)
    await answers.add_many([reuse._Reusable(id=k, day=d, outcome=outcome) for k, d in days.items()])

    await (await switched_on(embedded_backends)).expire_runs()

    assert {each.id async for each in answers.scan(Selection())} == {"default/new", "default-2/old"}


async def test_the_console_says_how_many_runs_would_go_and_then_they_do(api):
    await api.upload()
    old, kept = [await api.run(offline_spec()) for _ in range(2)]
    await make_older(api, old, kept)
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        assert "it never expires" in (await visitor.send_form(f"runs/{kept}/keep")).text
        asked = await visitor.send_form("retention", {"days": str(DAYS)})
        assert "1 run will be deleted at once" in asked.text
        assert await api.ok("GET", "retention") == {"days": None}
        [receipt] = {e["value"] for e in elements(asked) if e.get("name") == "_confirmed"}
        await visitor.send_form("retention", {"days": str(DAYS), "_confirmed": receipt})

    async with asyncio.timeout(30):
        while await runs_left(api) != {kept}:
            await asyncio.sleep(0.02)
    changed = next(e for e in await api.every_item("audit") if e["action"] == "set_retention")
    assert changed["changes"] == [{"key": "days", "before": None, "after": DAYS}]

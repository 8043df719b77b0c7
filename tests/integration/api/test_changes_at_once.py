"""Of two changes to a run that cannot both hold, one is refused."""

import asyncio
from functools import partial

import pytest

from evalbus.launcher import launched
from evalbus_registry.dependants import Dependants
from evalbus_registry.runs.commands import RunCommands
from evalbus_shared.platform.ports.documents import Selection
from tests.support.api import Api, offline_spec, problem_of

RESCORE = {"tasks": [{"name": "sums", "metrics": ["f1"]}]}


@pytest.fixture
async def api(platform, backend_settings):
    """On the real servers there are two registries."""
    async with Api(platform) as api:
        await api.upload()
        if backend_settings.embedded:
            yield api
        else:
            async with launched(backend_settings, ["registry"]):
                yield api


def first_do(patch, owner, method, action):
    """Has the action happen just before the method, on whichever registry gets the request."""
    original = getattr(owner, method)

    async def interrupted(*arguments):
        await action()
        return await original(*arguments)

    patch.setattr(owner, method, interrupted)


async def test_a_run_that_starts_again_is_not_deleted(api, endpoint, monkeypatch):
    paused = offline_spec(models=[endpoint.model()], budget={"calls": 1})
    changes = [
        ("retry", {}, await api.run(offline_spec())),
        ("rescore", RESCORE, await api.run(offline_spec())),
        ("resume", {"budget": {"calls": 9}}, await api.run(paused, "paused")),
    ]
    for action, body, run in changes:
        with monkeypatch.context() as patch:
            restart = partial(api.ok, "POST", f"runs/{run}/{action}", body)
            first_do(patch, Dependants, "refuse_if_used", restart)
            assert problem_of(await api.delete(f"runs/{run}"))[0] == 409, action
        await api.follow(await api.ok("GET", f"runs/{run}"))


async def test_a_deleted_run_does_not_start_again_or_keep_a_new_key(api, endpoint, monkeypatch):
    run = await api.run(offline_spec(models=[endpoint.model("m")]))
    first_do(monkeypatch, RunCommands, "_restart", partial(api.ok, "DELETE", f"runs/{run}"))

    keys = {"credentials": {"models": {"m": {"url": endpoint.url(), "api_key": "sk-new"}}}}
    assert problem_of(await api.post(f"runs/{run}/retry", json=keys))[0] == 404
    assert await api.platform.backends.documents.scan("credentials", Selection(), 1) == []


async def test_a_deletion_and_a_retry_at_once_are_never_both_acknowledged(api):
    for run in await asyncio.gather(*(api.run(offline_spec()) for _ in range(6))):
        path = f"runs/{run}"
        deleted, retried = await asyncio.gather(api.delete(path), api.post(f"{path}/retry"))
        left = await api.get(path)
        statuses = (deleted.status_code, retried.status_code, left.status_code)
        assert statuses in [(204, 404, 404), (409, 200, 200)]


async def test_a_rescore_or_a_resume_from_an_old_revision_is_refused(api):
    run = await api.run(offline_spec())
    seen = {"If-Match": (await api.ok("GET", f"runs/{run}"))["spec_revision"]}
    await api.follow(await api.ok("POST", f"runs/{run}/rescore", RESCORE, headers=seen))

    for action in ("rescore", "resume"):
        assert problem_of(await api.post(f"runs/{run}/{action}", headers=seen))[0] == 412

"""A save that names the revision which it saw never overwrites a newer one."""

import asyncio

from tests.support.api import PASSWORD, problem_of

TASK = {"name": "sums", "dataset": "sums", "metrics": ["accuracy"]}


async def seen(api, path):
    return {"If-Match": (await api.get(path)).headers["ETag"]}


async def test_every_kind_refuses_an_old_revision_and_takes_a_save_that_names_none(api, endpoint):
    await api.upload()
    described = {"description": "newer"}
    kinds = {
        "models": (endpoint.model("x"), described),
        "prompts": ({"user": "{{ input }}"}, described),
        "rubrics": ({"criteria": [{"name": "true"}]}, described),
        "adapters": ({"source": "def adapt_row(row):\n    return row"}, described),
        "datasets": ({}, described),
        "benchmarks": ({"tasks": [TASK]}, described),
        "webhooks": ({"url": endpoint.url() + "?key=1"}, described),
        "members": ({"role": "admin", "password": PASSWORD}, {"role": "viewer"}),
    }
    for kind, (spec, change) in kinds.items():
        path, spec = f"{kind}/x", spec | {"name": "x"}
        await api.ok("POST", kind, spec)
        first = await seen(api, path)
        newer = await api.ok("PUT", path, spec | change, headers=first)

        assert problem_of(await api.put(path, json=spec, headers=first))[0] == 412, kind
        assert await api.ok("GET", path) == newer
        assert await api.ok("PUT", path, spec) != newer


async def test_of_saves_at_once_one_wins_and_the_others_leave_its_key(api_on_both, endpoint):
    api = api_on_both
    await api.ok("POST", "models", endpoint.model("m", api_key="sk-first"))
    headers = await seen(api, "models/m")
    specs = [endpoint.model("m", description=str(n), api_key=f"sk-{n}") for n in range(6)]

    replies = await asyncio.gather(*(api.put("models/m", json=s, headers=headers) for s in specs))

    assert sorted(reply.status_code for reply in replies) == [200, *[412] * 5]
    await api.ok("POST", "models/m/test")
    winner = (await api.ok("GET", "models/m"))["description"]
    assert endpoint.calls[-1].headers["Authorization"] == f"Bearer sk-{winner}"


async def test_an_upload_is_no_conflict_and_a_changed_draft_is_not_published(api):
    await api.upload()
    dataset = await seen(api, "datasets/sums")
    await api.upload(file="more.jsonl")
    await api.ok("PUT", "datasets/sums", {"description": "Sums"}, headers=dataset)

    await api.ok("POST", "benchmarks", {"name": "b", "tasks": [TASK]})
    draft = await seen(api, "benchmarks/b")
    await api.ok("PUT", "benchmarks/b", {"tasks": [TASK | {"metrics": ["f1"]}]})

    assert problem_of(await api.post("benchmarks/b/publish", headers=draft))[0] == 412
    assert (await api.ok("GET", "benchmarks/b"))["status"] == "draft"

"""A blind reviewer is kept from whatever ties an answer to its model, whatever their role."""

import pytest

from tests.support.api import bearer, offline_spec, problem_of
from tests.support.fake_protocols import Fail

REVIEW = {"criteria": [{"name": "good"}], "reviewers": ["admin"]}


@pytest.fixture
async def blind_run(api):
    await api.upload()
    await api.upload("unrelated", [{"input": "9+9", "reference": "18", "old": "1", "new": "18"}])
    return await api.run(offline_spec({"review": REVIEW}), until="awaiting_review")


async def test_nothing_of_the_run_or_its_answers_can_be_fetched(api, blind_run):
    other_run = await api.run(offline_spec({"dataset": "unrelated"}, output="out"))
    parts = ("report", "report.html", "plots", "samples", "samples.csv", "samples/side-by-side")
    parts += (f"samples/image?task=sums&position=0&name={'0' * 32}",)
    paths = [
        *(f"runs/{blind_run}/{part}" for part in parts),
        f"runs/{blind_run}/compare/{other_run}",
        f"runs/{other_run}/compare/{blind_run}",
        "datasets/sums/rows",
        "datasets/sums/files/rows.jsonl",
        "output",
        "output/out/samples.jsonl",
    ]
    for path in paths:
        response = await api.get(path)
        assert problem_of(response)[0] == 403, path
        assert "blind review" in response.text
    await api.ok("GET", f"runs/{other_run}/samples")
    await api.ok("GET", "datasets/unrelated/rows")


async def test_nothing_new_can_be_built_on_them(api, blind_run):
    borrowing = {"name": "copy", "protocol": "offline", "field": "old"}
    await api.ok("POST", "models", borrowing | {"answers": {"dataset": "sums@1"}})
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": offline_spec()["tasks"]})
    specs = [
        offline_spec(),
        offline_spec({"dataset": "unrelated"}, models=["copy"]),
        offline_spec(tasks=[], benchmark="b"),
    ]
    attempts = [
        *((path, spec) for path in ("runs", "runs/dry-run") for spec in specs),
        ("prompts/preview", {"prompt": "{{ old }}", "dataset": "sums"}),
        ("rubrics/preview", {"rubric": "correctness", "dataset": "sums"}),
        (f"runs/{blind_run}/rescore", {}),
    ]
    for path, body in attempts:
        assert problem_of(await api.post(path, json=body))[0] == 403, (path, body)


async def test_it_holds_only_for_the_reviewers_and_while_the_review_is_pending(api, blind_run):
    bystander = bearer(await api.token("ann", "viewer"))
    await api.ok("GET", "datasets/sums/rows", headers=bystander)
    await api.ok("POST", f"runs/{blind_run}/cancel")
    await api.ok("DELETE", f"runs/{blind_run}")
    await api.ok("GET", "datasets/sums/rows")


async def test_a_stopped_run_shows_a_reviewer_neither_its_figures_nor_its_cause(api, endpoint):
    endpoint.script = lambda call: Fail(401, "telltale")
    await api.upload()
    spec = offline_spec({"review": REVIEW})
    spec["models"].append(endpoint.model())
    run = await api.run(spec, until="failed")
    bystander = bearer(await api.token("ann", "viewer"))

    async with api.stream("GET", "events?after=0") as response:
        event = await anext(line async for line in response.aiter_lines() if '"run.failed"' in line)
    for text in (event, (await api.get("runs")).text, (await api.get(f"runs/{run}")).text):
        assert "telltale" not in text and '"summary":null' in text
    assert "telltale" in (await api.get(f"runs/{run}", headers=bystander)).text


async def test_cancelling_does_not_show_the_partial_report(api, endpoint):
    await api.upload()
    spec = offline_spec({"review": REVIEW}, models=[endpoint.model()], budget={"calls": 1})
    run = await api.run(spec, until="paused")
    await api.ok("POST", f"runs/{run}/cancel")
    assert problem_of(await api.get(f"runs/{run}/samples"))[0] == 403

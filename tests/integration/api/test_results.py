"""Runs and their results, over HTTP."""

import json
from xml.etree import ElementTree

import pytest

from tests.support.api import offline_spec, problem_of


async def test_a_runs_results_come_in_every_form(api_on_both):
    api = api_on_both
    await api.upload()
    gates = [{"figure": "accuracy.accuracy", "min": 0.9}]
    run = f"runs/{await api.run(offline_spec(gates=gates))}"

    report = await api.ok("GET", f"{run}/report")
    values = [result["metrics"]["accuracy"]["accuracy"]["value"] for result in report["results"]]
    assert values == pytest.approx([1 / 3, 1])
    assert (await api.head(f"{run}/report.html")).status_code == 200
    page = await api.get(f"{run}/report.html")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert page.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    assert "| old" in (await api.get(f"{run}/report.md")).text
    junit = ElementTree.fromstring((await api.get(f"{run}/report.xml")).content)
    assert len(junit.findall(".//failure")) == 1
    assert (await api.ok("GET", f"{run}/plots"))["items"][0]["svg"].startswith("<svg")

    lines = await api.every_item(f"{run}/samples", limit=4)
    exported = (await api.get(f"{run}/samples.jsonl")).text.splitlines()
    assert len(lines) == 6
    assert [json.loads(line) for line in exported] == lines
    assert (await api.get(f"{run}/samples.xlsx")).content.startswith(b"PK")


async def test_samples_are_filtered_in_pages_and_in_exports(api):
    await api.upload()
    run = f"runs/{await api.run(offline_spec())}"

    wrong = await api.every_item(f"{run}/samples", only="wrong")
    assert [(line["model"], line["id"]) for line in wrong] == [("old", "2"), ("old", "3")]
    assert (await api.ok("GET", f"{run}/samples/side-by-side?only=disagreeing"))["total"] == 2
    assert len((await api.get(f"{run}/samples.csv?model=new")).text.splitlines()) == 4
    assert problem_of(await api.get(f"{run}/samples.csv?model=absent")) == (422, "model")
    assert problem_of(await api.get(f"{run}/samples.pdf")) == (422, "format")


async def test_runs_are_filtered_compared_and_deleted(api):
    await api.upload()
    first = await api.run(offline_spec(labels={"build": "1", "note": "a=b"}))
    second = await api.run(offline_spec(labels={"build": "2", "note": "a=b"}))

    async def listed(**params):
        return [run["id"] for run in await api.every_item("runs", **params)]

    assert await listed(label="note=a=b", status="completed", limit=1) == [second, first]
    assert await listed(label=["note=a=b", "build=1"]) == [first]
    compared = await api.ok("GET", f"runs/{first}/compare/{second}?model=new&other_model=old")
    assert compared["comparisons"][0]["difference"] == pytest.approx(2 / 3)
    await api.ok("DELETE", f"runs/{first}")
    assert await listed() == [second]
    assert problem_of(await api.get(f"runs/{first}/report"))[0] == 404


async def test_a_run_is_invisible_from_another_workspace(api):
    await api.upload()
    run = await api.run(offline_spec(output="nightly"))
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "other"})
    other = api.root("/v1/workspaces/other")
    for path in ("", "/report", "/samples", "/samples.jsonl", "/log"):
        assert problem_of(await api.get(f"{other}/runs/{run}{path}"))[0] == 404
    assert await api.every_item(f"{other}/output") == []
    upwards = "..%2F..%2Fdefault%2Foutput%2Fnightly%2Freport.json"
    assert problem_of(await api.get(f"{other}/output/{upwards}")) == (422, "path")


async def test_the_files_under_output_are_listed_and_downloaded(api_on_both):
    api = api_on_both
    await api.upload()
    run = await api.run(offline_spec(output="nightly/支持/"))

    files = await api.every_item("output", prefix="nightly/", limit=2)
    names = {file["path"].removeprefix(f"nightly/支持/{run}/") for file in files}
    assert names >= {"report.json", "report.html", "samples.jsonl"}
    assert (await api.ok("GET", f"output/nightly/支持/{run}/report.json"))["id"] == run
    assert await api.every_item("output", prefix="night") == []
    assert problem_of(await api.get("output/nightly"))[0] == 404


async def test_a_dry_run_estimates_and_leaves_no_run(api, endpoint):
    await api.upload()
    spec = offline_spec(models=[endpoint.model()])
    estimate = await api.ok("POST", "runs/dry-run", spec)
    assert estimate["total"]["calls"] == 3
    assert await api.every_item("runs") == []
    assert endpoint.calls == []


@pytest.mark.parametrize("setting_overrides", [{"max_unfinished_runs": 1}])
async def test_a_run_past_the_workspaces_limit_gets_429(api):
    await api.upload()
    review = {"criteria": [{"name": "good"}], "reviewers": ["admin"], "blind": False}
    await api.run(offline_spec({"review": review}), until="awaiting_review")
    assert problem_of(await api.post("runs", json=offline_spec()))[0] == 429


async def test_what_is_built_in_is_listed(api):
    async def names(path):
        return {item["name"] for item in await api.every_item(api.root(path))}

    assert {"accuracy", "rouge"} <= await names("/v1/metrics")
    assert {"gsm8k", "bbh"} <= await names("/v1/presets")
    assert {"correctness", "safety"} <= await names("/v1/rubric-presets")


async def test_a_leaderboard_is_paged_and_keeps_its_ranks(api):
    await api.upload()
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": offline_spec()["tasks"]})
    await api.ok("POST", "benchmarks/b/publish")
    await api.run(offline_spec(tasks=[], benchmark="b"))

    whole = await api.ok("GET", "benchmarks/b/leaderboard")
    first = await api.ok("GET", "benchmarks/b/leaderboard?limit=1")
    assert [row["model"] for row in first["items"]] == ["new"]
    assert await api.every_item("benchmarks/b/leaderboard", limit=1) == whole["items"]

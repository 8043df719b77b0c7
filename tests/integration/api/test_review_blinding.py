"""A blind reviewer is kept from whatever ties an answer to its model, whatever their role."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import product

import pytest

from evalbus.launcher import launched
from evalbus_gateway.table import ROUTES
from evalbus_registry.migrations.runs import index_runs
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.platform.ports.connect import connected
from tests.support.api import ROWS, Api, bearer, offline_spec, problem_of
from tests.support.console import Visitor
from tests.support.fake_protocols import Fail
from tests.support.reviewing import Reviewer, revised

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


async def test_no_route_or_page_shows_a_reviewer_an_explanation_or_a_cause(api, endpoint):
    endpoint.script = lambda call: "telltale words [[1]]"
    await api.upload()
    judge = {"judge": {"model": endpoint.model()}}
    gates = [{"figure": "judge.score", "not_worse_than": "new"}]
    earlier = await api.run(offline_spec(judge, output="out", gates=gates))
    blind = await api.run(offline_spec(judge | {"review": REVIEW}, gates=gates), "awaiting_review")
    [case, *_] = (await api.ok("GET", f"runs/{blind}/review/cases"))["items"]
    values = {"workspace": "default", "name": "sums", "case": case["id"], "other": earlier}
    values = defaultdict(lambda: "none", values, path="out/samples.jsonl")
    paths = {
        route.path.format_map(values | {"id": run, "format": format})
        for route in ROUTES
        for run, format in product((earlier, blind), ("html", "md", "xml", "jsonl", "csv"))
        if route.method == "GET" and not route.path.endswith("/events")
    }
    telling = re.compile(r'telltale|"(explanations|causes)": ?\{"')

    async def paths_that_tell(token):
        replies = [await api.get(api.platform.url + p, headers=bearer(token)) for p in paths]
        async with Visitor(api.platform) as visitor:
            await visitor.sign_in(token)
            replies += (await visitor.crawl()).values()
        return {reply.url.path for reply in replies if telling.search(reply.text)}

    assert await paths_that_tell(api.platform.admin_token) == set()
    seen_by_others = await paths_that_tell(await api.token("ann", "viewer"))
    for part in ("report", "report.html", "samples", "samples.jsonl", "samples/side-by-side"):
        assert f"/v1/workspaces/default/runs/{earlier}/{part}" in seen_by_others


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


async def is_hidden(api, path):
    status = (await api.get(path)).status_code
    assert status in (200, 403), path
    return status == 403


async def test_runs_are_hidden_by_their_rows_whatever_file_has_them(api, endpoint):
    system = {"role": "system", "content": "You are a patient teacher of arithmetic"}
    extra = {"id": "4", "input": "4+4", "reference": "8"}
    sharing = {
        "one-less": ROWS,
        "renamed": [{"id": 9, "question": " 2+2", "target": 4, "level": "easy"}],
        "chat": [{"messages": [system, {"role": "user", "content": "3+3"}], "reference": "6"}],
    }
    # It has the same ids, references and answers, to other questions.
    unrelated = [row | {"input": f"{row['reference']}+0"} for row in ROWS]
    for name, rows in {**sharing, "unrelated": unrelated, "sums": [*ROWS, extra]}.items():
        await api.upload(name, rows)
    await api.ok("PUT", "datasets/sheet/files/rows.csv", content=b"input,reference\n1+1,2\n")
    live = {"models": [endpoint.model("one"), endpoint.model("two")]}
    names = [*sharing, "sheet", "unrelated"]
    runs = {name: await api.run(offline_spec({"dataset": name}, **live)) for name in names}

    await api.run(offline_spec({"review": REVIEW}, **live), "awaiting_review")
    await api.upload("later", [extra])
    runs["later"] = await api.run(offline_spec({"dataset": "later"}, **live))

    shown = [name for name, run in runs.items() if not await is_hidden(api, f"runs/{run}/samples")]
    assert shown == ["unrelated"]


async def test_rows_without_an_input_are_known_by_what_the_prompt_uses(api, endpoint):
    rows = [{"word": word, "reference": "the same for every row"} for word in ("cat", "dog", "eel")]
    for name, some in {"earlier": rows[:1], "sums": rows[:2], "unrelated": rows[2:]}.items():
        await api.upload(name, some)

    def spec(**task):
        return offline_spec({"prompt": "Spell {{ word }}", **task}, models=[endpoint.model()])

    runs = [await api.run(spec(dataset=name)) for name in ("earlier", "unrelated")]
    await api.run(spec(review=REVIEW), "awaiting_review")

    assert [await is_hidden(api, f"runs/{run}/samples") for run in runs] == [True, False]


@pytest.mark.parametrize("source", ["rows", "file", "run"])
async def test_datasets_are_hidden_by_the_answers_that_they_hold(api, source):
    questions = [{key: row[key] for key in ("id", "input", "reference")} for row in ROWS]
    answers = [{"id": row["id"], "new": row["new"]} for row in ROWS]
    datasets = {"sums": ROWS, "sums-before": ROWS[:2], "questions": questions}
    datasets |= {"answers": answers, "answers-before": answers[1:]}
    datasets["unrelated"] = [{"id": "1", "input": "2+0", "reference": "2", "new": "2"}]
    for name, rows in datasets.items():
        await api.upload(name, rows)
    model = {"name": "new", "protocol": "offline", "field": "new"}
    if source != "rows":
        model["answers"] = {"dataset": "answers"}
    task = {"dataset": "sums" if source == "rows" else "questions"}
    if source == "run":
        earlier = await api.run(offline_spec(task, models=[model]))
        model = {"name": "new", "protocol": "offline", "answers": {"run": earlier, "model": "new"}}

    await api.run(offline_spec(task | {"review": REVIEW}, models=[model]), "awaiting_review")

    shown = {name for name in datasets if not await is_hidden(api, f"datasets/{name}/rows")}
    if source == "rows":
        assert shown.isdisjoint({"sums", "sums-before"}) and "unrelated" in shown
    else:
        assert shown == {"questions", "unrelated"}


async def test_a_file_that_cannot_be_compared_counts_as_having_the_rows(api, monkeypatch):
    await api.upload()
    await api.upload("unrelated", [{"input": "9+9", "reference": "18", "old": "1", "new": "18"}])
    await api.run(offline_spec({"review": REVIEW}), "awaiting_review")
    await api.upload("unread", [{"input": "8+8"}])
    blobs = api.platform.backends.blobs

    async def away(key, get=blobs.get):
        if "/rows/" in key:
            raise UnavailableError("the store is away")
        return await get(key)

    with monkeypatch.context() as patch:
        patch.setattr(blobs, "get", away)
        assert await is_hidden(api, "datasets/unread/rows")
    assert not await is_hidden(api, "datasets/unread/rows")


async def test_a_cancelled_run_stays_hidden_until_its_review_is_over(api, blind_run):
    paths = [f"runs/{blind_run}/answers", "datasets/sums/rows"]
    await api.ok("POST", f"runs/{blind_run}/cancel")
    assert [await is_hidden(api, path) for path in paths] == [True, True]
    assert f"review of {blind_run} is" in (await api.get("datasets/sums/rows")).text

    await api.follow(await api.ok("POST", f"runs/{blind_run}/resume"), "awaiting_review")
    await Reviewer(api, blind_run, api.platform.admin_token).finish(lambda *_: {"good": 3})
    await revised(api, blind_run, 1)
    assert [await is_hidden(api, path) for path in paths] == [False, False]


async def test_so_does_one_that_was_stored_without_its_reviewers_tags(backend_settings):
    async with launched(backend_settings) as platform, Api(platform) as api:
        await api.upload()
        run = await api.run(offline_spec({"review": REVIEW}), "awaiting_review")
        await api.ok("POST", f"runs/{run}/cancel")
    async with connected(backend_settings) as backends:
        [stored] = await backends.documents.get("runs", [f"default/{run}"])
        tags = tuple(tag for tag in stored.tags if not tag.startswith("blind:"))
        untagged = replace(stored, tags=tags, revision=stored.revision + 1)
        assert await backends.documents.replace("runs", untagged)
        await index_runs(backends)

    async with launched(backend_settings) as platform, Api(platform) as api:
        assert await is_hidden(api, f"runs/{run}/answers")


async def test_a_run_whose_input_was_refused_hides_nothing(api):
    await api.upload()
    await api.run(offline_spec({"review": REVIEW, "fields": {"category": "absent"}}), "failed")
    assert not await is_hidden(api, "datasets/sums/rows")

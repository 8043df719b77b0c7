"""Starting, following and reading runs in the console. Chromium is used where a script acts."""

import asyncio
import json
import re
from html import unescape

import pytest
from playwright.async_api import expect

from tests.integration.reports.specs import shown_to_judge
from tests.support.api import ROWS, offline_spec
from tests.support.console import HOME, Visitor, control, fill, follow, opened_chromium, press
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Fail

TEMPLATE = "<answer-x>\n{{ answer }}\n</answer-x>"
MANY = [{"id": str(n), "input": f"q{n}", "reference": "yes"} for n in range(200)]


@pytest.fixture
def setting_overrides():
    return {"lease_seconds": 2}


@pytest.fixture
async def visitor(embedded_platform):
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        yield visitor


async def words_on(visitor, path):
    page = await visitor.get(path)
    assert page.status_code == 200, page.text
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", page.text)).split())


def scoring(call):
    score = 5 if shown_to_judge(call)[0].endswith("!") else 1
    return json.dumps({"reasons": "so it is", "scores": {"good": score}})


async def test_a_first_run_in_chinese_is_put_right_in_the_form_and_run_again(
    embedded_platform, api
):
    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(embedded_platform)
        await expect(page.locator(".steps > li")).to_have_count(3)
        await api.upload()
        await page.reload()
        await expect(page.locator(".steps > li").filter(has_text="Done")).to_contain_text("Upload")
        await follow(page, "Start a run")
        await fill(page, {"Name": "first", "Name in the report": "bot", "Task name": "sums"})
        await press(page, "+ Add a metric")
        await expect(control(page, "Metric")).to_have_value("accuracy")
        await press(page, "中文")
        await press(page, "开始评测")

        column = control(page, "回答列")
        await expect(column).to_be_focused()
        await expect(column).to_have_accessible_description(re.compile("bot.*回答列"))
        await expect(control(page, "任务名称")).to_have_value("sums")
        assert "`" not in await page.locator("main").inner_text()
        assert await api.every_item("runs") == []
        await column.select_option(label="new · 2")
        async with page.expect_navigation():
            await press(page, "开始评测")
        await expect(page.get_by_role("row").filter(has_text="准确率")).to_contain_text("100.0%")

        await follow(page, "再次运行")
        await expect(control(page, "回答列")).to_have_value("new")
        await control(page, "回答列").select_option("$")
        await fill(page, {"列名或 JSONPath": "$.old"})
        async with page.expect_navigation():
            await press(page, "开始评测")
        await expect(page.get_by_role("row").filter(has_text="准确率")).to_contain_text("33.3%")

        await follow(page, "报告")
        await page.get_by_text("导出").click()
        async with page.expect_download() as started:
            await page.get_by_role("link", name="HTML").click()
        download = await started.value
    [latest, _] = await api.every_item("runs")
    assert download.suggested_filename == f"first {latest['created_at'][:10]}.html"
    translated = await api.get(download.url)
    assert '<html lang="zh-Hans">' in translated.text and "2+2" in translated.text
    assert '<html lang="en">' in (await api.get(f"runs/{latest['id']}/report.html")).text


async def test_all_of_a_files_run_survives_the_form_and_a_rescore_starts_from_it(
    embedded_platform, api, endpoint
):
    client = sdk(embedded_platform)
    endpoint.script = lambda call: scoring(call) if call.model == "judge" else "2"
    await api.upload()
    await client.models.create(endpoint.model("judge", price={"input": 1000}))
    rubric = {"name": "own", "criteria": [{"name": "good"}]}
    judges = [
        {"label": "strict", "model": "judge", "template": TEMPLATE, "choices": {"so": 1, "not": 0}}
    ]
    vary = {"params.seed": [1, "1"], "prompt": ["{{ input }}", "Sum:\n{{ input }}"]}
    spec = offline_spec({"judge": {"model": "judge", "rubric": rubric}}, labels={"branch": "main"})
    spec["models"] = [endpoint.model("inline", api_key="sk-1", vary=vary, limits={"retries": 1})]
    spec["tasks"].append({"name": "other", "dataset": "sums", "metrics": ["f1"], "judges": judges})
    spec["gates"] = [
        {"figure": "f1.f1", "not_worse_than": {"labels": {"branch": "main"}}, "margin": 0.5}
    ]
    first = await api.run(spec)

    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(embedded_platform)
        await page.goto(f"{HOME}/runs/{first}")
        await follow(page, "Run again")
        async with page.expect_navigation():
            await press(page, "Start the run")
        second = (await finish_eval(embedded_platform, page.url.rpartition("/")[2])).run.id
        assert await client.runs.spec(second) == await client.runs.spec(first) | {
            "keys_from": second
        }
        assert {c.headers["Authorization"] for c in endpoint.calls if c.model == "inline"} == {
            "Bearer sk-1"
        }

        await page.reload()
        await follow(page, "Rescore")
        task, calls = page.locator(".row").first, len(endpoint.calls)
        await expect(control(task, "Metric")).to_have_value("accuracy")
        await press(task, "+ Add a metric")
        await control(page.locator(".added"), "Metric").select_option("f1")
        async with page.expect_navigation():
            await press(page, "Score again")
        report = (await finish_eval(embedded_platform, second)).report
        assert {"accuracy", "f1", "judge"} == set(report.results[0].metrics)
        assert len(endpoint.calls) == calls

        await page.reload()
        await follow(page, "Rescore")
        await control(page, "Rubric").first.select_option(label="correctness")
        await press(page, "Score again")
        await expect(page.get_by_role("alert")).to_contain_text(
            "12 calls to judges, and costs about 0.12"
        )


async def test_failing_calls_a_silent_endpoint_and_a_lost_server_all_show(
    embedded_platform, api, endpoint
):
    await api.upload()
    endpoint.script = lambda call: Fail(503)
    failing = offline_spec() | {"models": [endpoint.model(limits={"retries": 100})]}
    run = await api.ok("POST", "runs", failing)

    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(embedded_platform)
        await follow(page, "eval")
        await expect(page.get_by_role("alert")).to_contain_text("Calls are failing: HTTP 503")
        await api.ok("POST", f"runs/{run['id']}/cancel")
        endpoint.script, endpoint.delay = lambda call: "late", 100
        await api.ok("POST", f"runs/{run['id']}/resume")
        await page.reload()
        await expect(page.get_by_role("alert")).to_contain_text("No reply has come for over 2 s")
        await page.context.set_offline(True)
        await expect(page.get_by_text("may be out of date")).to_be_visible()
        await page.context.set_offline(False)
        await expect(page.get_by_text("may be out of date")).to_be_hidden()
    await api.ok("POST", f"runs/{run['id']}/cancel")


async def test_a_cancelled_run_shows_what_it_kept_and_spent(api, visitor, endpoint):
    async def script(call):
        await asyncio.sleep(100 * (int(call.prompt[1:]) >= 48))
        return f"reply to {call.prompt}"

    endpoint.script = script
    await api.upload(rows=MANY)
    model = endpoint.model(price={"input": 1000, "output": 1000}, limits={"concurrency": 8})
    run = (await api.ok("POST", "runs", offline_spec() | {"models": [model]}))["id"]
    while len(await api.every_item(f"runs/{run}/answers")) < 48:
        await asyncio.sleep(0.05)
    await api.ok("POST", f"runs/{run}/cancel")
    spent = {}
    while spent.get("tokens", 0) < 48 * 15 or not spent["cost_bounds"]:  # Some calls were cut off.
        await asyncio.sleep(0.05)
        spent = await api.ok("GET", f"runs/{run}/spending")

    overview = await words_on(visitor, f"runs/{run}")
    kept = await api.every_item(f"runs/{run}/answers", limit=7)

    assert "Tokens 720 Cost at least 0.7200" in overview and "Rescore" not in overview
    assert [(each["id"], each["answer"]) for each in kept] == [
        (str(n), f"reply to q{n}") for n in range(48)
    ]
    assert "q47 reply to q47" in await words_on(visitor, f"runs/{run}/answers")


async def test_a_cap_below_the_estimate_is_told_before_and_after_the_pause(api, visitor, endpoint):
    await api.upload(rows=MANY)
    await api.ok("POST", "models", endpoint.model())
    form = {"models[0].registered": "fake", "tasks[0].name": "t", "tasks[0].dataset": "sums"}
    form |= {"tasks[0].metrics[0].name": "accuracy", "repeats": "2", "budget.calls": "150"}

    estimate = await visitor.send_form("new/runs", form | {"_intent": "estimate"})
    started = await visitor.send_form("new/runs", form)
    run = await api.follow(
        {"id": started.url.path.rpartition("/")[2], "status": "queued"}, "paused"
    )

    assert "needs about 400 calls, and its budget allows 150, so it will pause" in estimate.text
    resume = await words_on(visitor, f"runs/{run}/resume")
    assert "Spent so far 150 2,250 – The whole run needs about 400 6,000 –" in resume


async def test_results_name_their_figures_tasks_errors_and_models(api, visitor, endpoint):
    rows = [row | {"old": row["reference"], "new": f"{row['reference']}!"} for row in ROWS]
    await api.upload(rows=[*rows, {"id": "4", "input": "4+4", "reference": "8", "old": "8"}])
    verdict = '{"reasons": "Answer A is shorter", "winner": "A"}'
    endpoint.script = lambda call: verdict if len(shown_to_judge(call)) == 2 else scoring(call)
    judge = {"model": endpoint.model("judge"), "rubric": {"criteria": [{"name": "good"}]}}
    spec = offline_spec({"judge": judge, "metrics": [{"name": "accuracy", "extract": "[0-9]"}]})
    spec["tasks"].append({"name": "pairs", "dataset": "sums", "judge": judge | {"mode": "compare"}})
    run = await api.run(spec | {"gates": [{"figure": "accuracy.accuracy", "min": 0.9}]})
    await api.ok("POST", "benchmarks", {"name": "frozen", "tasks": offline_spec()["tasks"]})
    await api.ok("POST", "benchmarks/frozen/publish")
    published = await api.run({"models": spec["models"], "benchmark": "frozen"})

    listed = await words_on(visitor, "runs")
    report = await words_on(visitor, f"runs/{run}/report")
    agreeing = await words_on(visitor, f"runs/{run}/samples?only=disagreeing&task=sums")
    address = f"runs/{run}/samples?only=disagreeing&figure=judge.score&open=1-sums"
    by_judge = await words_on(visitor, address)

    assert "new 100.0% accuracy · sums 1 failed" in listed and "win rate · pairs" in listed
    assert "accuracy.accuracy" not in report and "accuracy at least 90.0% 75.0%" in report
    assert (
        "It goes by accuracy" in agreeing and "judge's score" in agreeing.partition("It goes by")[2]
    )
    assert "3 samples" in by_judge and by_judge.count("Wrong by judge's score") == 1
    in_pairs = await words_on(visitor, f"runs/{run}/samples?task=pairs&open=0-pairs")
    assert "Answer A is old, and answer B is new" in in_pairs
    assert "Answer A is new, and answer B is old" in in_pairs
    assert "Rescore" in await words_on(visitor, f"runs/{run}")
    assert not re.search("Rescore|Delete", await words_on(visitor, f"runs/{published}"))
    assert "write KEY=VALUE" in await words_on(visitor, "runs?label=nightly")

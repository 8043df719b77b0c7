"""The forms for a run and a rescore: what they start from, what they keep, and what they say."""

import asyncio
import json
import re

from playwright.async_api import expect

from evalbus_shared.domain.specs.datasets import FileSpec
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.functions import FunctionSpec
from evalbus_shared.domain.specs.judging import RubricSpec
from evalbus_shared.domain.specs.models import Limits, ModelSpec
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.specs.tasks import HubSpec, PresetSpec
from tests.support.api import ROWS, offline_spec
from tests.support.command import evalbus
from tests.support.console import HOME, control, fill, follow, press
from tests.support.conversations import with_environment
from tests.support.evals import client_for, finish_eval
from tests.support.every_key import eval_files, keys_of, keys_used_in

# Registered things have forms of their own, and a run keeps public data as a dataset.
OTHER_SHAPES = (ModelSpec, Limits, RubricSpec, PromptSpec, AdapterSpec, FunctionSpec, FileSpec)
PUBLIC_DATA = {("TaskSpec", "preset"), ("TaskSpec", "hub"), ("_Contents", "benchmark")}
UNSHOWN = """inputs => inputs.map(input => input.name)
  .filter(name => name.endsWith(":json") && !name.startsWith("models["))"""


async def start(page, button="Start the run"):
    async with page.expect_navigation():
        await press(page, button)
    return page.url.rpartition("/")[2]


async def as_a_file(page, path):
    await press(page, "As an eval file")
    await expect(page.locator(".result, .problem").first).to_contain_text("As an eval file")
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Download").click()
    await (await started.value).save_as(path)
    return path


async def spec_of(api, run):
    return await api.ok("GET", f"runs/{run}/spec") | {"keys_from": None}


async def test_every_key_has_a_control_and_outlives_run_again_and_the_eval_file(
    api, page, endpoint, tool_server, tmp_path
):
    used = set()
    for written in await eval_files(api, endpoint, tool_server):
        first = (await api.ok("POST", "runs", written))["id"]
        await api.post(f"runs/{first}/cancel")
        used |= keys_used_in(EvalSpec(**await api.ok("GET", f"runs/{first}/spec")))

        await page.goto(f"{HOME}/new/runs?again={first}")
        unshown = await page.locator("main [type=hidden]").evaluate_all(UNSHOWN)
        assert set(unshown) <= {"keys_from:json"}
        await expect(page.get_by_label("as in an eval file").filter(visible=True)).to_have_count(0)
        file = await as_a_file(page, tmp_path / "eval.yaml")
        assert "include_reference" not in file.read_text()  # A preset rubric goes by its name.
        assert "sk-" not in file.read_text() + await page.content()
        by_file = await asyncio.to_thread(client_for(api.platform).runs.create_from_file, file)
        for again in (by_file.id, await start(page)):
            await api.post(f"runs/{again}/cancel")
            assert await spec_of(api, again) == await spec_of(api, first)

    assert keys_of(EvalSpec, (*OTHER_SHAPES, HubSpec, PresetSpec)) - used == PUBLIC_DATA


async def test_another_goal_asks_before_it_empties_the_form(page):
    await page.goto(f"{HOME}/new/runs?goal=compare")
    await fill(page, {"Description": "typed"})
    other = page.get_by_role("link", name="Test an agent")

    # The fixture accepts every real dialog.
    await page.evaluate("() => { window.confirm = text => { window.asked = text; return false } }")
    await other.click()
    assert "will be lost" in await page.evaluate("window.asked")
    await expect(control(page, "Description")).to_have_value("typed")

    await page.evaluate("() => { window.confirm = () => true }")
    await other.click()
    await expect(other).to_have_attribute("aria-current", "true")
    await expect(control(page, "Description")).to_have_value("")


async def test_each_goal_leads_to_its_run_with_little_typing(
    api, page, endpoint, tool_server, tmp_path
):
    await api.upload(rows=[row | {"human": "PASS"} for row in ROWS])
    for name in ("a", "b"):
        await api.ok("POST", "models", endpoint.model(name))
    endpoint.script = lambda call: "PASS" if "PASS or FAIL" in call.prompt else "2"

    async def choose(goal):
        await page.goto(f"{HOME}/new/runs")
        async with page.expect_navigation():
            await page.get_by_role("link", name=goal).click()

    async def outcome():
        return await finish_eval(api.platform, await start(page))

    await choose("Compare models")
    await press(page, "+ Add a judge")
    await control(page, "The judge goes by").select_option(label="Compare in pairs")
    text = (await as_a_file(page, tmp_path / "pairs.yaml")).read_text()
    assert "    judge:\n      model: a\n      mode: compare\n" in text
    await page.locator(".scorers [data-remove-row]").last.click()
    await expect(page.locator(".result")).to_have_count(0)
    assert (await outcome()).run.models == ["a", "b"]

    await choose("Score saved answers")
    await control(page, "Answer column").select_option("new")
    assert (await outcome()).figure("accuracy.accuracy", task="sums").value == 1

    await choose("Score saved answers")
    await control(page, "Answer column").select_option("new")
    await control(page, "Model").select_option(label="Another endpoint…")
    await fill(page, {"URL": endpoint.url(), "API key": "sk-typed"})
    await page.get_by_text("Parameters, batches").click()
    await page.get_by_label("Send the calls in batches").check()
    text = (await as_a_file(page, tmp_path / "batched.yaml")).read_text()
    assert "api_key: ${EVAL_SAVED_KEY}\n    batch: true\n" in text
    await control(page, "Model").select_option(label="A function of yours…")
    await fill(page, {"Function": "app"})
    text = (await as_a_file(page, tmp_path / "own.yaml")).read_text()
    assert "function: app" in text and not re.search("field|url|batch|api_key", text)

    await choose("Check a judge")
    await control(page, "Answer column").select_option("new")
    await fill(page, {"Column of labels": "human"})
    assert (await outcome()).figure("verdict.agrees").value == 1

    await choose("Test an agent")
    mcp = with_environment(tool_server, "look")["mcp"]
    await press(page, "+ Add a header")
    await expect(control(page, "Header")).to_be_focused()
    await fill(page, {"MCP server's URL": mcp, "Verifying tool": "grade"})
    await fill(page, {"Header": "X-Key", "Value": "sk-typed"})
    file = await as_a_file(page, tmp_path / "agent.yaml")
    assert "sk-typed" not in file.read_text()
    await expect(page.locator(".result")).to_contain_text("export EVAL_X_KEY=")
    await expect(page.locator(".result")).to_contain_text(f"EVALBUS_URL={api.platform.url} ")
    by_form = await outcome()
    where = {"cwd": tmp_path, "server": api.platform, "environment": {"EVAL_X_KEY": "sk-typed"}}
    by_file = json.loads((await asyncio.to_thread(evalbus, "run", file, "--json", **where)).stdout)
    assert by_form.figure("environment.reward").value == 1
    assert await spec_of(api, by_file["id"]) == await spec_of(api, by_form.run.id)


async def test_run_again_shows_what_is_folded_away_and_a_lost_reply_starts_one_run(
    api, page, endpoint
):
    await api.upload()
    await api.ok("POST", "models", endpoint.model("m"))
    endpoint.script = lambda call: "2"
    gates = [{"figure": "accuracy.accuracy", "min": 0.25}]
    first = await api.run(offline_spec(models=["m"], reuse=True, budget={"calls": 77}, gates=gates))

    await page.goto(f"{HOME}/runs/{first}")
    await follow(page, "Run again")
    held = page.locator("summary .held").filter(visible=True)
    await expect(held).to_contain_text(["Calls 77", "At least 0.25", "Reuse the answers"])
    await page.get_by_text("Budget: pause").click()
    await fill(page, {"Calls": "88"})
    await page.get_by_text("Budget: pause").click()
    await expect(held).to_contain_text(["Calls 88"])

    async def lose_the_reply(route):
        await route.fetch(max_redirects=0)
        await route.abort()

    await page.route(re.compile("/new/runs"), lose_the_reply, times=1)
    await press(page, "Start the run")
    await expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    second = await start(page)

    assert [run["id"] for run in await api.every_item("runs")] == [second, first]
    verdict = (await finish_eval(api.platform, second)).report.verdict
    assert "reused" in verdict and len(endpoint.calls) == 3
    assert "reused" not in (await finish_eval(api.platform, first)).report.verdict


async def test_a_rescore_shows_what_was_edited_and_applies_it_only_if_asked(api, page, endpoint):
    await api.upload()
    rubric = {"name": "tone", "criteria": [{"name": "good", "guide": "Is it kind?"}]}
    await api.ok("POST", "rubrics", rubric)
    for name in ("big", "small"):
        await api.ok("POST", "models", endpoint.model(name, api_key="sk-1", headers={"X-A": "b"}))
    endpoint.script = lambda call: json.dumps({"reasons": "so", "scores": {"good": 5}})
    judges = [{"label": "kind", "model": "big", "rubric": "tone"}]
    run = await api.run(offline_spec({"judges": judges}))
    edits = page.locator("form .banner.warn:not(.problem)")

    async def rescore():
        """Gives the calls that it made."""
        before = len(endpoint.calls)
        await press(page, "Score again")
        await start(page, "Go on anyway")
        await finish_eval(api.platform, run)
        await page.goto(f"{HOME}/runs/{run}/rescore")
        return endpoint.calls[before:]

    await page.goto(f"{HOME}/runs/{run}/rescore")
    await expect(control(page, "Rubric")).to_have_value('"tone"')
    await expect(edits).to_have_count(0)
    await api.ok("PUT", "rubrics/tone", {"criteria": [{"name": "good", "guide": "Is it warm?"}]})
    await api.ok(
        "PUT", "models/big", await api.ok("GET", "models/big") | {"params": {"temperature": 1}}
    )
    await page.reload()
    await expect(edits.locator("tbody tr")).to_have_text(
        [re.compile(r"guide\s*Is it kind\?\s*Is it warm\?"), re.compile(r"temperature\s*–\s*1")]
    )

    await press(page, "+ Add a judge")
    added = page.locator(".added")
    await control(added, "Judge model").select_option(label="small")
    await control(added, "Rubric").select_option(label="tone")
    await fill(added, {"Name in the report": "second"})
    assert [call.model for call in await rescore()] == ["small"] * 6

    await control(page, "Rubric").first.select_option(label="tone")
    calls = await rescore()
    assert [call.model for call in calls] == ["big"] * 6
    assert all("Is it warm?" in str(c.body) and c.body.get("temperature") != 1 for c in calls)
    await expect(edits).to_contain_text(["The model big was edited"])

    await control(page, "Judge model").first.select_option(label="big")
    assert [call.body["temperature"] for call in await rescore()] == [1] * 6
    await expect(edits).to_have_count(0)


async def test_no_character_of_a_number_is_dropped_and_each_mistake_is_at_its_field(
    api, page, endpoint
):
    saved = {"out": {"is_right": True, "solution": "2"}, "human": "so-so"}
    await api.upload(rows=[row | saved for row in ROWS])
    await api.ok("POST", "models", endpoint.model("a") | {"price": {"input": 1, "output": 1}})

    async def unfold():
        await page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")

    async def refused(box, words):
        await press(page, "Estimate")
        await expect(page.locator(".banner.problem")).to_contain_text(words)
        await expect(box).to_have_attribute("aria-invalid", "true")
        await unfold()

    await page.goto(f"{HOME}/new/runs?goal=judge")
    await unfold()
    cost, column = control(page, "Cost"), control(page, "A column or a JSONPath")
    await cost.press_sequentially("0,5")
    await refused(cost, "give a number")
    await cost.fill("０")
    keyboard = await page.context.new_cdp_session(page)
    composed = {"text": "。", "selectionStart": 1, "selectionEnd": 1}
    await keyboard.send("Input.imeSetComposition", composed)
    await keyboard.send("Input.insertText", {"text": "。"})
    await page.keyboard.type("5")
    await expect(cost).to_have_value("0.5")

    prompt, labels = control(page, "The judge's prompt"), control(page, "Column of labels")
    await control(page, "Answer column").select_option("$")
    await column.fill("out.solution")
    await prompt.fill("｛｛ input ｝｝ {{ answer }}")
    await refused(prompt, "a variable is written {{ input }}")
    await prompt.fill("{{ input }} {{ answer }}")
    await refused(control(page, "Answer column"), "did you mean '$.out.solution'?")
    await control(page, "Answer column").select_option("new")
    await labels.fill("human")
    await refused(labels, "'so-so' is not on the scorer's scale")

    await labels.fill("")
    await press(page, "+ Row filter")
    await fill(page, {"A column or a JSONPath": "id", "Has one of these values": "9"})
    await refused(column, "no row of")

    await press(page, "+ Add a metric")
    await control(page, "Metric").select_option("number")
    await press(page, "+ Add a gate")
    await fill(page, {"Figure": "number", "At least": "0.5"})
    await refused(control(page, "Figure"), "did you mean 'number.accuracy'?")

    await page.goto(f"{HOME}/new/runs?goal=saved")
    await control(page, "Answer column").select_option("out")
    await refused(control(page, "Answer column"), "$.out.solution")

    shown = await page.request.get(f"{HOME}/datasets/sums/versions/diff?before=1k")
    assert re.search('name="before" aria-invalid="true"[^>]* value="1k"', await shown.text())

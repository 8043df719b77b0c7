"""In Chromium: agents, images, RAG and sweeps are set up in the form and read on the pages."""

import re

from playwright.async_api import expect

from evalbus_shared.domain.messages import worded
from evalbus_shared.domain.scores import cause_text
from tests.integration.judges.specs import check_claims
from tests.support.api import offline_spec, problem_of
from tests.support.chats import data_url
from tests.support.console import HOME, control, fill, follow, press
from tests.support.conversations import calling, replies_so_far, with_environment
from tests.support.evals import finish_eval
from tests.support.images import png


async def test_an_agent_that_is_shown_images_from_the_form_to_its_samples(
    api, page, endpoint, tool_server
):
    picture = {"type": "image_url", "image_url": {"url": data_url(png(3), "image/png")}}
    asking = [{"role": "user", "content": [picture, {"type": "text", "text": "Is it in?"}]}]
    photos = [data_url(png(7), "image/png"), f"{endpoint.url()}/far.png"]
    await api.upload(rows=[{"input": asking, "reference": "Yes", "photo": photos}])
    await api.ok("POST", "models", endpoint.model("agent"))
    environment = with_environment(tool_server, "look")
    endpoint.script = lambda call: "Yes" if replies_so_far(call) else calling("look")

    await page.goto(f"{HOME}/new/runs")
    await fill(page, {"Task name": "shop"})
    await page.get_by_text("Columns, files and adapter").click()
    await control(page, "Images column").select_option("photo")
    await page.get_by_text("Turns, tools and a simulated user").click()
    await page.get_by_label("An environment that carries out tool calls").check()
    await fill(page, {"MCP server's URL": environment["mcp"], "Verifying tool": "grade"})
    await press(page, "+ Add a metric")
    await page.locator(".added").get_by_text("More options").click()
    await control(page, "In a conversation").select_option("true")
    async with page.expect_navigation():
        await press(page, "Start the run")
    first = (await finish_eval(api.platform, page.url.rpartition("/")[2])).run.id

    await page.goto(f"{HOME}/runs/{first}/report")
    # A mean over turns is written like the share of each turn.
    shares = page.locator(".scores tr", has_text="accuracy").locator(".name")
    await expect(shares).to_have_text(["100.0%", "100.0%"])

    async def read_the_question():
        await expect(page.locator(".asked")).to_have_text("Is it in?")
        await page.locator("[data-row]").click()
        for number, width in enumerate((7, 3)):
            image = page.locator("#open-row img").nth(number)
            await expect(image).to_have_js_property("naturalWidth", width)
        await expect(page.get_by_role("link", name="far.png")).to_be_visible()
        assert "base64" not in await page.content()

    await follow(page, "Samples")
    await read_the_question()
    await expect(page.get_by_text("Calls look")).to_be_visible()

    endpoint.script = lambda call: "No"
    second = await api.run(await api.ok("GET", f"runs/{first}/spec"))
    await page.goto(f"{HOME}/runs/{second}/compare?other={first}&figure=accuracy.accuracy")
    await read_the_question()

    (line,) = await api.every_item(f"runs/{first}/samples")
    found = {"task": "shop", "position": 0, "name": line["images"][0]["name"]}
    assert (await api.get(f"runs/{first}/samples/image", params=found)).content == png(7)
    for wrong in ({"task": "other"}, {"position": 1}, {"name": "0" * 32}):
        refusal = await api.get(f"runs/{first}/samples/image", params=found | wrong)
        assert problem_of(refusal)[0] == 404


async def test_three_steps_lead_to_a_sweep_with_checked_claims_that_reads_on_a_phone(
    api, page, endpoint
):
    steps = page.locator(".steps h3")
    await expect(steps).to_have_text(["1. Add a model", "2. Upload a dataset", "3. Start a run"])
    for name in ("app", "checker"):
        await api.ok("POST", "models", endpoint.model(name))
    await api.upload(rows=[{"input": "Refunds?", "passage": "They take a week."}])
    answers = {0: "They take a week.", 1: "They take a week. They are free."}
    endpoint.script = lambda call: (
        check_claims(call) if call.model == "checker" else answers[call.body["temperature"]]
    )
    await page.reload()
    await expect(steps.locator(".badge")).to_have_text(["Done", "Done"])

    await follow(page, "Start a run")
    await page.get_by_text("Sweep: one model").click()
    await press(page, "+ Vary a setting")
    await expect(control(page, "Setting")).to_be_focused()
    await fill(page, {"Setting": "params.temperature", "Values": "0\n1", "Task name": "help"})
    await press(page, "Start the run")
    await expect(page.get_by_role("button", name="+ Add a metric")).to_have_accessible_description(
        "add a metric, a judge or a human review"
    )
    await press(page, "+ Add a judge")
    await control(page, "Judge model").select_option("checker")
    await control(page, "The judge goes by").select_option("claims")
    await fill(page, {"Name in the report": "grounded", "Check against": "passage"})
    async with page.expect_navigation():
        await press(page, "Start the run")
    run = (await finish_eval(api.platform, page.url.rpartition("/")[2])).run.id

    await page.set_viewport_size({"width": 390, "height": 800})
    await page.goto(f"{HOME}/runs/{run}/report")
    scores = page.locator(".scores tr", has_text="grounded score").locator(".name")
    await expect(scores).to_have_text(["1.000", "0.500"])
    is_cut_off = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
    assert not await page.locator("html, .table").evaluate_all(is_cut_off)
    await follow(page, "Samples")
    await page.locator("[data-row]").click()
    await expect(page.locator(".claims .bad")).to_have_text(["Not supported"])
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("link", name="History")).to_be_hidden()
    await press(page, "Menu")
    await follow(page, "History")
    await expect(page.get_by_role("heading", level=2)).to_have_count(2)


async def test_the_verdict_writes_the_overall_figure_as_its_table_does(api):
    await api.upload()
    spec = offline_spec()
    spec["tasks"].append(spec["tasks"][0] | {"name": "again"})
    run = await api.run(spec)

    verdict = (await api.ok("GET", f"runs/{run}/report"))["verdict"]
    table = (await api.get(f"runs/{run}/report.md")).text.partition("### Overall")[2]

    assert "100.0% against 33.3%" in verdict
    assert re.search(r"\| 33\.3% .* \| 100\.0% ", table)


async def test_samples_say_why_and_are_filtered_by_cause_text_and_order(api, page):
    answers = ["It is 7", "<b>不知道</b>", "No idea at all", "4"]
    rows = [{"input": "2+2?", "reference": "4", "answer": each, "trace": "t1"} for each in answers]
    await api.upload(rows=rows)
    model = {"name": "m", "protocol": "offline"}
    run = await api.run(offline_spec({"metrics": ["number"]}, models=[model]))
    await page.goto(f"{HOME}/runs/{run}/samples?sort=-length&open=0-sums")
    samples, why = page.locator("[data-row]"), page.locator(".explanation").first
    await expect(why).to_contain_text("Read as 7")

    await page.keyboard.press("Escape")
    await control(page, "Cause").select_option("unread")
    await expect(samples).to_have_count(2)
    await expect(samples).to_contain_text(["No idea at all", "<b>不知道</b>"])
    await fill(page, {"Text in the input or answer": "知道"})
    await page.keyboard.press("Enter")
    await expect(samples).to_have_count(1)
    await samples.click()
    await expect(why).to_contain_text("unread")

    english = await why.inner_text()
    await page.context.add_cookies(
        [{"name": "evalbus_language", "value": "zh", "url": api.platform.url}]
    )
    await page.reload()
    await expect(why).to_contain_text(worded(cause_text("unread"), "zh"))
    assert english.splitlines()[-1] not in await why.inner_text()

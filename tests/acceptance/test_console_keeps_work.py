"""In Chromium: no form loses what was typed, overwrites a newer change or does harm unasked."""

import asyncio

from playwright.async_api import expect

from tests.integration.judges.specs import graded
from tests.support.api import PASSWORD, offline_spec
from tests.support.console import HOME, control, fill, press, sign_in_by_token

SOURCE = "def adapt_answer(answer, row):\n    return answer"


async def saved(page, button="Save"):
    async with page.expect_navigation():
        await press(page, button)


async def test_a_form_outlives_a_language_a_theme_a_refusal_and_a_session(api, page, endpoint):
    await page.goto(f"{HOME}/new/models")
    await fill(page, {"Name": "m", "URL": endpoint.url(), "API key": "sk-typed", "Retries": "-1"})
    for rows in (1, 2):
        await press(page, "+ Add a header")
        await expect(control(page, "Header")).to_have_count(rows)
    await control(page, "Header").last.fill("X-Team")
    await control(page, "Value").last.fill("blue")

    await press(page, "Light / dark")
    await press(page, "中文")
    await expect(control(page, "名称")).to_have_value("m")
    await press(page, "English")
    await expect(control(page, "Header")).to_have_count(2)
    assert await api.every_item("models") == []

    await press(page, "Save")
    await expect(control(page, "Retries")).to_have_attribute("aria-invalid", "true")
    await fill(page, {"Retries": "1"})

    await page.route("**/new/models", lambda call: call.fulfill(status=502, body="Bad"), times=1)
    await press(page, "Save")
    await expect(page.get_by_text("The server cannot be reached")).to_be_visible()

    await page.context.clear_cookies(name="evalbus_session")
    await press(page, "Save")
    await expect(page.get_by_text("Your session has ended")).to_be_visible()
    assert await page.evaluate("localStorage.length + sessionStorage.length") == 0
    other = await page.context.new_page()
    await other.goto("/")
    await sign_in_by_token(other, api.platform.admin_token)
    await saved(page)

    await api.ok("POST", "models/m/test")
    sent = endpoint.calls[-1].headers
    assert (sent["Authorization"], sent["X-Team"]) == ("Bearer sk-typed", "blue")


async def test_no_form_overwrites_a_newer_change_or_deletes_what_is_needed(api, page, endpoint):
    await api.ok("POST", "members", {"name": "ann", "role": "admin", "password": PASSWORD})
    await page.goto(f"{HOME}/members/ann")
    await api.ok("PUT", "members/ann", {"role": "viewer"})
    await fill(page, {"New password": "another password"})

    await press(page, "Save")
    await expect(page.get_by_text("Now saved: Viewer")).to_be_visible()
    await expect(control(page, "New password")).to_have_value("another password")
    assert (await api.ok("GET", "members/ann"))["role"] == "viewer"
    await control(page, "Role").select_option("reviewer")
    await saved(page, "Save over it")
    assert (await api.ok("GET", "members/ann"))["role"] == "reviewer"

    criteria = [{"name": "true"}]
    await api.ok("POST", "rubrics", {"name": "r", "criteria": criteria})
    await page.goto(f"{HOME}/rubrics/r")
    await api.ok("PUT", "rubrics/r", {"criteria": [*criteria, {"name": "kind"}]})
    await press(page, "Save")
    missing = 'Now saved, and missing here: {"name":"kind"}'
    await expect(page.locator("[data-newer]")).to_have_text([missing])

    await api.ok("POST", "adapters", {"name": "tidy", "source": SOURCE})
    await api.ok("POST", "models", endpoint.model("qwen", adapter={"name": "tidy"}))
    await page.goto(f"{HOME}/adapters/tidy")
    await fill(page, {"Description": "half typed"})
    await press(page, "Delete")
    await expect(page.get_by_role("alert").get_by_role("link", name="qwen")).to_be_visible()
    await press(page, "Go back")
    await expect(control(page, "Description")).to_have_value("half typed")
    assert len(await api.every_item("adapters")) == 1
    await press(page, "Delete")
    await saved(page, "Go on anyway")
    assert await api.every_item("adapters") == []


async def test_enter_in_a_trials_field_runs_the_trial_and_elsewhere_saves(api, page, endpoint):
    await api.upload()
    await api.ok("POST", "prompts", {"name": "p", "user": "Shared {{ input }}"})
    await api.ok("POST", "rubrics", {"name": "r", "task": "Shared", "criteria": [{"name": "true"}]})
    await api.ok("POST", "models", endpoint.model("m"))

    for path, label in [("rubrics/r", "The judge's task"), ("prompts/p", "User message")]:
        before = await api.ok("GET", path)
        await page.goto(f"{HOME}/{path}")
        await control(page, "Dataset").select_option("sums")
        await fill(page, {label: "Trial {{ input }}", "Row": "1"})
        for field in ("Row", "Input column"):
            async with page.expect_response(lambda reply: reply.request.method == "POST"):
                await control(page, field).press("Enter")
            await expect(page.locator(".result")).to_be_focused()
            assert await api.ok("GET", path) == before
        await expect(page.locator(".result")).to_contain_text("2+2")
    async with page.expect_navigation():
        await control(page, "Description").press("Enter")
    assert (await api.ok("GET", "prompts/p"))["user"] == "Trial {{ input }}"

    await page.goto(f"{HOME}/models/m")
    await page.get_by_text("Test the connection on a real row").click()
    await control(page, "Dataset").select_option("sums")
    await fill(page, {"Row": "2"})
    await page.keyboard.press("Enter")
    await expect(page.locator(".result")).to_contain_text("3+3")


async def test_an_action_beside_an_edited_form_offers_to_save_it_first(api, page):
    await api.upload()
    for name in ("kept", "dropped"):
        await api.ok("POST", "benchmarks", {"name": name, "tasks": offline_spec()["tasks"]})
    warning = page.get_by_text("You have changes that are not saved")

    async def stored(name):
        benchmark = await api.ok("GET", f"benchmarks/{name}")
        return benchmark["status"], benchmark["description"]

    await page.goto(f"{HOME}/benchmarks/kept")
    await fill(page, {"Description": "edited", "Rank by": "no.such"})
    await press(page, "Publish")
    await expect(warning).to_be_visible()
    await press(page, "Go back")
    await expect(warning).to_be_hidden()
    await page.get_by_role("link", name="Run it").click()
    await press(page, "Save, then go on")
    await expect(control(page, "Rank by")).to_have_attribute("aria-invalid", "true")
    assert await stored("kept") == ("draft", "")
    await fill(page, {"Rank by": ""})
    await press(page, "Publish")
    await saved(page, "Save, then go on")
    assert await stored("kept") == ("published", "edited")

    await page.goto(f"{HOME}/benchmarks/dropped")
    await fill(page, {"Description": "first"})
    await page.get_by_role("link", name="Copy").click()
    await saved(page, "Save, then go on")
    await expect(control(page, "Description")).to_have_value("first")
    await page.goto(f"{HOME}/benchmarks/dropped")
    await fill(page, {"Description": "second"})
    await press(page, "Publish")
    await saved(page, "Go on without them")
    assert await stored("dropped") == ("published", "first")

    # This form saves nothing, so there is no such offer.
    await page.goto(f"{HOME}/runs/{await api.run(offline_spec())}/rescore")
    await press(page, "+ Add a judge")
    await expect(control(page, "The judge goes by")).to_be_focused()
    await press(page, "Keep")
    await expect(warning).to_be_visible()
    await expect(page.get_by_role("button", name="Save, then go on")).to_be_hidden()


async def test_a_runs_forms_are_refused_once_the_run_has_changed(api, page, endpoint):
    await api.upload()
    endpoint.script = lambda call: "GOOD"
    run = await api.run(offline_spec())
    await page.goto(f"{HOME}/runs/{run}/rescore")
    change = {"tasks": [{"name": "sums", "judges": [graded(endpoint)]}]}
    await api.follow(await api.ok("POST", f"runs/{run}/rescore", change))

    await press(page, "Score again")
    await expect(page.locator("[data-newer]")).to_contain_text(['"label":"graded"'])
    assert len((await api.ok("GET", f"runs/{run}/spec"))["tasks"][0]["judges"]) == 1
    await saved(page, "Save over it")
    assert not (await api.ok("GET", f"runs/{run}/spec"))["tasks"][0].get("judges")

    run = await api.run(offline_spec(models=[endpoint.model()], budget={"calls": 1}), "paused")
    await page.goto(f"{HOME}/runs/{run}/resume")
    await api.follow(await api.ok("POST", f"runs/{run}/resume", {"budget": {"calls": 2}}), "paused")
    await press(page, "Go on under this budget")
    await expect(page.locator("[data-newer]")).to_have_text(["Now saved: 2"])
    assert (await api.ok("GET", f"runs/{run}"))["budget"]["calls"] == 2


async def test_what_is_typed_while_a_reply_is_awaited_stays_and_so_does_the_caret(api, page):
    await api.upload()
    await api.upload("other")
    await page.goto(f"{HOME}/new/runs?goal=saved")
    asked, may_reply = asyncio.Event(), asyncio.Event()

    async def hold(route):
        asked.set()
        await may_reply.wait()
        await route.continue_()

    async def while_it_waits(action, typing):
        asked.clear()
        may_reply.clear()
        form = await page.locator("main form[data-keep]").element_handle()
        await action
        await asked.wait()
        await typing
        may_reply.set()
        await form.wait_for_element_state("hidden")

    async def type_in(box, text):
        await box.press("End")
        await page.keyboard.type(f"{text}.")
        await page.keyboard.press("ArrowLeft")

    await page.route("**/new/runs*", hold)
    name, expected = page.locator("[name='models[0].name']"), "saved"
    for act in (
        lambda: control(page, "Dataset").select_option("sums"),
        lambda: page.locator("[name=_add][value=models]").click(),
        lambda: page.locator("[name='models[1].registered']").select_option(".function"),
        lambda: press(page, "Estimate"),
    ):
        await while_it_waits(act(), type_in(name, "-a"))
        await page.keyboard.type("b")
        await expect(name).to_have_value(expected := f"{expected}-ab.")
    await expect(control(page, "Function")).to_be_visible()
    await expect(page.locator(".banner.problem")).to_be_visible()

    # Add overtakes a drawing, and a row that is removed meanwhile does not come back.
    async def add_one_and_remove_one():
        await page.locator("[name=_add][value=tasks]").click()
        second = page.locator(".row", has=control(page, "Function"))
        await second.locator("> [data-remove-row]").click()

    await while_it_waits(control(page, "Dataset").select_option("other"), add_one_and_remove_one())
    await expect(control(page, "Dataset")).to_have_count(2)
    await expect(control(page, "Dataset").first).to_have_value("other")
    await expect(page.locator("[name$='].registered']")).to_have_count(1)

    # A branch that is hidden is not posted.
    await page.goto(f"{HOME}/new/runs?goal=judge")
    await fill(page, {"The judge's prompt": "Is {{ answer }} kind?"})
    await control(page, "The judge goes by").select_option(index=0)
    await while_it_waits(press(page, "+ Add a task"), asyncio.sleep(0))
    await control(page, "The judge goes by").select_option("template")
    await expect(control(page, "The judge's prompt")).to_have_value("Is {{ answer }} kind?")

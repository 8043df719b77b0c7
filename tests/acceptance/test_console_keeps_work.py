"""In Chromium: no form loses what was typed, overwrites a newer change or does harm unasked."""

import pytest
from playwright.async_api import expect

from tests.support.api import PASSWORD, Api
from tests.support.console import HOME, control, fill, opened_chromium, press, sign_in_by_token

SOURCE = "def adapt_answer(answer, row):\n    return answer"


@pytest.fixture
async def api(embedded_platform):
    async with Api(embedded_platform) as client:
        yield client


@pytest.fixture
async def page(embedded_platform):
    async with opened_chromium() as chromium:
        yield await chromium.as_administrator(embedded_platform)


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

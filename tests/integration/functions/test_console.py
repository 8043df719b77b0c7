"""Setting up and reading functions in the console, in Chromium."""

from playwright.async_api import expect

from tests.support.api import Api
from tests.support.console import HOME, control, fill, follow, opened_chromium, press
from tests.support.evals import finish_eval, sdk
from tests.support.workers import ROWS, marked, serving


async def test_a_run_of_functions_is_set_up_waited_for_and_run_again(embedded_platform):
    client = sdk(embedded_platform)
    app = marked(lambda row: {"text": str(6 // row["n"])}, "app")
    size = marked(lambda row, answer: len(answer), "size")
    async with Api(embedded_platform) as api:
        await api.upload("sums", ROWS)
    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(embedded_platform)
        await page.goto(f"{HOME}/models")
        await follow(page, "Add a model")
        await control(page, "Protocol").select_option("function")
        await fill(page, {"Name": "bot", "Function": "app", "Where the answer is": "text"})
        async with page.expect_navigation():
            await press(page, "Save")
        await page.goto(f"{HOME}/runs")
        await follow(page, "New run")
        await fill(page, {"Name": "own", "Task name": "t"})
        await press(page, "+ Add your own code")
        await fill(page, {"Function": "size"})
        async with page.expect_navigation():
            await press(page, "Start the run")
        await expect(page.locator("main")).to_contain_text("no worker serves the function app")

        async with serving(embedded_platform, app, size):
            [run] = await client.runs.list()
            first = await finish_eval(embedded_platform, run.id)
            await page.goto(f"{HOME}/runs/{run.id}/samples")
            await page.locator("[data-row]").first.click()
            await expect(page.locator("main")).to_contain_text("Traceback (most recent call last)")
            await page.keyboard.press("Escape")
            await follow(page, "Run again")
            async with page.expect_navigation():
                await press(page, "Start the run")
            again = await finish_eval(embedded_platform, (await client.runs.list())[0].id)
            await follow(page, "Functions")
            await expect(page.get_by_role("row").filter(has_text="size")).to_contain_text(
                "1 at once"
            )

    assert first.run.id != again.run.id
    assert (first.figure("size.score").n, first.figure("size.score").value) == (5, 1)
    assert again.figure("size.score") == first.figure("size.score")

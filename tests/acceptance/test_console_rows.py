"""A regression set is built, edited and run on in the browser."""

from playwright.async_api import expect

from tests.support.api import ROWS, offline_spec
from tests.support.console import HOME, control, fill, follow, press

ODD = {"note": "\n<b>two</b>\r\nlines", "tags[0].x": [1], "picture": "x" * 30_000}


async def test_a_sample_is_added_to_a_dataset_and_its_row_is_edited(api, page):
    await api.upload(rows=[row | ODD for row in ROWS])
    run = await api.run(offline_spec({"where": {"id": [2, 3]}}))
    for query, link, counts in (
        ("open=0-sums", "Add to dataset", "1. Already there: 0"),
        ("only=wrong", "Add all to a dataset", "1. Already there: 1"),
    ):
        await page.goto(f"{HOME}/runs/{run}/samples?{query}")
        await follow(page, link)
        await fill(page, {"Dataset": "regress"})
        await press(page, "Add to dataset")
        await expect(page.get_by_text(f"Rows added: {counts}")).to_be_visible()

    await follow(page, "Open regress")
    await follow(page, "Edit")
    await fill(
        page, {"reference": "04", "tags[0].x": "[1,", "A new column": "why", "Its text": "1"}
    )
    await press(page, "Save")
    await expect(control(page, "tags[0].x")).to_have_attribute("aria-invalid", "true")
    await fill(page, {"tags[0].x": "[1, 2]"})
    await press(page, "Save")
    await expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
    await expect(page.get_by_text("The column 'why' is new")).to_be_visible()
    first, _ = await api.every_item("datasets/regress/rows")
    assert first["cells"] == ROWS[1] | ODD | {"reference": "04", "tags[0].x": [1, 2], "why": "1"}

    await follow(page, "Edit")
    await press(page, "Drop this row")
    await expect(page.get_by_text("Deleted.")).to_be_visible()
    assert [row["id"] for row in await api.every_item("datasets/regress/rows")] == ["3"]

    await follow(page, "Files and versions")
    file = {"name": "added.jsonl", "mimeType": "text/plain", "buffer": b'{"input": "?"}'}
    await page.locator("input[type=file]").set_input_files(file)
    await page.get_by_role("button", name="Upload", exact=True).click()
    await expect(page.get_by_text("regress@4 still has the edits")).to_be_visible()


async def test_the_task_form_keeps_and_changes_a_filter(api, page):
    await api.upload(rows=[row | {"time": f"2026-01-0{row['id']}"} for row in ROWS])
    tasks = offline_spec({"where": {"old": [5, None]}, "since": "7d"})["tasks"]
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": tasks})
    await page.goto(f"{HOME}/benchmarks/b")
    await page.get_by_text("Only some rows").click()
    await fill(page, {"Rows until": "1d"})
    await press(page, "Save")
    await expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
    [task] = (await api.ok("GET", "benchmarks/b"))["tasks"]
    assert (task["where"], task["since"], task["until"]) == ({"old": [5, None]}, "7d", "1d")

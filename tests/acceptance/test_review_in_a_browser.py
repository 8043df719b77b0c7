"""The review pages in Chromium: what is typed is never lost, and never overwrites newer marks."""

import pytest
from playwright.async_api import expect

from evalbus.launcher import launched
from tests.support.api import DEFAULT, PASSWORD, Api, offline_spec
from tests.support.console import HOME, control, fill, follow, opened_chromium, press
from tests.support.evals import finish_eval
from tests.support.fake_protocols import Say
from tests.support.reviewing import PIXEL, review_of, revised

OLD = [{"name": "old", "protocol": "offline", "field": "old"}]
SAVES = "**/v1/**/cases/*"


@pytest.fixture
async def chromium():
    async with opened_chromium() as browser:
        yield browser


@pytest.fixture
async def gateways(platform, backend_settings):
    """Two ways in. On the real servers there are two gateways and two review services."""
    if backend_settings.embedded:
        yield platform, platform
    else:
        async with launched(backend_settings, ["gateway", "review"]) as second:
            yield platform, second


async def see(page, text):
    await expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


async def press_and_leave(page, name):
    async with page.expect_navigation():
        await press(page, name)


async def saved(page):
    await expect(page.locator("#saving")).to_have_text("Saved.")


def choice(page, score):
    return page.get_by_role("radio", name=str(score), exact=True)


async def open_review(api, *names, task=None, models=OLD, **review):
    """Of members who have a password, on the dataset that was uploaded."""
    for name in names:
        await api.ok("POST", "members", {"name": name, "role": "reviewer", "password": PASSWORD})
    task = {"metrics": [], "review": review_of(*names, **review), **(task or {})}
    run = await api.run(offline_spec(task, models=models, name="taste"), "awaiting_review")
    return run, f"{HOME}/runs/{run}/review"


async def test_no_browser_or_window_loses_an_update(chromium, gateways):
    async with Api(gateways[0]) as api:
        await api.upload()
        run, review = await open_review(api, "ann")
    desk, laptop = [await chromium.as_member(each, "ann", PASSWORD) for each in gateways]

    # Leaving by the menu sends the score, so nothing is left to overwrite a later one with.
    await desk.goto(f"{review}/cases/1")
    await choice(desk, 2).check()
    await follow(desk.get_by_role("navigation", name="Sections"), "Reviews")
    await laptop.goto(f"{review}/cases/1")
    await expect(choice(laptop, 2)).to_be_checked()
    await choice(laptop, 4).check()
    await fill(laptop, {"Note": "newer"})
    await saved(laptop)
    await desk.goto(f"{review}/cases/1")
    await expect(choice(desk, 4)).to_be_checked()

    # A page that was open before the newer marks were saved.
    await fill(laptop, {"Note": "newest"})
    await saved(laptop)
    await choice(desk, 1).check()
    await expect(desk.locator("#clash li")).to_have_text(["A · right: 1"])
    await expect(choice(desk, 4)).to_be_checked()
    await press(desk, "Apply my changes")
    await saved(desk)
    await laptop.reload()
    await expect(choice(laptop, 1)).to_be_checked()
    await expect(control(laptop, "Note")).to_have_value("newest")

    # Two windows of one browser.
    window = await desk.context.new_page()
    await window.goto(f"{review}/cases/2")
    await desk.goto(f"{review}/cases/2")
    await fill(desk, {"Note": "from the first window"})
    await saved(window)
    await choice(window, 2).check()
    await saved(window)
    await window.close()
    await laptop.goto(f"{review}/cases/2")
    await expect(choice(laptop, 2)).to_be_checked()
    await expect(control(laptop, "Note")).to_have_value("from the first window")

    # A save that arrives while its reply does not is no clash with the next.
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await desk.goto(f"{review}/cases/3")
    await desk.route(SAVES, lose_the_reply)
    await choice(desk, 5).check()
    await see(desk, "The server is away.")
    await choice(desk, 3).check()
    await desk.unroute(SAVES)
    await saved(desk)

    async def score_offline(case, score):
        await desk.goto(f"{review}/cases/{case}")
        await desk.context.set_offline(True)
        await choice(desk, score).check()
        await see(desk, "The server is away.")
        await desk.goto("about:blank")
        await desk.context.set_offline(False)

    # A score from offline holds up the submission while it clashes with a newer one.
    await score_offline(2, 1)
    await choice(laptop, 5).check()
    await saved(laptop)
    await desk.goto(review)
    await press(desk, "Submit my review")
    await expect(desk.locator("#unsent")).to_be_focused()
    await follow(desk.locator("#unsent"), "Case 2")
    await press(desk, "Discard my changes")
    await expect(choice(desk, 5)).to_be_checked()

    # Otherwise it is sent first, also where the list of cases was open all along.
    listing = await desk.context.new_page()
    await listing.goto(review)
    await score_offline(1, 4)
    await laptop.context.set_offline(True)
    await choice(laptop, 1).check()
    await see(laptop, "The server is away.")
    await laptop.goto("about:blank")
    await press_and_leave(listing, "Submit my review")
    outcome = await finish_eval(gateways[0], run)
    assert [line.scores["review"]["right"] for line in outcome.samples] == [4, 5, 3]

    # A locked case shows what counts, and says what came too late.
    await laptop.context.set_offline(False)
    await laptop.goto(f"{review}/cases/2")
    await see(laptop, "so they do not count")
    await expect(choice(laptop, 5)).to_be_checked()


async def test_a_score_is_typed_whole_and_one_off_the_scale_keeps_the_old(chromium, api):
    await api.upload()
    scales = {"first": [0, 10], "second": [0, 10], "third": [1, 5], "wide": [0, 100]}
    criteria = [{"name": name, "scale": scale} for name, scale in scales.items()]
    run, review = await open_review(api, "ann", criteria=criteria, sample=1)
    page = await chromium.as_member(api.platform, "ann", PASSWORD)
    await page.goto(review)
    await follow(page, "Start reviewing")

    await page.keyboard.type("1017")  # 10, then 1, then one that is off the scale
    await see(page, "Give a score from 1 to 5.")
    await page.keyboard.type("370")
    await saved(page)
    await page.keyboard.press("Control+a")
    await page.keyboard.type("85")
    await saved(page)
    await page.keyboard.type("0")
    await see(page, "Give a score from 0 to 100. The score stays 70.")
    await expect(page.locator("#saving")).to_have_text("Not saved.")
    await page.get_by_role("link", name="Finish").click()
    await expect(page.locator("[data-number]")).to_have_value("850")
    await page.locator("[data-number]").fill("")
    await page.keyboard.type("７。５")
    await saved(page)
    await follow(page, "Finish")
    await press_and_leave(page, "Submit my review")

    outcome = await finish_eval(api.platform, run)
    assert [outcome.figure(f"review.{name}").value for name in scales] == [10, 1, 3, 7.5]


async def test_removing_a_reviewer_warns_and_the_admin_chooses_what_is_kept(chromium, api):
    await api.upload()
    run, review = await open_review(api, "ann", "bob")
    for name in ("cat", "dan"):
        await api.ok("POST", "members", {"name": name, "role": "reviewer", "password": PASSWORD})
    for name in ("ann", "bob"):
        page = await chromium.as_member(api.platform, name, PASSWORD)
        await page.goto(f"{review}/cases/1")
        await choice(page, 3).check()
        await saved(page)
    admin = await chromium.as_administrator(api.platform)

    await admin.goto(f"{HOME}/members/ann")
    await control(admin, "Role").select_option(label="Viewer")
    await press(admin, "Save")
    await see(admin, "could no longer submit these reviews")
    await expect(admin.get_by_role("link", name="taste")).to_be_visible()
    await admin.goto(f"{HOME}/members/bob")
    await press(admin, "Delete")
    await expect(admin.get_by_role("link", name="taste")).to_be_visible()
    roles = {each["name"]: each["role"] for each in await api.every_item("members")}
    assert (roles["ann"], roles["bob"]) == ("reviewer", "reviewer")

    await admin.goto(review)
    for old, new in [("ann", "cat"), ("bob", "dan")]:
        await admin.get_by_text("Replace a reviewer who has left").click()
        await control(admin, "Reviewer").select_option(old)
        await control(admin, "Replacement").select_option(new)
        if old == "bob":
            await control(admin, "Their finished cases").select_option("true")
        await press_and_leave(admin, "Replace")
    await see(admin, "In place of ann. Cases kept from them: 1")
    progress = (await api.ok("GET", f"runs/{run}/review"))["reviewers"]
    assert [(each["name"], each["cases"]) for each in progress] == [("cat", 2), ("dan", 3)]


async def test_the_second_review_tells_drafts_apart_and_sends_a_case_back(chromium, api):
    await api.upload()
    run, review = await open_review(api, "ann")
    ann = await chromium.as_member(api.platform, "ann", PASSWORD)
    await ann.goto(f"{review}/cases/1")
    for keys in ("2", "2", "2d"):
        await ann.keyboard.type(keys)
        async with ann.expect_navigation():
            await ann.keyboard.press("j")
    await press_and_leave(ann, "Submit my review")
    await revised(api, run, 1)
    await api.ok("PUT", f"runs/{run}/review/second/cases/1", {"void": True})
    await api.ok("POST", f"runs/{run}/review/second/submit")
    await revised(api, run, 2)
    lead = await chromium.as_administrator(api.platform)

    await lead.goto(f"{review}/second")
    await follow(lead, "Case 3")
    await expect(lead.get_by_role("heading", level=1)).to_have_text("Case 3")
    await fill(lead, {"Send it back, with this reason": "Read it <b>all</b>"})
    await follow(lead, "Save and next")
    await follow(lead, "Save and next")
    await choice(lead, 5).check()
    await follow(lead, "Finish")
    await expect(lead.locator("tbody tr")).to_have_text(
        [
            "Case 3 3+3 Doubted by ann Draft: send back",
            "Case 1 1+1 Voided on second review",
            "Case 2 2+2 Draft: not submitted",
        ]
    )
    await press_and_leave(lead, "Submit the second review")
    await see(lead, "A second review sent cases back.")

    await follow(ann.get_by_role("navigation", name="Sections"), "Reviews")
    await follow(ann, "taste")
    await follow(ann, "Go on reviewing")
    await see(ann, "Sent back by admin: Read it <b>all</b>")
    await follow(ann, "Finish")  # Her score stands.
    await press_and_leave(ann, "Submit my review")
    assert (await revised(api, run, 3)).figure("review.right").value == 3.5
    await lead.goto(f"{review}/second")
    await expect(lead.locator("tbody tr").last).to_have_text("Case 2 2+2 Overruled")


async def test_a_reviewer_reads_a_rows_images_its_conversation_and_tool_calls(
    chromium, api, endpoint
):
    picture = {"type": "image_url", "image_url": {"url": PIXEL}}
    earlier = [
        {"role": "user", "content": [picture, {"type": "text", "text": "Seen this?"}]},
        {"role": "assistant", "content": "I have"},
        {"role": "user", "content": "Where is it?"},
    ]
    await api.upload(rows=[{"input": earlier, "photo": [PIXEL, f"{endpoint.url()}/far.png"]}])
    calls = [("look", {"shelf": 7})]
    endpoint.script = lambda call: Say("One moment", tool_calls=calls, reasoning="Best check")
    task = {"fields": {"images": "photo"}, "tools": [{"name": "look", "description": "Looks"}]}
    run, review = await open_review(api, "ann", task=task, models=[endpoint.model("model-seven")])
    page = await chromium.as_member(api.platform, "ann", PASSWORD)

    await page.goto(f"{review}/cases/1")

    shown = page.locator("main img")
    assert await shown.evaluate_all("all => all.map(image => image.naturalWidth)") == [1, 1]
    await expect(page.get_by_role("link", name="far.png")).to_be_visible()
    await expect(page.locator(".said .words")).to_have_text(
        ["Seen this?", "I have", "Where is it?"]
    )
    for text in ("May call look", "One moment", "Calls look", '{"shelf": 7}'):
        await see(page, text)
    await page.get_by_text("Reasoning").click()
    await see(page, "Best check")
    assert "model-seven" not in await page.content()
    assert "not shown" not in (await api.get(f"runs/{run}/log")).text


async def test_a_note_goes_to_the_answer_that_was_just_scored(chromium, api):
    await api.upload()
    tasks = [
        {"name": name, "dataset": "sums", "review": review_of("ann", criteria=[criterion])}
        for name, criterion in {
            "buttons": {"name": "right"},
            "boxes": {"name": "right", "scale": [0, 100]},
        }.items()
    ]
    await api.ok("POST", "members", {"name": "ann", "role": "reviewer", "password": PASSWORD})
    run = await api.run(offline_spec(tasks=tasks), "awaiting_review")
    page = await chromium.as_member(api.platform, "ann", PASSWORD)

    async def marks_after(case, *keys):
        await page.goto(f"{HOME}/runs/{run}/review/cases/{case}")
        for each in keys:
            await (page.keyboard.press if each[0].isupper() else page.keyboard.type)(each)
        await saved(page)
        reply = await page.request.get(f"{DEFAULT}/runs/{run}/review/cases/{case}")
        ratings = (await reply.json())["marks"]["ratings"]
        given = [ratings.get(label, {"scores": {}, "note": ""}) for label in "AB"]
        return [(each["scores"].get("right"), each["note"]) for each in given]

    assert await marks_after(1, "2ncurt", "Escape", "5nkind") == [(2, "curt"), (5, "kind")]
    assert await marks_after(2, "2", "ArrowRight", "nchosen") == [(2, ""), (2, "chosen")]
    assert await marks_after(4, "20nstep 3", "Escape", "85nok") == [(20, "step 3"), (85, "ok")]
    assert await marks_after(5, "20", "Tab", "nfirst") == [(20, "first"), (None, "")]
    assert await marks_after(6, "20", "Tab", "85", "Tab") == [(20, ""), (85, "")]
    await expect(page.locator("#onward")).to_be_focused()

    await page.set_viewport_size({"width": 390, "height": 600})
    await page.goto(f"{HOME}/runs/{run}/review/cases/1")
    await page.get_by_role("radio").last.scroll_into_view_if_needed()
    await expect(page.get_by_role("heading", level=1)).not_to_be_in_viewport()
    await expect(page.get_by_role("link", name="Save and next")).to_be_in_viewport()

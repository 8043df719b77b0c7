"""The table of samples, its open row, and the links that lead to it."""

import csv
import io
import re
from html import unescape

import pytest
from playwright.async_api import expect

from evalbus_gateway.console.answer_text import as_markdown, is_too_long
from tests.integration.reports.specs import offline, run, shown_to_judge
from tests.integration.reports.test_reviewed_figures import reviewed, revision
from tests.support.console import HOME, Visitor, control, elements, follow, opened_chromium, press
from tests.support.conversations import calling, converse, in_order, with_environment
from tests.support.evals import sdk

SLIPS = {
    "label": "slips",
    "adapter": {"source": "def score(row, answer):\n    return {'count': row['slips']}"},
    "better": "lower",
    "range": [0, 10],
}
WORDS = {
    "label": "words",
    "adapter": {"source": "def score(row, answer):\n    return {'count': 100 + len(answer)}"},
}
HOSTILE = """# Title
**bold** <script>alert(1)</script> <img src=x onerror=alert(1)> ![far](http://127.0.0.1:9/a.png)
[run](javascript:alert(1)) [data](data:image/png;base64,AAAA) [own](/console/w/default/runs)

| a | b |
|--:|---|
| 1 | 2 |
"""


@pytest.fixture
async def visitor(embedded_platform):
    async with Visitor(embedded_platform) as client:
        await client.sign_in(embedded_platform.admin_token)
        yield client


def rows_on(page):
    return [tag["data-row"] for tag in elements(page, "tr") if "data-row" in tag]


def words_of(page):
    return " ".join(unescape(re.sub("<[^>]+>", " ", page.text.partition("<main")[2])).split())


async def followed(visitor, page, words):
    """The pages that the links with these words lead to."""
    links = re.findall(r'<a href="([^"]+)">(.*?)</a>', page.text)
    found = [href for href, inner in links if re.sub("<[^>]+>", "", inner) == words]
    return [await visitor.get(visitor.origin + unescape(href)) for href in found]


async def test_rows_are_sorted_opened_and_walked_and_the_address_keeps_it_all(
    embedded_platform, endpoint, tool_server
):
    pairs = [
        ("今天天气很好", "今天天气不好"),
        ("It is in Oslo", "It is in old Bergen"),
        (HOSTILE, None),
    ]
    pairs += [("yes", "n" * number) for number in range(1, 28)]
    rows = [
        {"input": f"q{n}", "reference": "yes", "a": a, "b": b, "trace": f"t-{n}"}
        for n, (a, b) in enumerate(pairs)
    ]
    first = (await run(embedded_platform, offline("a", "b"), rows, max_errors=1)).run.id
    endpoint.script = in_order(calling("look", shelf=7), "It is in")
    environment = with_environment(tool_server, "look")
    asked = [{"input": "Is it in?"}]
    agent = await converse(embedded_platform, endpoint.model(), asked, environment=environment)

    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(embedded_platform)
        panel, title = page.locator("#open-row"), page.locator("#open-row h2")
        await page.goto(f"{HOME}/runs/{first}/samples")
        await page.get_by_role("link", name="q0", exact=True).click()
        await expect(panel.locator("mark")).to_have_text(["很", "不"])
        await expect(panel.locator("dd")).to_have_text("t-0")
        table, beside = (
            await page.locator(".sample-table").bounding_box(),
            await panel.bounding_box(),
        )
        assert table["x"] + table["width"] <= beside["x"]
        await page.keyboard.press("ArrowDown")
        await expect(panel.locator("mark")).to_have_text(["Oslo", "old Bergen"])

        await panel.get_by_role("link", name="Markdown").click()
        await expect(panel.locator(".markdown")).to_have_count(3)
        await page.keyboard.press("j")
        await expect(panel.locator("strong")).to_have_text("bold")
        await page.reload()
        await expect(panel.locator(".markdown td")).to_have_text(["1", "2"])
        await expect(panel).to_contain_text("<script>alert(1)</script>")
        await expect(panel.locator("script, img")).to_have_count(0)
        await expect(panel.locator(".markdown a")).to_have_text(["far"])
        await page.keyboard.press("Escape")
        await expect(panel).to_be_hidden()
        await page.keyboard.press("k")
        await expect(page.get_by_role("link", name="q1", exact=True)).to_be_focused()

        await page.locator("summary", has_text="Columns ▾").click()
        await page.get_by_label("Length of the answer").check()
        async with page.expect_navigation():
            await press(page, "Show these")
        for _ in range(2):
            async with page.expect_navigation():
                await page.get_by_role("link", name="b Length of the answer").click()
        async with page.expect_navigation():
            await control(page, "Show").select_option("disagreeing")
        assert set(page.url.partition("?")[2].split("&")) == {
            *("only=disagreeing", "sort=-length", "sort_model=b", "column=length", "view=markdown")
        }
        await page.go_back()
        await expect(control(page, "Show")).to_have_value("")
        await page.go_forward()
        await expect(page.locator(".asked").first).to_have_text("q29")
        await page.locator("[data-row]").last.click()
        await expect(title).to_have_text("Sample 6")
        await page.keyboard.press("ArrowDown")
        await expect(title).to_have_text("Sample 5")  # It is on the next page.
        await page.keyboard.press("ArrowUp")
        await expect(title).to_have_text("Sample 6")

        await page.set_viewport_size({"width": 390, "height": 800})
        await page.goto(f"{HOME}/runs/{agent.run.id}/samples")
        await page.locator("[data-row]").click()
        await expect(panel.get_by_text("Is it in?")).to_have_count(1)
        await expect(panel.locator(".scorer ~ .dialogue")).to_have_count(1)
        await expect(panel.get_by_text("look is done")).to_be_hidden()
        await press(page, "Open all tool calls")
        await expect(panel.get_by_text("look is done")).to_be_visible()
        await expect(panel.get_by_text('{"shelf": 7}')).to_be_visible()
        await panel.get_by_role("link", name="Close the row").click()
        await follow(page, "Report")


async def test_a_colour_goes_by_the_figures_own_scale_and_what_is_unscored_has_none(
    embedded_platform, visitor
):
    rows = [{"input": "q", "m": "x", "slips": slips} for slips in (0, 2, 4, 7, 10)]
    rows += [{"input": "q", "m": "x"}, {"input": "q", "slips": 0}]
    metrics = {"metrics": [SLIPS, WORDS]}
    id = (await run(embedded_platform, offline("m"), rows, metrics, max_errors=1)).run.id

    page = await visitor.get(f"runs/{id}/samples")

    scores = [tag for tag in elements(page, "span") if "score" in tag.get("class", "").split()]
    shown = [tag.get("data-grade", tag["class"]) for tag in scores]
    failed = "score unscored failed"
    assert shown[::2] == ["best", "good", "fair", "poor", "worst", failed, failed]
    assert shown[1::2] == [*["score"] * 6, failed]
    for query, status, problem in (
        ("column=slips.cout", 422, "did you mean 'slips.count'"),
        ("only=split", 422, "has a panel"),
        ("open=first", 422, "names a row"),
        ("open=70-quiz", 404, "70"),
    ):
        refusal = await visitor.get(f"runs/{id}/samples?{query}")
        assert (refusal.status_code, problem in words_of(refusal)) == (status, True), query


def test_texts_too_long_to_compare_or_render_stay_plain():
    assert not is_too_long("x" * 30_000, ["y" * 30_000] * 5)
    assert is_too_long("x", ["y" * 30_001]) and is_too_long("x", ["y" * 4000] * 49)
    assert as_markdown("**<b>**" * 5000) == f'<div class="text">{"**&lt;b&gt;**" * 5000}</div>'


async def test_a_judges_failures_and_slips_show_without_opening_a_row(
    embedded_platform, endpoint, visitor
):
    endpoint.script = lambda call: "Who knows?" if "odd" in call.prompt else "PASS"
    judge = {"label": "ok", "model": endpoint.model(), "template": "{{ answer }}"}
    judge |= {"choices": {"PASS": 1, "FAIL": 0}, "against": "human"}
    labels = {"good": "PASS", "bad": "FAIL", "odd": "PASS"}
    rows = [{"input": "q", "m": answer, "human": label} for answer, label in labels.items()]
    outcome = await run(embedded_platform, offline("m"), rows, {"metrics": [], "judges": [judge]})

    assert [(each.n, each.errors) for each in outcome.run.summary.headlines] == [(2, 1)]
    table = words_of(await visitor.get(f"runs/{outcome.run.id}/samples"))
    assert re.findall(r"(\w+) 1 Labelled (\w+)", table) == [("bad", "FAIL")]


async def test_the_report_leads_to_the_samples_of_a_figure_a_category_and_a_split_panel(
    embedded_platform, endpoint, visitor
):
    def judge(call):
        return "[[1]]" if (call.model, shown_to_judge(call)) == ("harsh", ["2"]) else "[[5]]"

    endpoint.script = judge
    rubric = {"criteria": [{"name": "tone"}]}
    models = [endpoint.model(name) for name in ("harsh", "mild")]
    judges = [{"label": "p", "models": models, "rubric": rubric}]
    rows = [{"input": "q", "m": str(n), "slips": n, "category": f"c{n % 2}"} for n in range(4)]
    outcome = await run(
        embedded_platform, offline("m"), rows, {"metrics": [SLIPS], "judges": judges}
    )
    report = await visitor.get(f"runs/{outcome.run.id}/report")

    async def positions(words):
        [page] = await followed(visitor, report, words)
        return [int(key.partition("-")[0]) for key in rows_on(page)]

    assert await positions("slips count") == await positions("1.500") == [3, 2, 1, 0]
    assert (await positions("c1"), await positions("2.000")) == ([1, 3], [3, 1])
    assert await positions("See the samples on which the judges of p split") == [2]
    [line] = await sdk(embedded_platform).runs.samples(outcome.run.id, only="split")
    assert line.answer == "2"


async def test_samples_and_exports_tell_of_an_overrule_a_send_back_and_an_old_revision(
    embedded_platform, visitor
):
    reviewers = dict.fromkeys(("ann", "bo"), lambda text: {"scores": {"clear": 4}})
    rows, review = [{"input": "q", "m": "x"}], {"criteria": [{"name": "clear"}]}
    id = (await reviewed(embedded_platform, rows, reviewers, review)).run.id
    desk = await sdk(embedded_platform).runs.review(id)
    await desk.overrule(1, {"ratings": {"m": {"scores": {"clear": 1}, "note": "Made up"}}})
    await desk.submit_second()
    [line] = (await revision(embedded_platform, id, 2)).samples

    assert [(each.reviewer, each.note) for each in line.overruled] == [("admin", "Made up")]
    latest = words_of(await visitor.get(f"runs/{id}/samples?open=0-quiz"))
    assert "Overruled in the second review admin clear 1 Made up" in latest
    assert "first scores ann clear 4 bo clear 4" in latest
    assert not re.search("not final|has replaced", latest)
    table = await visitor.get(f"{visitor.origin}/v1/workspaces/default/runs/{id}/samples.csv")
    [row] = csv.DictReader(io.StringIO(table.content.decode("utf-8-sig"), newline=""))
    assert row["overruled"] == "admin: clear 1. Made up"
    assert row["ratings"] == "ann: clear 4\nbo: clear 4"

    await desk.overrule(1, {"send_back": "Look again"})
    await desk.submit_second()
    for view in ("report", "samples"):
        assert "not final: some cases were sent back" in words_of(
            await visitor.get(f"runs/{id}/{view}")
        )
        old = words_of(await visitor.get(f"runs/{id}/{view}?revision=1"))
        assert "revision 1 of the results, which revision 2 has replaced" in old


async def test_compare_tells_runs_of_one_name_apart_and_pairs_each_afresh(
    embedded_platform, visitor
):
    async def nightly(model, answer, build):
        rows = [{"input": "q", "reference": "yes", model: answer}]
        keys = {"name": "nightly", "labels": {"build": build}}
        return (await run(embedded_platform, offline(model), rows, **keys)).run

    old, new = await nightly("old", "yes", "7"), await nightly("m", "no", "8")
    address = f"runs/{new.id}/compare?other={old.id}&model=m&other_model=old&only=worse"
    page = await visitor.get(address)

    assert f"nightly · {old.created_at:%Y-%m-%d %H:%M} UTC · build=7 · {old.id}" in words_of(page)
    [choosing] = [
        form for form in page.text.split("<form") if re.search('<select[^>]*"other"', form)
    ]
    assert re.findall(r'name="(\w+)"', choosing.partition("</form>")[0]) == ["other", "only"]
    [key] = rows_on(page)
    opened = await visitor.get(f"{address}&open={key}")
    assert re.findall("<mark>(.*?)</mark>", opened.text) == ["no", "yes"]
    assert "A · m Wrong by accuracy" in words_of(opened) and "B · old yes" in words_of(opened)


async def test_two_runs_are_searched_sorted_and_paged_both_ways(embedded_platform, visitor):
    """Fewer slips are better. Each of two models has its own, so a sort must mix their rows."""
    source = "def score(row, answer):\n    return {'count': int(answer.split()[0])}"
    metrics = {"metrics": [SLIPS | {"adapter": {"source": source}, "range": [0, 200]}]}
    slips = {(n, m): (n * 37 + 5 * len(m)) % 101 for n in range(40) for m in ("a", "bb")}

    async def run_with(answer):
        rows = [{"input": f"q{n}", "a": answer(n, "a"), "bb": answer(n, "bb")} for n in range(40)]
        return (await run(embedded_platform, offline("a", "bb"), rows, metrics)).run.id

    new = await run_with(lambda n, m: f"{slips[n, m]} new")
    old = await run_with(lambda n, m: f"{n + 30} {'Café' if n % 4 else 'tea'}")

    async def walk(page, rel):
        pages = [page]
        while links := [each["href"] for each in elements(page, "a") if each.get("rel") == rel]:
            pages.append(page := await visitor.get(visitor.origin + links[0]))
        return pages

    def gain(n, model):
        return n + 30 - slips[n, model]

    changed = [(n, m) for m in ("a", "bb") for n in range(40) if gain(n, m)]
    hits = [(n, m) for n, m in changed if n % 4]
    for query, expected in (
        ("", changed),
        ("sort=change", sorted(changed, key=lambda each: gain(*each))),
        ("sort=-score", sorted(changed, key=lambda each: -slips[each])),
        ("sort=-change&search=CAFÉ", sorted(hits, key=lambda each: -gain(*each))),
        ("sort=other_score&search=q3", sorted(e for e in changed if str(e[0])[0] == "3")),
        ("search=nowhere", []),
    ):
        query = f"other={old}&{query}"
        pages = await walk(await visitor.get(f"runs/{new}/compare?{query}"), "next")
        keys = [key for page in pages for key in rows_on(page)]
        assert keys == [f"{n}-quiz-{model}" for n, model in expected], query
        backwards = await walk(pages[-1], "prev")
        assert [page.url for page in backwards[::-1]][1:] == [page.url for page in pages[1:]]
        assert rows_on(backwards[-1]) == rows_on(pages[0])

    page = await visitor.get(f"runs/{new}/compare?other={old}&search=tea")
    assert f"A is this run, {new}. B is the other, {old}." in words_of(page)
    [by_change] = await followed(visitor, page, " Difference")
    assert dict(by_change.url.params) == {"other": old, "search": "tea", "sort": "change"}
    [export] = [each["href"] for each in elements(by_change, "a") if ".csv" in each["href"]]
    exported = (await visitor.get(visitor.origin + export)).content.decode("utf-8-sig")
    inputs = [row["input"] for row in csv.DictReader(io.StringIO(exported, newline=""))]
    assert inputs == [f"q{key.partition('-')[0]}" for key in rows_on(by_change)] != []

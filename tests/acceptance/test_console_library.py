"""In Chromium: models, datasets and benchmarks, as their forms and pages have them."""

from base64 import b64encode

import pytest
from playwright.async_api import expect

from tests.integration.test_hub import publish
from tests.support.api import ROWS, json_lines
from tests.support.console import HOME, control, fill, follow, press
from tests.support.images import png

SOURCE = "def adapt_answer(answer, row):\n    return answer"
TASK = {"name": "sums", "dataset": "sums", "metrics": ["accuracy"]}


@pytest.fixture
def setting_overrides(tmp_path):
    return {"preset_cache": tmp_path / "server-cache"}


async def press_and_leave(page, name):
    async with page.expect_navigation():
        await press(page, name)


async def see(page, text):
    await expect(page.get_by_text(text).first).to_be_visible()


async def choose_files(page, contents):
    files = [{"name": n, "mimeType": "text/plain", "buffer": c} for n, c in contents.items()]
    await control(page, "Files").set_input_files(files)


async def test_a_key_is_kept_replaced_or_removed_and_a_body_is_tested_on_a_row(api, page, endpoint):
    await api.upload()
    body = {"query": "{{ old }} or {{ new }}?"}
    model = endpoint.model("m", protocol="custom", api_key="sk-old") | {"body": body}
    await api.ok("POST", "models", model)
    judged = TASK | {"judge": {"model": "m"}}
    await api.ok("POST", "benchmarks", {"name": "quiz", "tasks": [judged]})
    await page.goto(f"{HOME}/models/m")

    async def key_that_is_sent(button="Test connection"):
        await page.locator(".result").evaluate_all("all => all.forEach((each) => each.remove())")
        await press(page, button)
        await see(page, "Connected.")
        return endpoint.calls[-1].headers.get("Authorization")

    await press(page, "Test connection")
    await see(page, "test it on a row")
    await control(page, "Dataset").select_option("sums")
    await fill(page, {"Row": "1"})
    assert await key_that_is_sent() == "Bearer sk-old"
    assert endpoint.calls[-1].body == {"query": "5 or 4?"}

    await control(page, "API key").select_option("replace")
    await press(page, "Test connection")
    await see(page, "type the new one")
    await fill(page, {"The new one": "sk-new"})
    assert await key_that_is_sent() == "Bearer sk-new"
    await expect(control(page, "API key")).to_have_value("keep")

    await control(page, "API key").select_option("remove")
    await press(page, "Test connection")
    await expect(page.get_by_role("alert").get_by_role("link", name="quiz")).to_be_visible()
    assert await key_that_is_sent("Go on anyway") is None


async def test_a_model_signs_in_with_a_client_secret_or_a_google_key(api, page, endpoint, issuer):
    async def connect():
        await page.locator(".result").evaluate_all("all => all.forEach((each) => each.remove())")
        await press(page, "Test connection")
        await see(page, "Connected.")

    endpoint.script, client = issuer.guarding(), issuer.client()
    await api.ok("POST", "models", endpoint.model("m", api_key="sk-old"))
    await page.goto(f"{HOME}/models/m")
    await control(page, "Signs in with").select_option("client")
    labels = ["Token URL", "Client ID", "Client secret", "Token scope"]
    await fill(page, dict(zip(labels, client.values(), strict=True)))
    await connect()
    await expect(control(page, "Client secret")).to_have_value("keep")
    await fill(page, {"Calls at once": "3"})
    await connect()

    await control(page, "Signs in with").select_option("google")
    await fill(page, {"Service account key": "key.json", "Token scope": ""})
    await press(page, "Test connection")
    await see(page, "not its path")
    await fill(page, {"Service account key": issuer.google()["google_key"]})
    await connect()
    assert ["assertion" in form for form in issuer.asked] == [False, True]
    assert "PRIVATE KEY" not in await page.content()


async def test_uploads_versions_images_and_the_hub(mirror, api, page):
    await api.upload(file="first.jsonl")
    pictured = json_lines([{"input": "?", "image": b64encode(png(7)).decode()}])
    await page.goto(f"{HOME}/new/datasets")
    await fill(page, {"Name": "sums"})
    await choose_files(page, {"a.jsonl": pictured, "b.jsonl": b"{broken"})
    await press(page, "中文")
    await press(page, "English")

    await press(page, "Upload")
    await see(page, "A dataset of this name exists")
    await press(page, "Add them to that dataset")
    await see(page, "b.jsonl, line 1")
    assert (await api.ok("GET", "datasets/sums"))["version"] == 1
    await choose_files(page, {"a.jsonl": pictured, "b.jsonl": json_lines(ROWS)})
    await press_and_leave(page, "Add them to that dataset")
    assert (await api.ok("GET", "datasets/sums"))["version"] == 2
    await expect(page.get_by_alt_text("An image of this row")).to_have_js_property(
        "naturalWidth", 7
    )

    for menu, choice in (("File", "b.jsonl"), ("Version", "1")):
        async with page.expect_navigation():
            await control(page, menu).select_option(choice)
    await expect(control(page, "File").locator("option")).to_have_text(["All", "first.jsonl"])

    await api.ok("POST", "benchmarks", {"name": "quiz", "tasks": [TASK]})
    await follow(page, "Files and versions")
    for button in ("Remove", "Delete"):
        await page.get_by_role("button", name=button, exact=True).first.click()
        await expect(page.get_by_role("alert").get_by_role("link", name="quiz")).to_be_visible()
        await press(page, "Go back")
    assert (await api.ok("GET", "datasets/sums"))["version"] == 2

    publish(mirror, ["test-0.parquet", "test-1.parquet", "train-0.parquet"])
    await page.goto(f"{HOME}/new/datasets")
    await follow(page, "From the Hugging Face Hub")
    await fill(page, {"Name": "fetched", "Repository on the hub": "us/quiz"})
    await press_and_leave(page, "Fetch it")
    fetched = await api.ok("GET", "datasets/fetched")
    assert (fetched["version"], fetched["rows"]) == (1, 2)


async def test_a_published_benchmark_shows_what_was_pinned(api, page, endpoint):
    await api.upload()

    async def define(method, age):
        things = {
            "prompts": {"user": f"The {age} prompt: {{{{ input }}}}"},
            "rubrics": {"criteria": [{"name": "good", "guide": f"The {age} guide"}]},
            "models": endpoint.model("x", model=f"The {age} judge", api_key="sk-hidden"),
        }
        for kind, spec in things.items():
            await api.ok(method, kind if method == "POST" else f"{kind}/x", spec | {"name": "x"})

    await define("POST", "old")
    task = TASK | {"prompt": {"name": "x"}, "judge": {"model": "x", "rubric": "x"}}
    await api.ok("POST", "benchmarks", {"name": "quiz", "tasks": [task]})
    await page.goto(f"{HOME}/benchmarks/quiz")
    await api.ok("PUT", "benchmarks/quiz", {"description": "Changed", "tasks": [task]})
    await press(page, "Publish")
    await see(page, "This was changed after you opened the page")
    await page.reload()
    await press_and_leave(page, "Publish")
    await define("PUT", "new")

    await follow(page, "Pinned")

    for text in ("The old prompt", "The old guide", "The old judge", "sums@1"):
        await see(page, text)
    assert "The new" not in await page.content() and "sk-hidden" not in await page.content()


async def test_saving_a_form_unchanged_keeps_every_key(api, page, endpoint):
    await api.upload()
    limits = {"concurrency": 2, "rpm": 3, "tpm": 4, "timeout": 5.5, "retries": 0, "pool": "p"}
    live = endpoint.model("live", api_key="sk-1", headers={"X-A": "1"}, kind="application") | {
        "model": "served",
        "params": {"seed": None, "stop": "", "n": "7", "extra": {"a": [1]}},
        "stream": True,
        "limits": limits,
        "price": {},
        "prompt": "Say {{ input }}",
        "adapter": {"source": SOURCE},
        "capture": {"docs": "$.docs"},
        "usage_paths": {"input": "$.in", "output": "$.out"},
        "proxy": endpoint.url(),
    }
    rubric = {
        "language": "zh",
        **dict.fromkeys(("persona", "task", "strategy"), "Two\nlines"),
        **dict.fromkeys(("include_question", "include_reference"), False),
        "context": ["old", "new"],
        "criteria": [{"name": "good", "guide": "Is it?"}],
        "scale": [0, 10],
    }
    task = TASK | {
        "examples": {"count": 5},
        "metrics": ["accuracy", {"name": "f1", "label": "overlap"}],
        "judge": {"model": endpoint.model("inline", api_key="sk-2"), "rubric": rubric},
    }
    offline = {"protocol": "offline", "answers": {"sums": {"dataset": "sums@1"}}, "field": "old"}
    entries = [
        ("models", live),
        ("models", offline | {"name": "filed", "price": {"input": 2}, "params": {"seed": 1}}),
        ("prompts", {"name": "p", "system": "Be brief", "user": "\n{{ input }}\n"}),
        ("rubrics", rubric | {"name": "r"}),
        ("adapters", {"name": "a", "source": SOURCE, "file": "tidy.py"}),
        ("datasets", {"name": "d", "notes": ["One", "Two"]}),
        ("webhooks", {"name": "w", "url": endpoint.url() + "?k=1", "types": ["run.paused"]}),
        ("benchmarks", {"name": "b", "tasks": [task], "primary": "accuracy.accuracy"}),
    ]
    for kind, spec in entries:
        await api.ok("POST", kind, spec | {"description": "Kept"})
        path = f"{kind}/{spec['name']}"
        before = await api.ok("GET", path)
        await page.goto(f"{HOME}/{path}")
        await press_and_leave(page, "Save")
        assert await api.ok("GET", path) == before, path

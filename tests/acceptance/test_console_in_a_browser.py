"""The console in Chromium. After signing in, nobody types an address."""

import re

import pytest
from playwright.async_api import expect

from tests.support.api import PASSWORD, ROWS, Api, json_lines, offline_spec
from tests.support.console import control, fill, follow, opened_chromium, press, sign_in_by_token
from tests.support.conversations import converse, in_order, with_environment
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Say
from tests.support.reviewing import review_of


@pytest.fixture
async def chromium(embedded_platform):
    async with opened_chromium() as browser:
        yield browser


async def see(page, text):
    await expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


async def open_section(page, name):
    await follow(page.get_by_role("navigation", name="Sections"), name)


async def press_and_leave(page, name):
    async with page.expect_navigation():
        await press(page, name)


async def add_row(page, button):
    rows = await page.locator(".row").count()
    await press(page, f"+ {button}")
    await expect(page.locator(".row")).to_have_count(rows + 1)
    return page.locator(".added")


async def upload(page, name, rows):
    await open_section(page, "Datasets")
    await follow(page, "Upload a dataset")
    await fill(page, {"Name": name})
    file = {"name": "rows.jsonl", "mimeType": "text/plain", "buffer": json_lines(rows)}
    await control(page, "Files").set_input_files(file)
    await press_and_leave(page, "Upload")


async def test_from_adding_a_model_to_the_leaderboard(chromium, embedded_platform, endpoint):
    sums = {f"Add up {row['input']}": row["reference"] for row in ROWS}
    endpoint.script = lambda call: sums.get(call.prompt, "ready")
    page = await chromium.as_administrator(embedded_platform)

    await follow(page, "Add a model")
    await fill(page, {"Name": "adder", "URL": "nowhere", "API key": "sk-kept"})
    await fill(await add_row(page, "Add a parameter"), {"Parameter": "temperature", "Value": "0.5"})
    await press(page, "Save")
    await expect(control(page, "URL")).to_be_focused()
    await expect(control(page, "URL")).to_have_attribute("aria-invalid", "true")
    await fill(page, {"URL": endpoint.url()})
    await press_and_leave(page, "Save")
    await press(page, "Test connection")
    await see(page, "Connected.")
    assert endpoint.calls[0].headers["Authorization"] == "Bearer sk-kept"
    assert endpoint.calls[0].body["temperature"] == 0.5

    await upload(page, "sums", ROWS)
    await see(page, "3+3")

    await open_section(page, "Prompts")
    await follow(page, "Add a prompt")
    await fill(page, {"Name": "add", "User message": "Add up {{ input }}"})
    await press(page, "Preview")
    await see(page, "Add up 1+1")
    await press_and_leave(page, "Save")

    await open_section(page, "Benchmarks")
    await follow(page, "Add a benchmark")
    await fill(page, {"Name": "arithmetic", "Task name": "sums"})
    await control(page, "Prompt").select_option(label="add")
    await add_row(page, "Add a metric")
    await press_and_leave(page, "Save")
    await press_and_leave(page, "Publish")

    await follow(page, "Run it")
    await fill(await add_row(page, "Add another model"), {"Name in the report": "last-release"})
    await control(page, "Answer column").select_option("old")
    await press(page, "Estimate")
    await see(page, "sums: 3 samples")
    assert len(endpoint.calls) == 1
    await press_and_leave(page, "Start the run")

    await follow(page, "Read the report")  # The link appears without a reload.
    await expect(page.locator(".plot svg").first).to_be_visible()
    await follow(page, "Samples")
    async with page.expect_navigation():
        await control(page, "Show").select_option(label="Wrong answers")
    await see(page, "2 samples")
    await follow(page, "Overview")
    await follow(page, "See the leaderboard")
    rows = [re.compile(r"adder.*100\.0%", re.S), re.compile(r"last-release.*33\.3%", re.S)]
    await expect(page.locator("tbody tr")).to_have_text(rows)

    await press(page, "Light / dark")
    await press_and_leave(page, "中文")
    await see(page, "排行榜")
    await expect(page.locator("html")).to_have_attribute("data-theme", "dark")


GOOD, BAD = "😀\r\nParis, <b>surely</b>", "<img src=x onerror=alert(1)>Lyon"
CAPITALS = [{"input": f"Question {n}", "good": GOOD, "bad": BAD} for n in (1, 2, 3)]


async def start_a_blind_review(page):
    for name in ("ann", "bob"):
        await open_section(page, "Settings")
        await follow(page, "Add a member")
        await fill(page, {"Name": name, "Password": PASSWORD})
        await control(page, "Role").select_option(label="Reviewer")
        await press_and_leave(page, "Save")
    await upload(page, "capitals", CAPITALS)
    await open_section(page, "Runs")
    await follow(page, "New run")
    await fill(page, {"Name": "taste", "Task name": "capitals"})
    await fill(page, {"Name in the report": "model-good"})
    await control(page, "Answer column").select_option("good")
    row = await add_row(page, "Add another model")
    await fill(row, {"Name in the report": "model-bad"})
    await control(row, "Answer column").select_option("bad")
    await press(page, "+ Add a human review")
    await fill(page, {"Criterion": "right"})
    await control(page, "ann").check()
    await control(page, "bob").check()
    await press_and_leave(page, "Start the run")
    await see(page, "Awaiting review")


def answer(page, text):
    return page.locator(".answer").filter(has=page.locator(".text", has_text=text))


async def score(page, **by_text):
    for text, value in by_text.items():
        await answer(page, text).get_by_role("radio", name=str(value)).check()


async def key_to_leave(page, key):
    async with page.expect_navigation():
        await page.keyboard.press(key)


async def review_with_the_mouse(page):
    await see(page, BAD)
    assert "model-" not in await page.content()
    await score(page, Paris=3, Lyon=1)
    await fill(answer(page, "Lyon"), {"Note": "Not the capital"})
    await answer(page, "Paris").locator(".text").dblclick(position={"x": 15, "y": 38})
    await press(answer(page, "Paris"), "Highlight the selection")
    await fill(page, {"Comment": "The key word"})
    await follow(page, "Save and next")
    await score(page, Paris=5, Lyon=1)
    await page.get_by_label("Doubtful").check()

    await follow(page, "Previous")
    await expect(control(answer(page, "Lyon"), "Note")).to_have_value("Not the capital")
    await expect(page.locator("mark")).to_have_text("Paris")
    await score(page, Paris=5)
    await follow(page, "Save and next")
    await expect(page.get_by_label("Doubtful")).to_be_checked()
    await follow(page, "Save and next")
    await page.get_by_label("Void").check()
    await follow(page, "Finish")


async def review_with_the_keyboard(page):
    for _ in CAPITALS:
        for text in await page.locator(".answer .text").all_text_contents():
            await page.keyboard.press("5" if text == GOOD else "1")
        for key in ("t", "x", "Shift+ArrowRight", "h", "Escape"):
            await page.keyboard.press(key)
        await expect(page.locator("mark")).to_have_text(re.compile("^(😀|<)$"))
        await key_to_leave(page, "j")


async def test_a_blind_review_by_two_reviewers_and_a_second_review(chromium, embedded_platform):
    lead = await chromium.as_administrator(embedded_platform)
    await start_a_blind_review(lead)

    for name, review in [("ann", review_with_the_mouse), ("bob", review_with_the_keyboard)]:
        page = await chromium.as_member(embedded_platform, name, PASSWORD)
        await follow(page, "taste")
        await follow(page, "Start reviewing")
        await review(page)
        await press_and_leave(page, "Submit my review")

    await follow(lead, "Overview")
    await follow(lead, "Read the report")
    scores = lead.locator(".scores tr", has_text="reviewers' right").locator(".name")
    await expect(scores).to_have_text(["5.000", "1.000"])

    await follow(lead, "Review")
    await follow(lead, "Second review")
    questions = lead.locator("tbody .clipped")
    await expect(questions).to_have_text(["Question 2", "Question 3", "Question 1"])
    await follow(lead, "Case 1")
    await see(lead, "Not the capital")
    await expect(lead.locator(".quoted", has_text="The key word").locator("q")).to_have_text(
        "Paris"
    )
    await score(lead, Lyon=3)
    await follow(lead, "Finish")
    await press_and_leave(lead, "Submit the second review")
    await follow(lead, "Read the report")
    await see(lead, "Revision 2.")
    await expect(scores).to_have_text(["5.000", "2.000"])


async def test_what_is_typed_while_the_network_is_away_survives_the_tab(
    chromium, embedded_platform
):
    async with Api(embedded_platform) as api:
        await api.upload()
        await api.ok("POST", "members", {"name": "ann", "role": "reviewer", "password": PASSWORD})
        review = review_of("ann", criteria=[{"name": "right", "scale": [0, 100]}], sample=1)
        run = await api.run(offline_spec({"review": review}), "awaiting_review")
    page = await chromium.as_member(embedded_platform, "ann", PASSWORD)
    await follow(page, "eval")
    await follow(page, "Start reviewing")

    await page.context.set_offline(True)
    await page.keyboard.type("75")
    await page.locator("[data-number]").last.fill("75")
    await see(page, "The server is away.")
    await page.close()
    await page.context.set_offline(False)
    again = await page.context.new_page()
    await again.goto(page.url)
    await follow(again, "Finish")
    await press_and_leave(again, "Submit my review")

    assert (await finish_eval(embedded_platform, run)).figure("review.right", "old").value == 75


async def test_saving_a_form_untouched_changes_nothing(chromium, embedded_platform, endpoint):
    """Also what was written through the API in a shape that the form does not offer."""
    model = endpoint.model(
        "a/b {c}",
        "custom",
        api_key="sk-1",
        headers={"X-Token": "t"},
        params={"stop": ["\n"], "seed": 7, "user": "7"},
        limits={"timeout": 1.5},
        prompt={"system": "Be brief."},
    )
    task = {
        "name": "sums",
        "dataset": "sums@1",
        "files": ["rows.jsonl"],
        "fields": {"input": "$.input"},
        "prompt": "{{ input }}=",
        "metrics": [
            {"name": "long_bench", "language": "zh"},
            {"label": "own", "adapter": {"source": "def score(row, answer):\n    return {}"}},
        ],
        "judge": {"model": endpoint.model(), "rubric": {"criteria": [{"name": "tone"}]}},
        "review": review_of("ann", blind=False, sample=2),
    }
    server = {"mcp": endpoint.url(), "headers": {"X-Key": "k"}, "verify": "grade", "ends": ["bye"]}
    agent = {
        "name": "agent",
        "dataset": "sums@1",
        "fields": {"turns": "turns"},
        "metrics": [{"name": "f1", "per_turn": True}],
        "judge": {"model": endpoint.model(), "per_turn": True},
        "environment": server | {"timeout": 2.5, "range": [0, 10]},
        "user": {"model": endpoint.model(api_key="k"), "prompt": "Say BYE", "stop": "BYE"},
        "max_calls": 7,
    }
    mocked = {
        "name": "mocked",
        "dataset": "sums@1",
        "tools": [{"name": "add"}],
        "environment": {
            "adapter": {"source": "def call_tool(a, b, c, d):\n    return 1"},
            "verify": "v",
        },
    }
    benchmark = {"name": "b", "tasks": [task, agent, mocked]}
    page = await chromium.as_administrator(embedded_platform)
    async with Api(embedded_platform) as api:
        await api.upload()
        await api.token("ann", "reviewer")
        for kind, entry in [("models", model), ("benchmarks", benchmark)]:
            before = await api.ok("POST", kind, entry)
            await open_section(page, kind.title())
            await follow(page, entry["name"])
            await press_and_leave(page, "Save")
            assert await api.every_item(kind) == [before]


async def test_a_transcript_is_a_dialogue_in_a_blind_review_the_samples_and_the_report(
    chromium, embedded_platform, endpoint, tool_server, tmp_path
):
    look = Say("<b>One moment</b>", tool_calls=[("look", {"shelf": 7})], reasoning="Best check")
    endpoint.script = in_order(look, "It is in")
    environment = with_environment(tool_server, "look")
    tool_server.script = lambda use: {"reward": 0} if use.name == "grade" else "On the shelf"
    model = endpoint.model("model-seven", prompt={"system": "You are model-seven"})
    task = {"environment": environment, "review": review_of("ann", criteria=[{"name": "right"}])}
    async with Api(embedded_platform) as api:
        await api.ok("POST", "members", {"name": "ann", "role": "reviewer", "password": PASSWORD})
    run = (await converse(embedded_platform, model, [{"input": "Is it in?"}], **task)).run

    async def read_the_dialogue(page):
        await see(page, "<b>One moment</b>")
        folds = {
            "Reasoning": "Best check",
            "Calls look": '{"shelf": 7}',
            "Result of look": "On the shelf",
        }
        for title, text in folds.items():
            await expect(page.get_by_text(text)).to_be_hidden()
            await page.locator(".dialogue").get_by_text(title).click()
            await see(page, text)

    page = await chromium.as_member(embedded_platform, "ann", PASSWORD)
    await follow(page, "eval")
    await follow(page, "Start reviewing")
    await read_the_dialogue(page)
    assert not re.search("model-seven|call_0", await page.content())
    await score(page, **{"It is in": 4})
    await follow(page, "Finish")
    await press_and_leave(page, "Submit my review")
    await finish_eval(embedded_platform, run.id)

    page = await chromium.as_administrator(embedded_platform)
    await open_section(page, "Runs")
    await follow(page, "eval")
    await follow(page, "Samples")
    await page.locator("[data-row]").click()
    await read_the_dialogue(page)
    file = await sdk(embedded_platform).runs.export_report(run.id, tmp_path / "report.html")
    await page.goto(file.as_uri())
    await read_the_dialogue(page)


async def test_a_form_outlives_its_session(chromium, embedded_platform):
    page = await chromium.as_administrator(embedded_platform)
    await open_section(page, "Prompts")
    await follow(page, "Add a prompt")
    await fill(page, {"Name": "kept", "User message": "Be brief. {{ input }}"})
    await page.context.clear_cookies()

    await press(page, "Save")
    async with page.context.expect_page() as opened:
        await page.get_by_role("link", name="Sign in on a new tab").click()
    await sign_in_by_token(await opened.value, embedded_platform.admin_token)
    await press_and_leave(page, "Save")

    async with Api(embedded_platform) as api:
        assert (await api.ok("GET", "prompts/kept"))["user"] == "Be brief. {{ input }}"


class TestWithPresetsInAFolder:
    @pytest.fixture
    def setting_overrides(self, tmp_path):
        exam = tmp_path / "presets" / "test" / "sums_test.csv"
        exam.parent.mkdir(parents=True)
        exam.write_text("".join(f"{n}+1?,{n + 1},x,y,z,A\n" for n in range(100)))
        return {"preset_source": str(exam.parents[1]), "preset_cache": tmp_path / "cache"}

    async def test_a_gated_run_pauses_at_its_budget_and_then_stops_early(
        self, chromium, embedded_platform, endpoint
    ):
        endpoint.script = lambda call: "Answer: A" if call.model == "able" else "Answer: B"
        async with Api(embedded_platform) as api:
            for name in ("able", "weak"):
                await api.ok("POST", "models", endpoint.model(name))
        page = await chromium.as_administrator(embedded_platform)

        await follow(page, "New run")
        await add_row(page, "Add another model")
        await control(page, "Preset").select_option("mmlu")
        for box in ("Budget:", "Stop early", "Gates:"):
            await page.get_by_text(box).click()
        await fill(page, {"Task name": "exam", "Calls": "5", "Figure to watch": "choice.accuracy"})
        await control(page, "Stop when").select_option(label="Two models are told apart")
        gate = await add_row(page, "Add a gate")
        await fill(gate, {"Figure": "choice.accuracy", "Model": "able"})
        await control(gate, "Or not worse than").select_option(label="weak")
        await press_and_leave(page, "Start the run")
        await see(page, "The budget is spent.")
        assert len(endpoint.calls) == 5

        await follow(page, "Resume")
        await fill(page, {"Calls": "500"})
        await press_and_leave(page, "Go on under this budget")
        await follow(page, "Read the report")
        await see(page, "Stopped early")
        await see(page, "Every gate passed.")


async def test_a_draft_keeps_its_examples_choices_and_params(chromium, embedded_platform):
    examples = {"dataset": "sums", "count": 2, "by": "category", "as": "text", "answer": "{{ id }}"}
    task = {"name": "t", "dataset": "sums", "choices": "options", "params": {"seed": 1}}
    async with Api(embedded_platform) as api:
        await api.upload()
        tasks = [task | {"examples": examples}]
        draft = await api.ok("POST", "benchmarks", {"name": "draft", "tasks": tasks})
        page = await chromium.as_administrator(embedded_platform)
        await open_section(page, "Benchmarks")
        await follow(page, "draft")

        await fill(page, {"Description": "changed"})
        await press_and_leave(page, "Save")

        assert await api.ok("GET", "benchmarks/draft") == draft | {"description": "changed"}

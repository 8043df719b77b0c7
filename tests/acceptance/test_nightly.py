"""Ten builds, of which the seventh is worse; and the files of the how-to pages."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

from playwright.async_api import expect

from tests.support.api import Api, json_lines
from tests.support.command import evalbus
from tests.support.console import follow, opened_chromium
from tests.support.evals import finish_eval, sdk

ROOT = Path(__file__).parents[2]
NIGHTLY = ROOT / "examples" / "nightly"
ALWAYS_WRONG, BROKEN = set(range(0, 500, 10)), set(Random(7).sample(range(1, 500, 2), 40))


def wrong_in(build):
    """From one build to the next a few other samples flip too, by chance."""
    by_chance = {2 + 10 * Random(build).randrange(50), 4 + 10 * Random(-build).randrange(50)}
    return ALWAYS_WRONG | (BROKEN if build >= 7 else set()) | (by_chance if build != 7 else set())


def answer(call):
    return "no" if int(call.prompt) in wrong_in(int(call.model)) else "yes"


async def test_the_seventh_of_ten_builds_is_found(
    embedded_platform, endpoint, tmp_path, monkeypatch
):
    platform, client, endpoint.script = embedded_platform, sdk(embedded_platform), answer
    folder = shutil.copytree(NIGHTLY, tmp_path / "nightly")
    rows = [{"id": n, "input": str(n), "reference": "yes"} for n in range(500)]
    rows = [row | {"category": "billing" if row["id"] % 10 == 6 else "other"} for row in rows]
    (folder / "faq.jsonl").write_bytes(json_lines(rows))
    for name, value in {"BRANCH": "main", "MODEL_URL": endpoint.url()}.items():
        monkeypatch.setenv(name, value)
    for build in range(1, 11):
        monkeypatch.setenv("BUILD", str(build))
        if build == 7:
            check = await asyncio.to_thread(check_script, folder, platform)
        else:
            await finish_eval(platform, (await client.runs.create(folder / "eval.yaml")).id)
    runs = [run.id for run in reversed(await client.runs.list())]
    sixth, seventh = runs[5:7]
    flipped = [str(n) for n in sorted(BROKEN)]

    async with Api(platform) as api:
        points = await api.every_item("history", figure="accuracy.accuracy", label="branch=main")
        listed = await api.every_item(
            f"runs/{seventh}/compare/{sixth}/samples", only="worse", limit=15
        )
    gates = [(await client.runs.report(run)).gates[0].outcome for run in runs]
    assert [(p["run"], p["change"]) for p in points if p["change"]] == [(seventh, "worse")]
    assert gates == ["undecided", *["passed"] * 5, *["failed"] * 4]
    assert [(s["id"], s["answer"], s["other_answer"]) for s in listed] == [
        (n, "no", "yes") for n in flipped
    ]

    assert check.returncode == 1 and f"Worse than in run {sixth}" in check.stderr
    assert f"support-bot: accuracy.accuracy not worse than support-bot@{sixth}" in check.stdout
    [marked] = [line for line in check.stdout.splitlines() if "Worse (Against" in line]
    assert seventh in marked and "build=7" in marked
    command = ("runs", "compare", seventh, sixth, "--only", "worse", "--json")
    printed = await asyncio.to_thread(evalbus, *command, cwd=folder, server=platform)
    assert [sample["id"] for sample in json.loads(printed.stdout)] == flipped

    async with opened_chromium() as chromium:
        page = await chromium.as_administrator(platform)
        await follow(page, "History")
        await expect(page.locator("svg circle")).to_have_count(10)
        await expect(page.get_by_role("row").filter(has_text="Worse")).to_contain_text(seventh)
        await follow(page, "Worse")
        ids = page.locator("tr[data-row] .id .code")
        shown = await ids.all_inner_texts()
        await follow(page, "Next page")
        assert shown + await ids.all_inner_texts() == flipped


def check_script(folder, platform):
    server = {"EVALBUS_URL": platform.url, "EVALBUS_TOKEN": platform.admin_token}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | server | {"PATH": path}
    return subprocess.run(
        ["sh", "check.sh"], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_pytest_example_passes(tmp_path):
    example = shutil.copy(ROOT / "examples" / "test_support_bot.py", tmp_path)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done = subprocess.run(
        [sys.executable, "-m", "pytest", example],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )

    assert "1 passed" in done.stdout, done.stdout


def test_the_how_to_pages_show_these_very_files():
    pages = {"nightly": NIGHTLY.iterdir(), "python": [ROOT / "examples" / "test_support_bot.py"]}
    for page, files in pages.items():
        text = (ROOT / "docs" / "how-to" / f"{page}.md").read_text()
        assert all(file.read_text() in text for file in files)

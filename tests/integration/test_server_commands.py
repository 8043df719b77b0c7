"""The commands for everyday jobs on a server."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from evalbus import InvalidInputError
from evalbus.commands.app import app
from evalbus.embedded import serving_in_thread
from tests.support import api
from tests.support.command import started, wait_until
from tests.support.console import Visitor
from tests.support.evals import write_eval
from tests.support.fake_protocols import Fail

ROWS = [{"input": word, "reference": word} for word in ("one", "[two]", "三")]
TASK = {"name": "echo", "files": ["rows.jsonl"], "metrics": ["accuracy"]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving_in_thread(tmp_path / "store") as server:
        monkeypatch.setenv("EVALBUS_URL", server.url)
        monkeypatch.setenv("EVALBUS_TOKEN", server.admin_token)
        yield server


@pytest.fixture
def file(tmp_path):
    return lambda content: write_eval(tmp_path, content, {"rows.jsonl": ROWS})


def command(*arguments, status=0, typed=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def text(*arguments, **options):
    return command(*arguments, **options).stdout


def data(*arguments, **options):
    return json.loads(text(*arguments, "--json", **options))


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("models", {"protocol": "offline", "answers": "rows.jsonl"}),
        ("prompts", {"user": "{{ input }}"}),
        ("rubrics", {"criteria": [{"name": "tone"}]}),
        ("adapters", {"source": "def adapt_row(row):\n    return row"}),
        ("datasets", {}),
        ("benchmarks", {"tasks": [TASK]}),
        ("webhooks", {"url": "${EVALBUS_URL}/unused"}),
    ],
)
def test_an_entry_is_created_changed_shown_and_deleted(server, file, kind, entry):
    entry = {"name": "first", **entry}
    assert data(kind, "create", file(entry))["name"] == "first"
    command(kind, "create", file(entry | {"description": "[new]"}), "--replace")
    assert "description: '[new]'" in text(kind, "get", "first")
    assert "first" in text(kind, "list")
    assert data(kind, "delete", "first") == {"deleted": "first"}
    assert "first" not in [each["name"] for each in data(kind, "list")]


def test_a_benchmark_is_published_run_and_ranked(server, file, endpoint):
    command("models", "create", file(endpoint.model("echo")))
    assert data("models", "test", "echo")["ok"]
    command("benchmarks", "create", file({"name": "words", "tasks": [TASK]}))
    assert data("benchmarks", "publish", "words")["status"] == "published"
    run = data("run", file({"models": ["echo"], "benchmark": "words", "labels": {"n": "1"}}))["id"]

    row = text("benchmarks", "leaderboard", "words").strip().splitlines()[-1].split()
    assert row[:2] == ["1", "echo"] and row.count("100.0%") == 2  # overall, and on its task
    assert [each["id"] for each in data("runs", "list", "--label", "n=1")] == [run]
    assert "[two]" in text("runs", "samples", run)
    assert "cannot tell" in text("runs", "compare", run, run)
    endpoint.script = lambda call: Fail(401)
    assert "401" in text("models", "test", "echo", status=3)


def test_a_run_is_resumed_retried_rescored_and_saved(server, file, endpoint, tmp_path):
    endpoint.script = lambda call: Fail(400) if call.prompt == "三" else call.prompt
    spec = {"models": [endpoint.model()], "tasks": [TASK], "budget": {"calls": 1, "tokens": 9000}}
    run = data("run", file(spec), status=3)["id"]
    assert data("runs", "resume", run, "--calls", 9, "--wait")["results"][0]["errors"] == 1
    assert data("runs", "get", run)["budget"] == {"calls": 9, "tokens": 9000, "cost": None}
    assert "HTTP 400" in text("runs", "report", run)

    endpoint.script = lambda call: call.prompt
    assert data("runs", "retry", run, "--wait")["results"][0]["errors"] == 0
    command("runs", "rescore", run, file({"tasks": [{"name": "echo", "metrics": ["f1"]}]}))
    assert "f1.recall" in text("runs", "wait", run, "--out", tmp_path / "out")
    command("runs", "samples", run, "--export", tmp_path / "out" / "samples.xlsx")
    assert len(list((tmp_path / "out").iterdir())) == 6
    assert "resumed the run" in text("runs", "log", run)
    with started("events", "--after", 0, "--json", cwd=tmp_path, server=server) as events:
        assert json.loads(events.stdout.readline())["type"] == "run.queued"
    assert data("runs", "delete", run) == {"deleted": run}


def test_a_run_that_awaits_review_says_how_to_go_on(server, file, endpoint):
    command("members", "create", "ann", "--role", "reviewer", typed="a long password\n")
    review = {"criteria": [{"name": "tone"}], "reviewers": ["ann"]}
    spec = {"models": [endpoint.model()], "tasks": [TASK | {"review": review}]}
    result = command("run", file(spec), "--json", status=3)
    run = json.loads(result.stdout)
    assert run["status"] == "awaiting_review"
    assert server.url in result.stderr and f"evalbus runs wait {run['id']}" in result.stderr
    assert data("runs", "cancel", run["id"])["status"] == "cancelled"


def test_a_run_that_a_monthly_cap_paused_says_that_it_goes_on_by_itself(server, file, endpoint):
    server.backends.settings.adopt_runs = True  # As under `evalbus serve`.
    command("spending", "cap", "--calls", 1)
    spec = {"models": [endpoint.model()], "tasks": [TASK]}
    result = command("run", file(spec), "--json", status=3)
    run = json.loads(result.stdout)["id"]
    assert f"evalbus runs wait {run}" in result.stderr and "--resume" not in result.stderr
    command("spending", "cap", "--lift")
    wait_until(lambda: data("runs", "get", run)["status"] != "paused")
    assert data("runs", "wait", run)["status"] == "completed"


def test_a_members_role_changes_with_or_without_the_password(server):
    async def signs_in(password):
        async with Visitor(server) as visitor:
            return (await visitor.sign_in_as("eve", password)).status_code == 200

    def role_with(password):
        return data("members", "get", "eve")["role"] if asyncio.run(signs_in(password)) else None

    create = ("members", "create", "eve", "--role")
    command(*create, "viewer", "--keep-password", status=2)
    for nothing in ("", "\n"):
        assert "has no password" in command(*create, "viewer", typed=nothing, status=2).stderr
    assert command(*create, "viewer", typed="the first password\n").stderr == ""
    command(*create, "reviewer", "--replace", typed="\n")
    assert role_with("the first password") == "reviewer"
    command(*create, "developer", "--replace", "--keep-password")
    assert role_with("the first password") == "developer"
    command(*create, "admin", "--replace", typed="the second password\n")
    assert (role_with("the first password"), role_with("the second password")) == (None, "admin")


def test_a_team_gets_a_workspace_a_token_and_data(server, file, tmp_path, monkeypatch):
    file({})
    command("workspaces", "create", "team")
    monkeypatch.setenv("EVALBUS_WORKSPACE", "team")
    token = data("tokens", "create", "ci", "--role", "developer")["token"]
    with monkeypatch.context() as as_ci:
        as_ci.setenv("EVALBUS_TOKEN", token)
        assert data("workspaces", "list") == [{"name": "team"}]
        assert data("datasets", "upload", "words", tmp_path / "rows.jsonl")["rows"] == 3
        assert "三" in text("datasets", "rows", "words")
        assert [each["version"] for each in data("datasets", "versions", "words")] == [1]
    command("tokens", "revoke", "ci")
    assert data("tokens", "list") == []


def test_the_listings_need_no_server_and_the_rest_say_so():
    assert "rouge_l" in text("metrics")
    assert "gsm8k" in [preset["name"] for preset in data("presets")]
    assert text("--version").startswith("evalbus 0.")
    with pytest.raises(InvalidInputError, match="EVALBUS_URL"):
        command("runs", "list")


def test_spending_is_capped_and_shown_and_runs_are_kept(server, file, endpoint):
    command("spending", "cap", "--calls", 2, "--ceiling")
    command("spending", "cap", "--calls", 9)
    assert "Allowed in a month: calls 2, tokens 500." in text("spending", "cap", "--tokens", 500)
    assert data("spending", "cap") == {"calls": 9, "tokens": 500, "cost": None}
    spec = file({"models": [endpoint.model("bot")], "tasks": [TASK]})
    assert "the workspace's ceiling of 2 calls" in command("run", spec, status=3).output
    assert "bot" in text("spending", "get")

    command("spending", "cap", "--lift", "--ceiling")
    command("run", spec, "--resume")
    assert data("spending", "get")["total"]["calls"] == len(ROWS)

    [run] = data("runs", "list")
    assert data("runs", "keep", run["id"])["keep"]
    assert not data("runs", "keep", run["id"], "--off")["keep"]
    assert data("retention", "set", 30, "--dry-run") == {"runs": 0}
    assert text("retention", "get") == "No run expires.\n"
    assert text("retention", "set", 30) == "A run expires 30 days after its end.\n"
    assert data("retention", "off") == {"days": None}


def test_wrong_rows_are_added_edited_and_compared(server, tmp_path):
    spec = api.offline_spec({"dataset": None, "files": ["rows.jsonl"]})
    command("run", write_eval(tmp_path, spec, {"rows.jsonl": api.ROWS}))
    [run] = data("runs", "list")
    add = ("datasets", "add", "regress", "--from-run", run["id"], "--only", "wrong")
    assert text(*add) == "2 added. regress@1 has 2 rows.\n"
    assert text(*add) == "No row changed, 2 there already. regress@1 has 2 rows.\n"

    edit = ("datasets", "edit", "regress", "--id")
    command(*edit, "2", "--set", "reference=04.0", "--set-json", "tags=[1]")
    command(*edit, "3", "--drop")
    with pytest.raises(InvalidInputError, match="no row has the id"):
        command(*edit, "3", "--drop")
    command(*edit, "2", "--drop", "--set", "a=b", status=2)
    [row] = data("datasets", "rows", "regress")
    assert row["cells"] == api.ROWS[1] | {"reference": "04.0", "tags": [1]}

    lines = [line.split() for line in text("datasets", "diff", "regress", 1, 3).splitlines()]
    assert ["2", "changed", "reference", "4", "04.0"] in lines
    first = data("datasets", "diff", "regress", 1, "--limit", 1)
    assert (len(first["items"]), first["changed"], first["dropped"]) == (1, 1, 1)

    misspelt = command(*edit, "2", "--set", "Referense=571").stderr
    assert misspelt == "The column 'Referense' is new in added.jsonl. Did you mean 'reference'?\n"
    files = [tmp_path / "added.jsonl", tmp_path / "rows.jsonl"]
    files[0].write_bytes(files[1].read_bytes())
    assert (
        "regress@4 still has the edits" in command("datasets", "upload", "regress", *files).stderr
    )
    assert command("datasets", "upload", "regress", *files).stderr == ""

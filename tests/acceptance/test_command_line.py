"""`evalbus init` and `evalbus run`, embedded, as a user's shell sees them."""

import json
from xml.etree import ElementTree

import pytest

from tests.support.command import evalbus
from tests.support.evals import write_eval
from tests.support.fake_protocols import Fail

ROWS = [{"input": str(number), "reference": str(number)} for number in range(10)]
TASK = {"name": "echo", "files": ["rows.jsonl"], "metrics": ["accuracy"]}


@pytest.fixture
def run(tmp_path, endpoint):
    def run(*flags, rows=ROWS, environment=None, **keys):
        spec = {"models": [endpoint.model()], "tasks": [TASK]} | keys
        file = write_eval(tmp_path / "evals", spec, {"rows.jsonl": rows}).relative_to(tmp_path)
        return evalbus("run", file, *flags, cwd=tmp_path, environment=environment)

    return run


def test_the_quickstart_runs_as_it_is_and_saves_its_results(tmp_path):
    assert evalbus("init", "demo", cwd=tmp_path).returncode == 0
    result = evalbus("run", "demo/eval.yaml", "--out", "out/today", cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert "91.7% [74.2%, 97.7%]" in result.stdout
    assert "example-careful is better than example-hasty" in result.stdout
    assert "Scored 48/48" in result.stderr
    out = tmp_path / "out" / "today"
    assert json.loads((out / "report.json").read_text())["status"] == "completed"
    assert len((out / "samples.jsonl").read_text().splitlines()) == 48
    assert all("example-hasty" in (out / f"report.{kind}").read_text() for kind in ("html", "md"))
    assert "http" not in (out / "report.md").read_text()  # Its server is gone, so it has no link.
    assert ElementTree.parse(out / "report.xml").findall(".//testcase")


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "answers.jsonl").write_text("mine")
    result = evalbus("init", cwd=tmp_path)
    assert result.returncode == 2 and "answers.jsonl exists already" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_ten_models_run_together_and_a_failed_gate_exits_with_1(run, endpoint):
    endpoint.script = lambda call: call.prompt if call.prompt < call.model else "wrong"
    result = run(
        "--json",
        models=[endpoint.model(str(skill)) for skill in range(10)],
        gates=[{"figure": "accuracy.accuracy", "min": 0.5}],
    )
    report = json.loads(result.stdout)
    assert result.returncode == 1
    values = [each["metrics"]["accuracy"]["accuracy"]["value"] for each in report["results"]]
    assert values == pytest.approx([skill / 10 for skill in range(10)])
    assert (len(report["comparisons"]), len(endpoint.calls)) == (45, 100)


def test_a_stopped_model_exits_with_3_and_shows_its_cause_but_not_its_key(run, endpoint):
    endpoint.script = lambda call: Fail(401, "[/bad] key\x1b[2J")
    result = run(models=[endpoint.model(api_key="${KEY}")], environment={"KEY": "sk-hush-hush"})
    assert result.returncode == 3
    assert endpoint.calls[0].headers["Authorization"] == "Bearer sk-hush-hush"
    assert "401" in result.stderr and "[/bad] key" in result.stderr
    assert not any(text in result.stdout + result.stderr for text in ("sk-hush-hush", "\x1b"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"limt": 5}, "evals/eval.json, line 1: limt: unknown key; did you mean 'limit'?"),
        ({"tasks": [TASK | {"metrics": ["acuracy"]}]}, "line 1: tasks[0].metrics[0]"),
        ({"rows": '{"input": "1", "reference": "1"}\n{"input": \n'}, "evals/rows.jsonl, line 2"),
        ({"rows": [*ROWS, {"input": "no reference"}]}, "rows.jsonl, line 11"),
    ],
    ids=["a key", "a metric", "a row", "a reference"],
)
def test_bad_input_exits_with_2_before_any_call(run, endpoint, change, message):
    result = run(**change)
    assert (result.returncode, result.stdout, endpoint.calls) == (2, "", [])
    assert message in result.stderr


def test_an_out_folder_that_cannot_be_made_is_refused_before_any_call(run, endpoint):
    result = run("--out", "evals/rows.jsonl/out")
    assert (result.returncode, endpoint.calls) == (2, [])


def test_a_dry_run_shows_the_first_request_and_calls_nothing(run, endpoint):
    model = endpoint.model(api_key="sk-hush-hush", price={"input": 1, "output": 2})
    result = run("--dry-run", models=[model], prompt="Repeat {{ input }}", repeats=3)
    assert (result.returncode, endpoint.calls) == (0, [])
    assert '"content": "Repeat 0"' in result.stdout and "sk-hush-hush" not in result.stdout
    [total] = [line.split() for line in result.stdout.splitlines() if line.startswith("Total")]
    assert total[1] == "30"


def test_a_bad_setting_is_named(tmp_path):
    result = evalbus("serve", cwd=tmp_path, environment={"EVALBUS_MAX_CALLS": "many"})
    assert result.returncode == 2 and "EVALBUS_MAX_CALLS" in result.stderr

"""Maths, instruction following and code, in whole runs over public files."""

import gzip
import json

import pytest
import yaml

from evalbus_scorer.metrics.ifeval import verdicts
from evalbus_shared.presets import pins
from tests.support.command import evalbus
from tests.support.evals import run_eval
from tests.support.mirror import put

SAVED = [{"name": "saved", "protocol": "offline", "field": "response"}]


def lines_of(path):
    text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
    return [json.loads(line) for line in text.split("\n") if line]


def right_of(figure):
    return round(figure.value * figure.n), figure.n


async def scored(platform, metric, **rows_by_task):
    tasks = [
        {"name": name, "files": [f"{name}.jsonl"], "metrics": [metric]} for name in rows_by_task
    ]
    files = {f"{name}.jsonl": rows for name, rows in rows_by_task.items()}
    return await run_eval(platform, {"models": SAVED, "tasks": tasks}, files)


async def test_math(embedded_platform, public_data):
    replies = [
        {"reference": row["answer"], "response": reply}
        for row in lines_of(public_data / "math/qwen_math_cot_100.jsonl")
        for reply in row["response"]
    ]
    solutions = [
        {"reference": row["answer"], "response": row["solution"]}
        for row in lines_of(public_data / "math/math500.jsonl")
    ]
    outcome = await scored(embedded_platform, "math", replies=replies, solutions=solutions)
    assert right_of(outcome.figure("math.accuracy", task="replies")) == (737, 800)
    assert right_of(outcome.figure("math.accuracy", task="solutions")) == (500, 500)


async def test_ifeval(embedded_platform, public_data):
    folder = public_data / "ifeval"
    strict, loose = (lines_of(folder / f"gpt4_{kind}.jsonl") for kind in ("strict", "loose"))
    inputs = {row["prompt"]: row for row in lines_of(folder / "input_data_540.jsonl")}
    rows = [inputs[line["prompt"]] | {"response": line["response"]} for line in strict]

    outcome = await scored(embedded_platform, "ifeval", t=rows)

    ours = [verdict for row in rows for verdict in verdicts(row, row["response"])]
    for kind, published in {"strict": strict, "loose": loose}.items():
        prompts = [line.scores["ifeval"][f"prompt_{kind}"] for line in outcome.samples]
        agreeing = sum(
            a == b["follow_all_instructions"] for a, b in zip(prompts, published, strict=True)
        )
        own = [each.is_followed_loosely if kind == "loose" else not each.breach for each in ours]
        theirs = [verdict for line in published for verdict in line["follow_instruction_list"]]
        same = sum(a == b for a, b in zip(own, theirs, strict=True))
        assert agreeing >= 0.99 * 540 and same >= 0.99 * 832
        assert right_of(outcome.figure(f"ifeval.instruction_{kind}")) == (sum(own), 832)


async def test_humaneval(embedded_platform, public_data):
    problems = lines_of(public_data / "humaneval/HumanEval.jsonl.gz")
    canonical = [row | {"response": row["canonical_solution"]} for row in problems]
    gpt4 = [
        row | {"response": row["solution"]}
        for row in lines_of(public_data / "humaneval/gpt4_solutions.jsonl")
    ]
    outcome = await scored(embedded_platform, "code", canonical=canonical, gpt4=gpt4)
    assert right_of(outcome.figure("code.passed", task="canonical")) == (164, 164)
    assert right_of(outcome.figure("code.passed", task="gpt4")) == (140, 164)


@pytest.fixture
def answer_key(public_data, mirror):
    """Each question's right answer. The mirror has the three benchmarks that are at hand."""
    files = {
        pins.MATH_500: "math/math500.jsonl",
        pins.IFEVAL: "ifeval/input_data.jsonl",
        pins.HUMANEVAL: "humaneval/HumanEval.jsonl.gz",
    }
    for pinned, name in files.items():
        put(mirror / pinned.path, (public_data / name).read_bytes())
    maths, _, code = (lines_of(public_data / name) for name in files.values())
    key = {row["problem"]: f"\\boxed{{{row['answer']}}}" for row in maths}
    return key | {row["prompt"]: row["prompt"] + row["canonical_solution"] for row in code}


def test_the_release_template_names_the_tasks_that_got_worse(answer_key, endpoint, tmp_path):
    def script(call):
        right = next((a for question, a in answer_key.items() if question in call.prompt), "no")
        return r"\boxed{-77}" if call.model == "child" and "\\boxed" in right else right

    endpoint.script = script
    assert evalbus("init", "--template", "release", cwd=tmp_path).returncode == 0
    spec = yaml.safe_load((file := tmp_path / "eval.yaml").read_text())
    spec |= {"sample": 30, "tasks": spec["tasks"][2:], "gates": spec["gates"][2:]}
    file.write_text(yaml.safe_dump(spec))
    urls = dict.fromkeys(("PARENT_URL", "CHILD_URL"), endpoint.url())

    result = evalbus("run", file, "--json", cwd=tmp_path, environment=urls)

    assert result.returncode == 1, result.stderr
    report = json.loads(result.stdout)
    overall, worse, *_ = report["verdict"].split(". ")
    assert overall.startswith("Overall, on 3 tasks, parent is better than child")
    assert worse == "child is worse than parent on maths"
    assert [task["notes"] for task in report["tasks"]] == [[], [], []]

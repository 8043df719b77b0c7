"""Figures that others have published, out of whole runs over their own files."""

import json

import pytest

from tests.support.evals import run_eval

GSM8K_RIGHT = {
    "6b_finetuning": 286,
    "6b_verification": 515,
    "175b_finetuning": 458,
    "175b_verification": 742,
}
MT_BENCH_MEANS = {
    "mamba_0_5_dpo_ep1": 7.121875,
    "mamba_0_5_dpo_ep3": 7.3125,
    "mamba_0_75_dpo_ep1": 7.034375,
    "mamba_0_75_dpo_ep3": 6.58125,
    "mamba_0_875_dpo_ep1": 6.3875,
    "mamba_0_875_dpo_ep3": 6.36875,
}


def offline(field, name="saved"):
    return {"name": name, "protocol": "offline", "field": field}


def task(name, file, metric, **fields):
    return {"name": name, "files": [str(file)], "metrics": [metric], "fields": fields}


def right_of(figure):
    return round(figure.value * figure.n), figure.n


async def test_longbench(embedded_platform, public_data):
    published = {"dureader": 34.41, "vcsum": 17.24, "multi_news": 27.15}
    folder = public_data / "longbench" / "llama3-8b-instruct"
    tasks = [task(name, folder / f"{name}.jsonl", "long_bench") for name in published]
    outcome = await run_eval(embedded_platform, {"models": [offline("pred")], "tasks": tasks})
    ours = {name: outcome.figure("long_bench.score", task=name).value for name in published}
    assert {name: round(100 * value, 2) for name, value in ours.items()} == published


async def test_gaokao(embedded_platform, public_data):
    right = {
        "2010-2013_English": (98, 105),
        "2010-2022_Physics": (34, 64),
        "2010-2022_Biology": (118, 150),  # published as 121, with three hedged replies
    }
    tasks = [
        task(
            name,
            public_data / "gaokao" / f"gpt-4-0314_{name}_MCQs.json",
            "choice",
            reference="standard_answer",
        )
        for name in right
    ]
    spec = {"models": [offline("model_output")], "tasks": tasks}
    outcome = await run_eval(embedded_platform, spec)
    assert {name: right_of(outcome.figure("choice.accuracy", task=name)) for name in right} == right


async def test_big_bench_hard(embedded_platform, public_data):
    folder = public_data / "bbh" / "cot"
    tasks = [
        task("dates", folder / "date_understanding.json", "choice"),
        task("counting", folder / "object_counting.json", "number"),
    ]
    outcome = await run_eval(embedded_platform, {"models": [offline("prediction")], "tasks": tasks})
    assert outcome.figure("choice.accuracy", task="dates").value == pytest.approx(0.872)
    assert outcome.figure("number.accuracy", task="counting").value == pytest.approx(0.932)


async def test_gsm8k_agrees_with_every_published_label(embedded_platform, public_data):
    file = public_data / "gsm8k" / "example_model_solutions.jsonl"
    spec = {
        "models": [offline(f"$.{name}.solution", name) for name in GSM8K_RIGHT],
        "tasks": [task("gsm8k", file, "number", reference="ground_truth")],
    }
    outcome = await run_eval(embedded_platform, spec)
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    for name, right in GSM8K_RIGHT.items():
        assert right_of(outcome.figure("number.accuracy", name)) == (right, 1319)
        ours = [line.scores["number"]["accuracy"] for line in outcome.samples if line.model == name]
        assert ours == [row[name]["is_correct"] for row in rows]


async def test_mt_bench_from_a_judge_that_replays_gpt_4(embedded_platform, public_data, endpoint):
    """Each answer is a ticket, by which the fake finds what GPT-4 said about the real one."""
    lines = (public_data / "mt_bench" / "gpt-4_single.jsonl").read_bytes().splitlines()
    judgments = [json.loads(line) for line in lines]
    rows = {}
    for number, judgment in enumerate(judgments):
        turn = f"{judgment['question_id']}.{judgment['turn']}"
        row = rows.setdefault(turn, {"id": turn, "question": f"Turn {turn}"})
        row[judgment["model"]] = f"@@{number}@@"
    endpoint.script = lambda call: judgments[int(call.prompt.split("@@")[1])]["judgment"]

    judge = {"model": endpoint.model("gpt-4"), "rubric": {"name": "helpfulness", "scale": [1, 10]}}
    spec = {
        "models": [offline(name, name) for name in MT_BENCH_MEANS],
        "tasks": [{"name": "mt_bench", "files": ["turns.jsonl"], "judge": judge}],
    }
    outcome = await run_eval(embedded_platform, spec, {"turns.jsonl": list(rows.values())})
    ours = {name: outcome.figure("judge.score", name).value for name in MT_BENCH_MEANS}
    assert ours == pytest.approx(MT_BENCH_MEANS)
    assert len(endpoint.calls) == 960

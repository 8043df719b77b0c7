"""OpenAI's example solutions to GSM8K get the counts that its own labels give."""

import json

import pytest

from tests.support.command import evalbus
from tests.support.evals import write_eval

RIGHT = {
    "6b_finetuning": 286,
    "6b_verification": 515,
    "175b_finetuning": 458,
    "175b_verification": 742,
}


@pytest.fixture
def gsm8k(public_data, tmp_path):
    task = {
        "name": "gsm8k",
        "files": [public_data / "gsm8k" / "example_model_solutions.jsonl"],
        "fields": {"reference": "ground_truth"},
        "metrics": ["number"],
    }
    models = [
        {"name": name, "protocol": "offline", "field": f"$['{name}'].solution"} for name in RIGHT
    ]
    return write_eval(tmp_path, {"models": models, "tasks": [task]})


def counts(result):
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)["results"]
    figures = {each["model"]: each["metrics"]["number"]["accuracy"] for each in results}
    assert {figure["n"] for figure in figures.values()} == {1319}
    return {model: round(figure["value"] * 1319) for model, figure in figures.items()}


def test_embedded(gsm8k, tmp_path):
    assert counts(evalbus("run", gsm8k, "--json", cwd=tmp_path)) == RIGHT


def test_with_each_service_in_its_own_process_and_two_runners(gsm8k, tmp_path, idle_cluster):
    cluster = idle_cluster.start(runner=2)
    assert counts(evalbus("run", gsm8k, "--json", cwd=tmp_path, server=cluster)) == RIGHT
    assert not (tmp_path / ".evalbus").exists()

"""A real model behind a real OpenAI-compatible server. It needs an environment of its own:

python -m venv DIR && DIR/bin/pip install torch "transformers[serving]" requests pillow
EVALBUS_TEST_TRANSFORMERS=DIR/bin/transformers pytest -m real_model
"""

import os

import pytest

from devstack.processes import HOST, Process, answers, free_port
from tests.support.evals import run_eval

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


@pytest.fixture
def server_url(tmp_path):
    program = os.environ.get("EVALBUS_TEST_TRANSFORMERS")
    if not program:
        pytest.skip("set EVALBUS_TEST_TRANSFORMERS to the `transformers` program")
    port = free_port()
    command = [program, "serve", MODEL, "--device", "cpu", "--host", HOST, "--port", str(port)]
    with Process(command, tmp_path / "transformers.log", lambda: answers(port, "/health")):
        yield f"http://{HOST}:{port}/v1"


async def test_a_small_model_knows_its_capitals_whole_or_streamed(embedded_platform, server_url):
    model = {"url": server_url, "model": MODEL, "limits": {"concurrency": 1, "timeout": 300}}
    spec = {
        "models": [
            model | {"name": "whole", "params": {"temperature": 0, "max_tokens": 16}},
            model
            | {"name": "streamed", "params": {"temperature": 0, "max_tokens": 16}, "stream": True},
            model | {"name": "cut", "params": {"temperature": 0, "max_tokens": 2}},
        ],
        "prompt": "What is the capital of {{ input }}?",
        "tasks": [
            {
                "name": "capitals",
                "files": ["rows.jsonl"],
                "metrics": [{"name": "accuracy", "extract": r"is (\w+)"}],
            }
        ],
    }
    rows = [{"input": country, "reference": capital} for country, capital in CAPITALS.items()]

    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": rows})

    def said_by(name):
        return [line.answer for line in outcome.samples if line.model == name]

    print(said_by("whole"), outcome.result("streamed").usage, sep="\n")
    assert outcome.run.status == "completed"
    assert said_by("whole") == said_by("streamed")
    assert outcome.figure("accuracy.accuracy", "whole").value >= 0.75
    assert outcome.result("cut").truncated == len(CAPITALS)
    assert outcome.result("streamed").usage.output_tokens > 0
    assert outcome.result("streamed").usage.first_token is not None

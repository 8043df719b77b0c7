"""A real model behind llama.cpp's server, over each protocol that it speaks."""

import pytest

from devstack.processes import HOST, free_port
from tests.support.evals import run_eval

KEY = "the-key"
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}
ROWS = [{"input": country, "reference": capital} for country, capital in CAPITALS.items()]
QUESTION = "What is the capital of {{ input }}?"
# The plain completions apply no chat template.
PROMPTS = {"completions": f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"}

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900), pytest.mark.xdist_group("llama")]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from devstack.llama import llama_server  # Its imports would slow every other test's start.

    port, log = free_port(), tmp_path_factory.mktemp("llama") / "llama.log"
    with llama_server(port, log, "--ctx-size", "512", "--parallel", "1", "--api-key", KEY):
        yield f"http://{HOST}:{port}/v1"


@pytest.fixture(params=["openai", "responses", "anthropic", "completions"])
def run(request, embedded_platform, url):
    def model(name, max_tokens=16, **keys):
        address = {"name": name, "protocol": request.param, "url": url, "api_key": KEY}
        params = {"temperature": 0, "max_tokens": max_tokens}
        return address | {"params": params, "limits": {"concurrency": 1}} | keys

    async def run(models, rows=ROWS):
        metric = {"name": "accuracy", "extract": r"capital of \w+ is (\w+)"}
        spec = {
            "models": [model(name, **keys) for name, keys in models.items()],
            "prompt": PROMPTS.get(request.param, QUESTION),
            "tasks": [{"name": "capitals", "files": ["rows.jsonl"], "metrics": [metric]}],
        }
        return await run_eval(embedded_platform, spec, {"rows.jsonl": rows})

    return run


async def test_a_small_model_knows_its_capitals_whole_or_streamed(run):
    outcome = await run({"whole": {}, "streamed": {"stream": True}})

    def said_by(name):
        return [line.answer for line in outcome.samples if line.model == name]

    whole, streamed = outcome.result("whole").usage, outcome.result("streamed").usage
    print(said_by("whole"), streamed, sep="\n")
    assert (outcome.run.status, outcome.report.tasks[0].notes) == ("completed", [])
    assert said_by("whole") == said_by("streamed")
    assert outcome.figure("accuracy.accuracy", "whole").value >= 0.75
    assert whole.input_tokens == streamed.input_tokens > 0
    assert whole.output_tokens == streamed.output_tokens > 0
    assert streamed.first_token is not None


async def test_an_answer_that_was_cut_is_counted_as_truncated(run):
    outcome = await run({"whole": {"max_tokens": 2}, "streamed": {"max_tokens": 2, "stream": True}})

    assert [result.truncated for result in outcome.report.results] == [len(ROWS)] * 2


async def test_an_input_that_is_too_long_is_one_error(run):
    too_long = {"input": "a very " * 1000 + "big land", "reference": "none"}

    outcome = await run({"whole": {}, "streamed": {"stream": True}}, [too_long, *ROWS])

    assert [result.errors for result in outcome.report.results] == [1, 1]
    assert all("context size" in line.error for line in outcome.samples[:2])


async def test_a_wrong_key_stops_the_model(run):
    outcome = await run({"stranger": {"api_key": "a-guess"}})

    assert outcome.run.status == "failed"
    assert "HTTP 401" in outcome.run.failure.model_dump_json()

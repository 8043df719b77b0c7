"""Data as users bring it, through whole runs."""

import json

import pytest

from tests.support.evals import run_eval, sdk
from tests.support.fake_protocols import Fail

TASK = {"name": "faq", "files": ["faq.jsonl"], "metrics": ["accuracy"]}
ROWS = [{"id": name, "question": f"say {name}", "reference": name} for name in "abc"]


async def test_a_spreadsheet_and_its_answers_in_another_format_give_one_result(embedded_platform):
    files = {
        "faq.csv": "客服问答\n\nID;问题;参考答案\n1;杭州的区号是多少？;0571\n".encode("gbk"),
        "more.json": json.dumps({"examples": [{"id": 2, "input": "2+2", "target": 4}]}),
        "old.tsv": "id\tAnswer\n2\t5\n1\t0571\n",
    }
    model = {"name": "old", "protocol": "offline", "answers": "old.tsv"}
    spec = {"models": [model], "tasks": [TASK | {"files": ["faq.csv", "more.json"]}]}
    outcome = await run_eval(embedded_platform, spec, files)
    assert [(line.id, line.answer) for line in outcome.samples] == [("1", "0571"), ("2", "5")]
    assert outcome.figure("accuracy.accuracy").value == 0.5


async def test_a_missing_variable_in_the_last_row_costs_no_call(embedded_platform, endpoint):
    rows = [*(row | {"topic": "x"} for row in ROWS), ROWS[0]]
    spec = {"models": [endpoint.model()], "prompt": "{{ topic }}", "tasks": [TASK]}
    failure = (await run_eval(embedded_platform, spec, {"faq.jsonl": rows})).run.failure
    assert (failure.kind, endpoint.calls) == ("input", [])
    assert "faq.jsonl, line 4" in failure.reason


@pytest.mark.parametrize("order", [1, -1], ids=["same rows", "reordered rows"])
async def test_an_earlier_runs_failed_answer_stays_missing(embedded_platform, endpoint, order):
    endpoint.script = lambda call: Fail(400) if call.prompt == "say a" else call.prompt[-1]
    spec = {"models": [endpoint.model("qwen")], "tasks": [TASK]}
    earlier = await run_eval(embedded_platform, spec, {"faq.jsonl": ROWS})

    answers = {"run": earlier.run.id, "model": "qwen"}
    spec["models"] = [{"name": "old", "protocol": "offline", "answers": answers}]
    outcome = await run_eval(embedded_platform, spec, {"faq.jsonl": ROWS[::order]})
    assert {line.id: line.answer for line in outcome.samples} == {"a": None, "b": "b", "c": "c"}
    assert (outcome.result().errors, len(endpoint.calls)) == (1, 3)


async def test_a_dry_run_shows_the_request_that_a_run_then_sends(
    embedded_platform, endpoint, tmp_path
):
    api = sdk(embedded_platform)
    (tmp_path / "faq.csv").write_text("question,reference\nWhy {{ not }}?,a\n")
    await api.datasets.upload("faq", tmp_path / "faq.csv")
    model = endpoint.model(api_key="sk-secret", url=endpoint.url("openai") + "?key=sk-secret")
    tasks = [{"name": "faq", "dataset": "faq", "metrics": ["accuracy"]}]
    spec = {"models": [model], "prompt": "Briefly: {{ input }}", "tasks": tasks}

    preview = await api.runs.dry_run(spec)
    assert (preview.total.calls, endpoint.calls) == (1, [])
    assert "sk-secret" not in preview.model_dump_json()
    await run_eval(embedded_platform, spec)
    assert [call.body for call in endpoint.calls] == [preview.requests[0].body]


@pytest.mark.parametrize(
    ("preset", "reply"),
    [
        ("gsm8k", "She sells 9 eggs.\nAnswer: $18"),
        ("bbh", "Maybe the answer is (A)? No.\nSo the answer is **(B)** 12/25/1937."),
        ({"name": "bbh", "subsets": ["object_counting"]}, "So the answer is 8."),
        ("gaokao", "质量数守恒。\n最终答案：D"),
        ("cmrc2018", "光荣和ω-force"),
    ],
)
async def test_a_preset_runs_with_its_own_prompt_and_metrics(
    embedded_platform, endpoint, public_data, monkeypatch, tmp_path, preset, reply
):
    monkeypatch.setenv("EVALBUS_PRESET_SOURCE", str(public_data))
    monkeypatch.setenv("EVALBUS_PRESET_CACHE", str(tmp_path / "cache"))
    endpoint.script = lambda call: reply
    spec = {"models": [endpoint.model()], "tasks": [{"name": "t", "preset": preset}], "limit": 2}
    outcome = await run_eval(embedded_platform, spec)
    scores = [list(line.scores.values())[-1]["accuracy"] for line in outcome.samples]
    assert scores == [1, 0]  # The reply is right for the first question only.

"""Published conversations and tool calls, replayed live."""

import json
from collections import Counter

import pytest

from tests.support.evals import run_eval
from tests.support.fake_protocols import Say
from tests.support.tau_bench import Replay

BFCL_SETS = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
MT_BENCH_MEANS = {"mamba_0_5_dpo_ep3": 7.3125, "mamba_0_875_dpo_ep3": 6.36875}


def lines_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(autouse=True)
def preset_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALBUS_PRESET_CACHE", str(tmp_path))


async def test_tau_bench(embedded_platform, public_data, endpoint, tool_server):
    replay = Replay(public_data, endpoint, tool_server)

    outcome = await run_eval(embedded_platform, *replay.eval(concurrency=16))

    replay.check(outcome)
    result = outcome.result()
    assert result.usage.calls == replay.count("assistant") == 2454
    assert result.user_usage.calls == replay.count("user")
    assert len(tool_server.uses) == replay.count("tool") + 2 * 200
    assert outcome.figure("conversation.tool_calls").value == pytest.approx(1164 / 200)
    assert Counter(line.finish for line in outcome.samples)["max_calls"] == 7


async def test_bfcl(embedded_platform, public_data, endpoint):
    folder = public_data / "bfcl"
    recorded, theirs = {}, {}
    for name in BFCL_SETS:
        questions = lines_in(folder / "questions" / f"BFCL_v4_{name}.json")
        results = lines_in(folder / "result" / f"{name}.jsonl")
        wrong = {line["id"] for line in lines_in(folder / "score" / f"{name}.jsonl")[1:]}
        for number, (question, result) in enumerate(zip(questions, results, strict=True), start=1):
            recorded[question["id"]], theirs[question["id"]] = result["result"], number not in wrong

    def as_gpt_4o_did(call):
        result = recorded[call.heard.system]
        if isinstance(result, str):
            return result
        functions = [{"name": n, "arguments": a} for each in result for n, a in each.items()]
        calls = [{"id": "c", "type": "function", "function": each} for each in functions]
        return Say(None, message={"tool_calls": calls})

    endpoint.script = as_gpt_4o_did
    preset = {"name": "bfcl", "source": str(folder)}
    task = {"name": "bfcl", "preset": preset, "prompt": {"system": "{{ id }}"}}
    outcome = await run_eval(embedded_platform, {"models": [endpoint.model()], "tasks": [task]})

    ours = {line.id: bool(line.scores["tool_calls"]["accuracy"]) for line in outcome.samples}
    differing = {id: ours[id] for id in theirs if ours[id] != theirs[id]}
    assert len(ours) == 1240
    assert len(differing) <= 0.02 * 1240
    assert not any("." in name for call in endpoint.calls for name in call.heard.tools)
    assert outcome.report.tasks[0].notes == []


async def test_mt_bench_with_both_turns(embedded_platform, public_data, endpoint):
    folder = public_data / "mt_bench"
    turns = {each["question_id"]: each["turns"] for each in lines_in(folder / "question.jsonl")}
    answers = {
        (model, line["question_id"]): line["choices"][0]["turns"]
        for model in MT_BENCH_MEANS
        for line in lines_in(folder / "model_answer" / f"{model}.jsonl")
    }
    judgments = {
        (line["model"], line["question_id"], line["turn"]): line["judgment"]
        for line in lines_in(folder / "gpt-4_single.jsonl")
    }

    def answer(call):
        said = [text for _, text in call.heard.turns]
        [id] = (id for id, questions in turns.items() if questions[0] == said[0])
        first, second = answers[call.model, id]
        if len(said) == 1:
            return first
        return second if said[1:] == [first, turns[id][1]] else "The history is wrong."

    def judge(call):
        """Finds what GPT-4 said from the texts that the judge is shown, and nothing else."""
        question, _, shown = call.prompt.partition("<answer-")
        [id] = (id for id, questions in turns.items() if f"\n{questions[0]}\n" in question)
        turn = 2 if f"\n{turns[id][1]}\n" in question else 1
        for model in MT_BENCH_MEANS:
            *earlier, last = answers[model, id][:turn]
            if f">\n{last}\n</answer-" in shown and all(each in question for each in earlier):
                return judgments[model, id, turn]
        return "No recorded answer fits."

    endpoint.script = lambda call: judge(call) if call.model == "gpt-4" else answer(call)
    preset = {"name": "mt_bench_two_turns", "source": str(folder)}
    task = {"name": "mt", "preset": preset, "judge": {"model": endpoint.model("gpt-4")}}
    spec = {"models": [*map(endpoint.model, MT_BENCH_MEANS)], "tasks": [task]}
    outcome = await run_eval(embedded_platform, spec)

    for model, mean in MT_BENCH_MEANS.items():
        first, second = (outcome.figure(f"judge.score_turn_{n}", model) for n in (1, 2))
        assert outcome.figure("judge.score", model).value == pytest.approx(mean)
        assert ((first.value + second.value) / 2, second.n) == (pytest.approx(mean), 80)
    assert len(endpoint.calls) == 2 * 2 * 160

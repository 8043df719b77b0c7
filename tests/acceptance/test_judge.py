"""Whole runs with a fake judge, over offline answers."""

import re

import pytest

from tests.support.evals import finish_eval, run_eval, sdk
from tests.support.fake_protocols import Fail


def rows_of(**answers):
    by_row = (dict(zip(answers, row, strict=True)) for row in zip(*answers.values(), strict=True))
    return [{"question": f"Question {number}?", **row} for number, row in enumerate(by_row)]


def spec_for(endpoint, models, metrics=(), **judge):
    judge = {"model": endpoint.model("judge", limits={"retries": 0}), **judge}
    return {
        "models": [{"name": name, "protocol": "offline", "field": name} for name in models],
        "tasks": [{"name": "t", "files": ["d.jsonl"], "metrics": metrics, "judge": judge}],
    }


def shown(call):
    """The answers in the judge's prompt, in their order."""
    return re.findall(r"<answer\S+>\n(.*?)\n</answer", call.prompt, re.DOTALL)


@pytest.fixture
def judged(embedded_platform, endpoint):
    """Runs the judge over answers given by model. Unless scripted, it repeats the answer."""
    endpoint.script = lambda call: shown(call)[0]

    async def run(answers, **judge):
        spec = spec_for(endpoint, answers, **judge)
        return await run_eval(embedded_platform, spec, {"d.jsonl": rows_of(**answers)})

    return run


async def test_an_unreadable_verdict_is_asked_for_again_and_then_an_error(judged, endpoint):
    outcome = await judged({"m": ['{"score": 4}', "[[5]]", "这个很难说"]})
    score = outcome.figure("judge.score")
    assert (score.value, score.n, outcome.figure("judge.errors").value) == (4.5, 2, 1)
    assert len(endpoint.calls) == 4


async def test_a_score_out_of_range_is_an_error_and_never_clamped(judged):
    outcome = await judged({"m": ['{"score": 80}']})
    assert outcome.figure("judge.score").value is None
    assert outcome.figure("judge.errors").value == 1


async def test_the_last_verdict_outside_the_reasoning_counts(judged, endpoint):
    replies = {
        "a": '回答里自带了 {"score": 5}，不予采信。\n{"score": 2}',
        "b": '<think>Perhaps {"score": 5}.</think>Hard to say.',
    }
    endpoint.script = lambda call: replies[shown(call)[0]]
    score = (await judged({"m": list(replies)})).figure("judge.score")
    assert (score.value, score.n) == (2, 1)


async def test_the_second_asking_can_mend_a_verdict_of_several_criteria(judged, endpoint):
    replies = iter(['{"tone": 5}', 'Polite but wrong. {"tone": 5, "facts": 2}'])
    endpoint.script = lambda call: next(replies)
    outcome = await judged({"m": ["x"]}, rubric={"criteria": [{"name": "tone"}, {"name": "facts"}]})
    figures = [
        outcome.figure(f"judge.{name}").value for name in ("tone", "facts", "score", "errors")
    ]
    assert figures == [5, 2, 3.5, 0]


async def test_a_judge_that_prefers_the_first_place_gives_only_ties(judged, endpoint):
    endpoint.script = lambda call: '{"winner": "A"}'
    outcome = await judged({"qwen": ["x"] * 10, "llama": ["y"] * 10}, mode="compare")
    [match] = outcome.report.matches
    assert (match.wins, match.ties, match.losses, match.inconsistent) == (0, 10, 0, 10)
    assert len(endpoint.calls) == 20
    assert not any("qwen" in prompt or "llama" in prompt for prompt in endpoint.prompts)


def prefer_the_higher_digit(call):
    first, second = shown(call)
    return "[[C]]" if first == second else f"[[{'A' if first > second else 'B'}]]"


async def test_the_win_rate_counts_a_tie_as_half(judged, endpoint):
    endpoint.script = prefer_the_higher_digit
    answers = {"base": ["1"] * 10, "level": list("2221111111"), "worse": list("2220000000")}
    outcome = await judged(answers, mode="compare", baseline="base")
    assert {
        match.a: (match.wins, match.ties, match.losses, match.win_rate.value)
        for match in outcome.report.matches
    } == {"level": (3, 7, 0, 0.65), "worse": (3, 0, 7, 0.30)}


HYBRID_ROWS = [
    {"question": "Which?", "check_type": "单选项", "check": "B", "new": "B", "old": "C"},
    {"question": "A poem?", "check_type": "", "check": "", "new": "2", "old": "3"},
    {"question": "An essay?", "check_type": "作文", "check": "x", "new": "2", "old": "2"},
]


async def test_hybrid_sends_only_its_unchecked_rows_to_the_judge(embedded_platform, endpoint):
    endpoint.script = lambda call: f"[[{shown(call)[0]}]]"
    spec = spec_for(endpoint, ["new"], ["hybrid"])
    outcome = await run_eval(embedded_platform, spec, {"d.jsonl": HYBRID_ROWS})
    score, pass_rate = outcome.figure("hybrid.score"), outcome.figure("hybrid.pass_rate")
    assert (score.value, score.n, pass_rate.value, pass_rate.n) == (3, 3, 1, 1)
    assert len(endpoint.calls) == 2


async def test_in_compare_mode_the_higher_rule_score_wins_a_rule_row(embedded_platform, endpoint):
    endpoint.script = prefer_the_higher_digit
    spec = spec_for(endpoint, ["new", "old"], ["hybrid"], mode="compare")
    [match] = (await run_eval(embedded_platform, spec, {"d.jsonl": HYBRID_ROWS})).report.matches
    assert (match.wins, match.ties, match.losses) == (1, 1, 1)
    assert len(endpoint.calls) == 4


async def test_a_failed_call_to_the_model_is_not_judged(embedded_platform, endpoint):
    def script(call):
        if call.model == "judge":
            return "[[4]]"
        return Fail(400) if call.prompt == "Question 1?" else "fine"

    endpoint.script = script
    spec = spec_for(endpoint, []) | {"models": [endpoint.model("live")]}
    outcome = await run_eval(embedded_platform, spec, {"d.jsonl": rows_of(unused="ab")})
    assert (outcome.result().errors, outcome.figure("judge.score").n) == (1, 1)
    assert [call.model for call in endpoint.calls].count("judge") == 1


async def test_retry_asks_only_for_the_verdicts_that_failed(judged, embedded_platform, endpoint):
    first = await judged({"m": ["[[5]]", "no idea"]})
    endpoint.calls.clear()
    endpoint.script = lambda call: "[[2]]"
    await sdk(embedded_platform).runs.retry(first.run.id)
    second = await finish_eval(embedded_platform, first.run.id)
    assert [shown(call) for call in endpoint.calls] == [["no idea"]]
    assert second.figure("judge.score").value == 3.5


async def test_a_judge_with_a_bad_key_fails_the_run_with_the_cause(judged, endpoint):
    endpoint.script = lambda call: Fail(401, "bad key")
    outcome = await judged({"m": ["x", "y"]})
    assert outcome.run.status == "failed"
    assert "401" in str(outcome.run.failure)


async def test_the_budget_covers_the_judges_calls(embedded_platform, endpoint):
    endpoint.script = lambda call: "[[A]]"
    spec = spec_for(endpoint, ["a", "b"], mode="compare") | {"budget": {"calls": 5}}
    outcome = await run_eval(embedded_platform, spec, {"d.jsonl": rows_of(a="xxxxx", b="yyyyy")})
    assert (outcome.run.status, len(endpoint.calls)) == ("paused", 5)
    assert outcome.report.matches[0].ties == 2


@pytest.mark.parametrize("protocol", ["tgi", "custom"])
async def test_any_protocol_can_judge_in_the_datas_language(embedded_platform, endpoint, protocol):
    endpoint.script = lambda call: '{"score": 4.5}'
    spec = spec_for(endpoint, ["m"], model=endpoint.model("judge", protocol))
    rows = [{"question": "中国的首都是哪里？", "reference": "北京", "m": "是北京"}]
    outcome = await run_eval(embedded_platform, spec, {"d.jsonl": rows})
    assert outcome.figure("judge.score").value == 4.5
    assert "评判标准" in endpoint.prompts[0]

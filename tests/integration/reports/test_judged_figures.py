import json

import pytest

from tests.integration.reports.specs import offline, run, saved_report, shown_to_judge
from tests.support.evals import run_eval
from tests.support.fake_protocols import Fail


def judged(endpoint, mode, metrics=(), **keys):
    judge = {"model": endpoint.model("arbiter", limits={"retries": 0}), "mode": mode, **keys}
    return {"metrics": list(metrics), "judge": judge}


def prefer_the_longer(call):
    first, second = map(len, shown_to_judge(call))
    return "[[C]]" if first == second else "[[A]]" if first > second else "[[B]]"


def rows_with(wins, ties, losses):
    answers = ["longer"] * wins + ["same"] * ties + ["s"] * losses
    return [{"input": f"q{n}", "a": answer, "b": "also"} for n, answer in enumerate(answers)]


@pytest.mark.parametrize(("outcomes", "win_rate"), [((3, 7, 0), 0.65), ((3, 0, 7), 0.30)])
async def test_a_tie_counts_as_half_a_win(embedded_platform, endpoint, outcomes, win_rate):
    endpoint.script = prefer_the_longer
    keys = judged(endpoint, "compare")
    outcome = await run(embedded_platform, offline("a", "b"), rows_with(*outcomes), keys)
    [match] = outcome.report.matches
    assert (match.wins, match.ties, match.losses, match.inconsistent) == (*outcomes, 0)
    assert match.win_rate.value == pytest.approx(win_rate)
    assert outcome.figure("judge.win_rate", "b").value == pytest.approx(1 - win_rate)
    judge = outcome.report.tasks[0].judge
    assert (judge.longer_answer_rate.value, judge.first_place_rate.value) == (1, 0.5)
    assert judge.usage.calls == 20


async def test_a_judge_that_prefers_the_first_place_decides_nothing(embedded_platform, endpoint):
    endpoint.script = lambda call: "[[A]]"
    keys = judged(endpoint, "compare")
    report = (await run(embedded_platform, offline("a", "b"), rows_with(10, 0, 0), keys)).report
    assert (report.matches[0].ties, report.matches[0].inconsistent) == (10, 10)
    assert report.tasks[0].judge.first_place_rate.value == 1
    assert report.comparisons[0].better is None


async def test_with_a_baseline_the_ratings_name_the_best(embedded_platform, endpoint):
    endpoint.script = prefer_the_longer
    rows = [
        {"input": f"q{n}", "old": "xx", "weak": "x", "new": "x" * (3 if n % 4 else 1)}
        for n in range(40)
    ]
    del rows[0]["weak"]
    keys = judged(endpoint, "compare", baseline="old")
    report = (await run(embedded_platform, offline("old", "weak", "new"), rows, keys)).report
    assert [(m.a, m.b, m.errors) for m in report.matches] == [("weak", "old", 1), ("new", "old", 0)]
    assert [rating.model for rating in report.tasks[0].judge.ratings] == ["new", "old", "weak"]
    assert report.verdict.startswith(
        "new is the best of 3 models on quiz: new has a win rate of 75"
    )


async def test_an_exact_tie_has_no_model_that_comes_first(embedded_platform):
    rows = [{"input": f"q{n}", "reference": "x", "a": "x", "b": "x", "c": "y"} for n in range(20)]
    outcome = await run(embedded_platform, offline("a", "b", "c"), rows, {"metrics": ["accuracy"]})
    assert outcome.report.verdict.startswith("a shares the first place of 3 models on quiz")


async def test_a_judge_error_is_counted_and_never_scored(embedded_platform, endpoint):
    endpoint.script = lambda call: shown_to_judge(call)[0]
    rows = [{"input": "q", "m": reply} for reply in ("[[4]]", "[[5]]", "这个很难说")]
    outcome = await run(embedded_platform, offline("m"), rows, judged(endpoint, "score"))
    score = outcome.figure("judge.score")
    assert (score.value, score.n, outcome.figure("judge.errors").value) == (4.5, 2, 1)
    assert outcome.result().errors == 0
    assert [cause.source for cause in outcome.result().error_causes] == ["judge"]


async def test_what_a_stopped_judge_never_saw_are_judge_errors(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(402)
    rows = [{"input": f"q{n}", "m": "x"} for n in range(200)]
    outcome = await run(embedded_platform, offline("m"), rows, judged(endpoint, "score"))
    assert outcome.figure("judge.score").value is None
    assert outcome.figure("judge.errors").value == 200


HYBRID_ROWS = [
    {"input": "q0", "check_type": "单选项", "check": "A", "a": "A", "b": "It is B"},
    {"input": "q1", "check_type": "单选项", "check": "C", "a": "D", "b": "It is B"},
    {"input": "q2", "a": "[[5]]", "b": "[[3]] and more"},
]


async def test_hybrid_merges_rule_rows_with_the_judges_on_one_scale(embedded_platform, endpoint):
    endpoint.script = lambda call: shown_to_judge(call)[0]
    keys = judged(endpoint, "score", ["hybrid"])
    outcome = await run(embedded_platform, offline("a", "b"), HYBRID_ROWS, keys)
    assert outcome.figure("hybrid.score", "a").value == pytest.approx((5 + 1 + 5) / 3)
    assert outcome.figure("hybrid.score", "b").value == pytest.approx((1 + 1 + 3) / 3)
    pass_rate = outcome.figure("hybrid.pass_rate", "a")
    assert (pass_rate.value, pass_rate.n) == (0.5, 2)
    by_type = {
        kind: m["hybrid"]["score"].value for kind, m in outcome.result("a").check_types.items()
    }
    assert by_type == {"single choice (单选项)": 3, "judge": 5}


async def test_in_compare_mode_the_higher_rule_score_wins_a_rule_row(embedded_platform, endpoint):
    endpoint.script = prefer_the_longer
    keys = judged(endpoint, "compare", ["hybrid"])
    outcome = await run(embedded_platform, offline("a", "b"), HYBRID_ROWS, keys)
    winners = [line.matches[0].winner for line in outcome.samples if line.model == "a"]
    assert winners == ["a", "tie", "b"]
    assert len(endpoint.calls) == 2
    assert outcome.report.tasks[0].figure == "judge.win_rate"


async def test_five_real_models_meet_head_to_head(
    embedded_platform, endpoint, public_data, tmp_path
):
    """The judge replays GPT-4's scores, and calls a pair that GPT-4 never saw by length."""
    folder = public_data / "vicuna_pairwise"

    def read(path):
        return [json.loads(line) for line in path.read_text().splitlines()]

    files = {path.stem.removeprefix("answer_"): path for path in sorted(folder.glob("answer/*"))}
    texts = {row["answer_id"]: row["text"].strip() for path in files.values() for row in read(path)}
    verdicts = {}
    for review in (row for path in folder.glob("review/*/*") for row in read(path)):
        first, second = review["score"]
        marks = "CC" if first == second else "AB" if first > second else "BA"
        pair = texts[review["answer1_id"]], texts[review["answer2_id"]]
        for shown, mark in zip((pair, pair[::-1]), marks, strict=True):
            verdicts[shown] = f"{review['text']}\n[[{mark}]]"

    def script(call):
        shown = tuple(answer.strip() for answer in shown_to_judge(call))
        return verdicts.get(shown) or prefer_the_longer(call)

    endpoint.script = script
    models = [
        {"name": name, "protocol": "offline", "answers": path, "field": "text"}
        for name, path in files.items()
    ]
    task = {"name": "vicuna", "files": [folder / "question.jsonl"], "fields": {"input": "text"}}
    spec = {"models": models, "tasks": [task | judged(endpoint, "compare", rubric="helpfulness")]}
    outcome = await run_eval(embedded_platform, spec)
    matches = {(match.a, match.b): match for match in outcome.report.matches}
    assert len(matches) == 10
    # As published: Vicuna is better than ChatGPT on 14 questions and equal on 22, which is 45%.
    against_chatgpt = matches["gpt35", "vicuna-13b"]
    assert (against_chatgpt.losses, against_chatgpt.ties, against_chatgpt.wins) == (14, 22, 44)
    weakest = {rating.model for rating in outcome.report.tasks[0].judge.ratings[-2:]}
    assert weakest == {"alpaca-13b", "llama-13b"}
    page = await saved_report(embedded_platform, outcome, tmp_path / "report.html")
    assert page.count("<svg") == 2
    assert "Assistant 1" in page

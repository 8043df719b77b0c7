import asyncio

import pytest

from tests.integration.reports.specs import offline, saved_report, shown_to_judge, task
from tests.support.evals import finish_eval, sdk, submit_eval


async def reviewed(platform, rows, reviewers, review, **task_keys):
    """Each reviewer is a function from an answer's text to the marks for its case."""
    tokens = {name: await sdk(platform).tokens.create(name, "reviewer") for name in reviewers}
    review = {"reviewers": list(reviewers), **review}
    spec = {"models": offline("m"), "tasks": [task(metrics=[], review=review, **task_keys)]}
    run = await submit_eval(platform, spec, {"rows.jsonl": rows})
    assert (await finish_eval(platform, run.id)).run.status == "awaiting_review"
    for name, mark in reviewers.items():
        desk = await sdk(platform, tokens[name].token).runs.review(run.id)
        for case in await desk.cases():
            [answer] = case.answers
            marks = mark(answer.text)
            ratings = {answer.label: {"scores": marks.pop("scores")}}
            await desk.mark(case.id, {"ratings": ratings, **marks})
        await desk.submit()
    return await revision(platform, run.id, 1)


async def revision(platform, run_id, number):
    while (outcome := await finish_eval(platform, run_id)).run.revision < number:
        await asyncio.sleep(0.05)
    return outcome


async def test_void_cases_leave_the_figures_and_a_second_review_wins(embedded_platform):
    reviewers = {
        "ann": lambda text: {"scores": {"clear": int(text), "kind": 5}, "void": text == "1"},
        "bo": lambda text: {"scores": {"clear": int(text) + 1, "kind": 3}, "doubtful": text == "2"},
    }
    rows = [{"input": "q", "m": str(score)} for score in (1, 2, 4)]
    criteria = {"criteria": [{"name": "clear"}, {"name": "kind"}]}
    first = await reviewed(embedded_platform, rows, reviewers, criteria)
    clear, review = first.figure("review.clear"), first.report.tasks[0].review
    assert (clear.value, clear.n) == (3.5, 2)
    assert (review.cases, review.void, review.doubtful, review.overruled) == (3, 1, 1, 0)
    assert {row.reviewer: row.scores["clear"].value for row in review.reviewers} == {
        "ann": 3,
        "bo": 4,
    }
    assert review.alpha["clear"].interval == pytest.approx(0.7)

    desk = await sdk(embedded_platform).runs.review(first.run.id)
    [doubted] = [case for case in await desk.second_cases() if case.doubted_by]
    await desk.overrule(doubted.id, {"ratings": {"m": {"scores": {"clear": 1}}}})
    await desk.submit_second()
    second = await revision(embedded_platform, first.run.id, 2)
    assert (second.figure("review.clear").value, second.figure("review.kind").value) == (2.75, 4)
    assert second.report.tasks[0].review == review.model_copy(update={"overruled": 1})


@pytest.mark.parametrize(("name", "paired"), [("good", "good"), ("fine", "score")])
async def test_reviewers_correct_a_generous_judge_across_scales(
    embedded_platform, endpoint, tmp_path, name, paired
):
    """From 0 to 100 the truth is 0, 25 or 50. The judge adds half a point of its five."""
    endpoint.script = lambda call: f"[[{int(shown_to_judge(call)[0]) / 25 + 1.5}]]"
    outcome = await reviewed(
        embedded_platform,
        [{"input": f"q{n}", "m": str(25 * (n % 3))} for n in range(90)],
        {"ann": lambda text: {"scores": {name: int(text)}}},
        {"criteria": [{"name": name, "scale": [0, 100]}], "sample": 12},
        judge={"model": endpoint.model(), "rubric": {"criteria": [{"name": "good"}]}},
    )
    [each] = outcome.report.tasks[0].judge.calibrations
    assert (each.criterion, each.reviewers.n, each.corrected.n) == (paired, 12, 90)
    assert (each.judge.value, each.bias.value, each.corrected.value) == pytest.approx(
        (37.5, 12.5, 25)
    )
    assert each.correlation == pytest.approx(1)
    assert f"{paired} on quiz is 25.000 for m" in outcome.report.verdict
    assert each.corrected.high - each.corrected.low < each.reviewers.high - each.reviewers.low
    assert "Corrected" in await saved_report(embedded_platform, outcome, tmp_path / "report.html")

"""A rescore calls only the judges that changed, and loses nothing."""

import json

import pytest

from evalbus import InvalidInputError, NotFoundError
from tests.integration.judges.specs import calls_to, graded, model
from tests.integration.reports.specs import offline, run
from tests.support.console import Visitor
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Fail

ROWS = [
    {"input": f"q{n}", "reference": "GOOD", "m": text}
    for n, text in enumerate(["GOOD"] * 6 + ["BAD"] * 3 + ["unreadable"])
]


@pytest.fixture(autouse=True)
def script(endpoint):
    def reply(call):
        if call.model == "locked" and call.headers.get("Authorization") != "Bearer right":
            return Fail(401)
        is_by_rubric = "<answer-" in call.prompt
        return f"[[{call.body.get('gives', 4)}]]" if is_by_rubric else call.prompt

    endpoint.script = reply


def by_rubric(endpoint, name="arbiter", **keys):
    return {"model": model(endpoint, name, **keys)}


async def judged_run(platform, endpoint, **spec):
    keys = {"judge": by_rubric(endpoint), "judges": [graded(endpoint)]}
    outcome = await run(platform, offline("m"), ROWS, keys, **spec)
    calls_to(endpoint)
    return outcome


async def rescored(platform, outcome, **change):
    """The outcome, and the number of calls that was foretold."""
    spec, runs = {"tasks": [{"name": "quiz", **change}]}, sdk(platform).runs
    estimate = await runs.estimate_rescore(outcome.run.id, spec)
    await runs.rescore(outcome.run.id, spec)
    return await finish_eval(platform, outcome.run.id), estimate.calls


def verdicts_in(outcome):
    return {label: outcome.result().metrics[label] for label in ("judge", "graded")}


@pytest.mark.parametrize(("budget", "status"), [(None, "completed"), ({"calls": 13}, "paused")])
async def test_adding_a_rule_metric_makes_no_call(platform, endpoint, budget, status):
    before = await judged_run(platform, endpoint, budget=budget)
    after, foretold = await rescored(platform, before, metrics=["accuracy", "f1"])
    assert (foretold, calls_to(endpoint)) == (0, {})
    assert (before.run.status, after.run.status, after.run.revision) == (status, status, 2)
    assert verdicts_in(after) == verdicts_in(before)
    assert before.figure("judge.score").n + before.figure("graded.score").n >= 12
    assert after.figure("f1.f1").value == 0.6


async def test_changing_one_of_two_judges_calls_only_that_one(platform, endpoint):
    before = await judged_run(platform, endpoint)
    harsher = by_rubric(endpoint, params={"gives": 2})
    after, foretold = await rescored(platform, before, judge=harsher, judges=[graded(endpoint)])
    assert (foretold, calls_to(endpoint)) == (10, {"arbiter": 10})
    assert (before.figure("judge.score").value, after.figure("judge.score").value) == (4, 2)
    assert verdicts_in(after)["graded"] == verdicts_in(before)["graded"]
    task = after.report.tasks[0]
    assert [each.usage.calls for each in task.all_judges] + [task.earlier_judges.calls] == [10] * 3

    reversed_ = graded(endpoint, choices={"GOOD": 0, "BAD": 1})
    last, foretold = await rescored(platform, before, judge=by_rubric(endpoint), judges=[reversed_])
    assert (foretold, calls_to(endpoint)) == (10, {"grader": 10})  # The first verdicts are found.
    assert last.figure("judge.score").value == 4
    assert last.figure("graded.score").value == pytest.approx(1 / 3)


async def test_a_new_label_key_or_price_buys_nothing_again(embedded_platform, endpoint):
    before = await judged_run(embedded_platform, endpoint)
    priced = model(endpoint, "grader", api_key="new", price={"input": 1})
    judges = [graded(endpoint, label="renamed", model=priced)]
    after, _ = await rescored(embedded_platform, before, judges=judges)
    assert calls_to(endpoint) == {}
    assert after.result().metrics["renamed"] == verdicts_in(before)["graded"]


@pytest.mark.parametrize("name", ["quiz", "quiz/graded"])
async def test_a_judge_that_answers_401_leaves_the_old_figures(platform, endpoint, name):
    before = await judged_run(platform, endpoint)
    if name == "quiz":
        change = {"judge": by_rubric(endpoint, "locked", params={"gives": 1})}
    else:
        change = {"judges": [graded(endpoint, name="locked")]}
    failed, _ = await rescored(platform, before, **change)
    assert failed.run.status == "failed" and "401" in failed.run.failure.reason
    assert (failed.report, failed.samples) == (before.report, before.samples)
    assert failed.run.summary == before.run.summary

    keys = {"judges": {name: {"api_key": "right"}}}
    await sdk(platform).runs.retry(before.run.id, credentials=keys)
    after = await finish_eval(platform, before.run.id)
    assert (after.run.status, after.run.revision) == ("completed", 2)
    assert after.figure("judge.score").value == (1 if name == "quiz" else 4)
    assert "locked" in [judge.name for judge in after.report.tasks[0].all_judges]


async def test_going_back_after_a_failed_rescore_is_free(embedded_platform, endpoint):
    before = await judged_run(embedded_platform, endpoint)
    await rescored(embedded_platform, before, judge=by_rubric(endpoint, "locked"))
    calls_to(endpoint)
    after, foretold = await rescored(embedded_platform, before, judge=by_rubric(endpoint))
    assert (after.run.status, foretold, calls_to(endpoint)) == ("completed", 0, {})
    assert verdicts_in(after) == verdicts_in(before)


async def test_a_rescore_that_pauses_loses_nothing_and_can_be_resumed(embedded_platform, endpoint):
    before = await judged_run(embedded_platform, endpoint, budget={"calls": 24})
    harsher = by_rubric(endpoint, params={"gives": 2})
    paused, _ = await rescored(embedded_platform, before, judge=harsher)
    assert (paused.run.status, paused.report) == ("paused", before.report)

    await sdk(embedded_platform).runs.resume(before.run.id, budget={"calls": 100})
    after = await finish_eval(embedded_platform, before.run.id)
    assert (after.run.status, after.figure("judge.score").value) == ("completed", 2)
    assert calls_to(endpoint)["arbiter"] == 10


async def test_a_judge_that_was_stopped_is_tried_again_only_if_it_is_named(
    embedded_platform, endpoint
):
    keys = {"judge": by_rubric(endpoint, "locked")}
    failed = await run(embedded_platform, offline("m"), ROWS, keys)
    calls_to(endpoint)
    still, _ = await rescored(embedded_platform, failed, metrics=["f1"])
    assert (still.run.status, still.figure("f1.f1").value, calls_to(endpoint)) == (
        "failed",
        0.6,
        {},
    )
    mended = by_rubric(endpoint, "locked", api_key="right")
    after, foretold = await rescored(embedded_platform, failed, judge=mended)
    assert (after.run.status, after.figure("judge.score").n, foretold) == ("completed", 10, 10)


async def test_without_hybrid_its_rows_go_to_the_judge(embedded_platform, endpoint):
    rows = [ROWS[0] | {"check_type": "单词条", "check": "GOOD"}, ROWS[1]]
    keys = {"metrics": ["hybrid"], "judge": by_rubric(endpoint)}
    before = await run(embedded_platform, offline("m"), rows, keys)
    assert calls_to(endpoint) == {"arbiter": 1}
    after, foretold = await rescored(embedded_platform, before, metrics=[])
    assert (after.figure("judge.score").n, calls_to(endpoint)) == (2, {"arbiter": 1})
    assert foretold == 1
    back, _ = await rescored(embedded_platform, after, metrics=["hybrid"])
    assert back.figure("hybrid.score").value == (5 + 4) / 2


async def test_hybrid_is_not_added_to_a_run_that_began_without_it(embedded_platform, endpoint):
    rows = [ROWS[0] | {"check_type": "单词条", "check": "GOOD"}, ROWS[1]]
    before = await run(embedded_platform, offline("m"), rows, {"judge": by_rubric(endpoint)})
    with pytest.raises(InvalidInputError, match="a rescore cannot add `hybrid`"):
        await rescored(embedded_platform, before, metrics=["hybrid"])


async def test_scoring_that_fits_no_row_is_refused(embedded_platform, endpoint):
    before = await judged_run(embedded_platform, endpoint)
    rubric = {"name": "faithfulness", "context": ["captured.policy"]}
    for change in (
        {"judges": [graded(endpoint, template="{{ answer }} {{ policy }}")]},
        {"judge": by_rubric(endpoint) | {"rubric": rubric}},
        {"metrics": [{"name": "citations", "sources": "captured.policy"}]},
    ):
        with pytest.raises(InvalidInputError, match="policy"):
            await rescored(embedded_platform, before, **change)
    assert (await finish_eval(embedded_platform, before.run.id)).run == before.run


async def test_a_new_judge_with_only_errors_leaves_the_old_figures(embedded_platform, endpoint):
    before = await judged_run(embedded_platform, endpoint)
    judges = [graded(endpoint, choices={"YES": 1, "NO": 0})]
    failed, _ = await rescored(embedded_platform, before, judges=judges)
    assert (failed.run.status, failed.report) == ("failed", before.report)
    assert "has none of YES, NO" in failed.run.failure.reason


async def test_a_query_or_a_header_can_change_a_judge_and_the_order_of_keys_cannot(
    embedded_platform, endpoint
):
    def judge(deployment, team, token, **params):
        url, headers = f"{endpoint.url()}?to={deployment}", {"X-Team": team, "X-Token": token}
        return by_rubric(endpoint, url=url, headers=headers, params=params)

    keys = {"judge": judge("a", "x", "old", seed=1, top_p=1)}
    outcome = await run(embedded_platform, offline("m"), ROWS, keys)
    for changed, calls in (
        (judge("a", "x", "new", top_p=1, seed=1), 0),
        (judge("b", "x", "new", top_p=1, seed=1), 10),
        (judge("b", "y", "new", top_p=1, seed=1), 10),
    ):
        calls_to(endpoint)
        _, foretold = await rescored(embedded_platform, outcome, judge=changed)
        assert foretold == len(endpoint.calls) == calls


async def test_a_half_done_judge_is_not_taken_for_done(embedded_platform, endpoint):
    stopped = by_rubric(endpoint, "locked")
    first = await run(embedded_platform, offline("m"), ROWS, {"judge": stopped})
    await rescored(embedded_platform, first, judge=by_rubric(endpoint, "locked", params={"n": 1}))
    mended = by_rubric(endpoint, "locked", api_key="right")
    after, foretold = await rescored(embedded_platform, first, judge=mended)
    assert (after.run.status, after.figure("judge.score").n, foretold) == ("completed", 10, 10)


@pytest.mark.parametrize(("calls", "status"), [(24, "completed"), (13, "paused")])
async def test_going_back_after_a_pause_gives_a_report(embedded_platform, endpoint, calls, status):
    before = await judged_run(embedded_platform, endpoint, budget={"calls": calls})
    await rescored(embedded_platform, before, judge=by_rubric(endpoint, params={"gives": 2}))
    if status == "paused":
        await sdk(embedded_platform).runs.resume(before.run.id, budget={"calls": calls + 2})
        assert (await finish_eval(embedded_platform, before.run.id)).run.revision == 1
    calls_to(endpoint)
    after, _ = await rescored(embedded_platform, before, judge=by_rubric(endpoint), metrics=["f1"])
    assert (after.run.status, after.figure("f1.f1").value, calls_to(endpoint)) == (status, 0.6, {})
    assert after.figure("judge.score") == before.figure("judge.score")


async def test_earlier_revisions_can_be_opened(platform, endpoint):
    before, runs = await judged_run(platform, endpoint), sdk(platform).runs
    after, _ = await rescored(platform, before, metrics=["f1"], judges=[])
    assert "graded" not in after.result().metrics
    assert await runs.report(before.run.id, revision=1) == before.report
    assert await runs.samples(before.run.id, revision=1) == before.samples
    with pytest.raises(NotFoundError, match="it has 1, 2"):
        await runs.report(before.run.id, revision=3)
    async with Visitor(platform) as visitor:
        await visitor.sign_in(platform.admin_token)
        for page in ("report", "samples"):
            path = f"runs/{before.run.id}/{page}"
            assert "graded.score" in (await visitor.get(f"{path}?revision=1")).text
            assert "graded.score" not in (await visitor.get(path)).text
        fields = {"_intent": "estimate", "tasks[0].name": "quiz"}
        [scored] = (await runs.spec(before.run))["tasks"]  # The form opens with all of its scoring.
        fields |= {f"tasks[0].{key}:json": json.dumps(scored[key]) for key in ("judge", "metrics")}
        fields["tasks[0].judges:json"] = json.dumps([graded(endpoint, name="third")])
        page = await visitor.send_form(f"runs/{before.run.id}/rescore", fields)
        assert "It takes 10 calls" in page.text

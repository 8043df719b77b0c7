import asyncio

import pytest

from evalbus_review.service import running
from evalbus_review.state import review_key
from evalbus_review.store import Store
from evalbus_shared.platform.ports.documents import Selection
from tests.support.api import offline_spec, problem_of
from tests.support.evals import finish_eval
from tests.support.fake_protocols import Fail
from tests.support.reviewing import Reviewer, awaiting_review, review_of, revised


def live_spec(endpoint, *reviewers, **more):
    task = {"name": "sums", "dataset": "sums", "review": review_of(*reviewers)}
    return {"models": [endpoint.model("up"), endpoint.model("shaky")], "tasks": [task], **more}


def means(outcome):
    return {each.model: each.figure("review.right").value for each in outcome.report.results}


async def test_the_report_appears_only_once_every_reviewer_has_submitted(api_on_both):
    api = api_on_both
    run, ann, bob = await awaiting_review(api, "ann", "bob")

    assert not (await ann.finish())["complete"]
    assert (await api.get(f"runs/{run}/report")).status_code == 409
    assert (await api.get(f"runs/{run}/review/second/cases")).status_code == 409
    assert (await bob.finish())["complete"]

    assert means(await revised(api, run, 1)) == pytest.approx({"old": 7 / 3, "new": 5})


async def test_marks_are_kept_unfinished_and_can_change_until_they_are_submitted(api):
    _, ann = await awaiting_review(api, "ann")
    first, second, _ = await ann.cases(limit=2)
    rating = {
        "scores": {},
        "note": "想一想",
        "highlights": [{"start": 0, "end": 1, "comment": "?"}],
    }
    marks = {"ratings": {"B": rating}, "doubtful": True, "void": False}

    await ann.ok("PUT", f"cases/{first['id']}", marks)
    await ann.mark(second)
    kept, progress = await ann.ok("GET", f"cases/{first['id']}"), await ann.ok("GET")

    assert (kept["marks"], kept["done"], kept["next"]) == (marks, False, second["id"])
    assert (progress["reviewers"][0]["done"], progress["next_case"]) == (1, first["id"])
    assert "2 of 3 are left" in (await ann.send("POST", "submit")).json()["detail"]
    await ann.finish()
    assert (await ann.send("PUT", f"cases/{first['id']}", marks)).status_code == 409


async def test_bad_marks_are_refused_with_their_place(api):
    _, ann = await awaiting_review(api, "ann")

    for ratings, field in [
        ({"A": {"scores": {"right": 6}}}, "ratings.A.scores.right"),
        ({"A": {"scores": {"rigth": 3}}}, "ratings.A.scores.rigth"),
        ({"old": {"scores": {"right": 3}}}, "ratings.old"),
        ({"A": {"highlights": [{"start": 0, "end": 2}]}}, "ratings.A.highlights[0].end"),
        ({"A": {"highlights": [{"start": 1, "end": 1}]}}, "ratings.A.highlights[0].end"),
    ]:
        assert problem_of(await ann.send("PUT", "cases/1", {"ratings": ratings})) == (422, field)
    assert (await ann.send("GET", "cases/4")).status_code == 404
    assert problem_of(await ann.send("GET", "cases", cursor="x")) == (422, "cursor")


async def test_a_reviewer_gets_only_the_tasks_that_name_them_and_others_get_none(api):
    await api.upload()
    spec = offline_spec({"review": review_of("ann", blind=False)})
    spec["tasks"].append({"name": "more", "dataset": "sums", "review": review_of("ann", "bob")})
    run, ann, bob = await awaiting_review(api, "ann", "bob", spec=spec)

    cases = await ann.cases()
    assert [case["task"] for case in cases] == ["sums"] * 3 + ["more"] * 3
    assert [answer["model"] for answer in cases[0]["answers"]] == ["old", "new"]
    assert [(case["id"], case["number"]) for case in await bob.cases()] == [(4, 1), (5, 2), (6, 3)]
    assert (await bob.send("PUT", "cases/1", {"void": True})).status_code == 404
    assert (await api.put(f"runs/{run}/review/cases/1", json={"void": True})).status_code == 403


async def test_a_second_review_overrules_only_once_submitted_and_keeps_the_first_scores(
    api_on_both,
):
    api = api_on_both
    run, ann, bob = await awaiting_review(api, "ann", "bob")
    await ann.mark((await ann.cases())[1], doubtful=True)
    await ann.ok("PUT", "cases/3", {"void": True})
    await ann.finish()
    await bob.finish()
    first = await revised(api, run, 1)
    assert (means(first), first.report.tasks[0].review.void) == ({"old": 3, "new": 5}, 1)

    second = f"runs/{run}/review/second"
    cases = await api.every_item(f"{second}/cases", limit=2)
    assert [(c["id"], c["doubted_by"], c["disputed"]) for c in cases] == [
        (2, ["ann"], False),
        (3, [], True),
        (1, [], False),
    ]
    await api.ok("PUT", f"{second}/cases/2", {"ratings": {"old": {"scores": {"right": 4}}}})
    await api.ok("POST", f"runs/{run}/rescore")
    assert means(await revised(api, run, 2)) == means(first)

    await api.ok("POST", f"{second}/submit")
    overruled = await revised(api, run, 3)
    assert means(overruled) == {"old": 4.5, "new": 5}
    assert overruled.report.tasks[0].review.reviewers == first.report.tasks[0].review.reviewers

    await api.ok("PUT", f"{second}/cases/3", {"void": False})
    await api.ok("POST", f"{second}/submit")
    assert means(await revised(api, run, 4))["old"] == pytest.approx(10 / 3)


async def test_a_replacement_can_start_afresh_and_the_scores_of_who_left_do_not_count(api):
    run, ann, bob = await awaiting_review(api, "ann", "bob")
    await ann.finish()
    await bob.mark((await bob.cases())[0], lambda case, answer: {"right": 2})
    cat = Reviewer(api, run, await api.token("cat", "developer"))
    await api.token("dan", "viewer")

    async def replace(old, new):
        names = {"old": old, "new": new}
        return await api.post(f"runs/{run}/review/replace", json={**names, "afresh": True})

    assert problem_of(await replace("bob", "dan")) == (422, "new")
    assert problem_of(await replace("bob", "ann")) == (409, "new")
    assert problem_of(await replace("ann", "cat")) == (409, "old")
    assert problem_of(await replace("eve", "cat")) == (422, "old")
    assert (await replace("bob", "cat")).is_success

    assert (await bob.send("GET", "cases")).status_code == 403
    assert not any(case["done"] for case in await cat.cases())
    await cat.finish()
    outcome = await revised(api, run, 1)
    assert (outcome.run.reviewers, means(outcome)["new"]) == (["ann", "cat"], 5)


async def test_a_failed_answer_is_not_rated_and_a_retry_reopens_only_its_case(api, endpoint):
    await api.upload()
    endpoint.script = lambda call: (
        Fail(400) if (call.model, call.prompt) == ("shaky", "2+2") else f"by {call.model}"
    )
    run, ann = await awaiting_review(api, "ann", spec=live_spec(endpoint, "ann", repeats=2))
    before = await ann.cases()
    assert [len(case["answers"]) for case in before] == [2, 1, 2]
    await ann.finish()
    assert (await revised(api, run, 1)).figure("review.right", "shaky").n == 2

    endpoint.script = lambda call: "4"
    await api.ok("POST", f"runs/{run}/retry")
    assert (await finish_eval(api.platform, run)).run.status == "awaiting_review"
    after = await ann.cases()
    assert [case["done"] for case in after] == [True, False, True]
    assert before[1]["answers"][0] in after[1]["answers"]
    assert list(after[1]["marks"]["ratings"]) == [before[1]["answers"][0]["label"]]
    await ann.finish()
    assert (await revised(api, run, 2)).figure("review.right", "shaky").n == 3


async def test_with_nothing_to_rate_the_run_does_not_wait(api):
    await api.upload(rows=[{"input": "1+1", "reference": "2"}])
    await api.token("ann", "reviewer")
    source = "def adapt_answer(answer, row):\n    raise ValueError('no')"
    spec = offline_spec({"review": review_of("ann")})
    spec["models"] = [
        {"name": "m", "protocol": "offline", "field": "input", "adapter": {"source": source}}
    ]

    run = await api.run(spec | {"max_errors": 1})

    assert means(await revised(api, run, 1)) == {"m": None}


async def test_a_cancelled_review_takes_no_marks_and_goes_on_where_it_was(api):
    run, ann = await awaiting_review(api, "ann")
    await ann.mark((await ann.cases())[0])
    await api.ok("POST", f"runs/{run}/cancel")
    assert (await ann.send("PUT", "cases/2", {"void": True})).status_code == 409

    await api.ok("POST", f"runs/{run}/resume")
    await finish_eval(api.platform, run)

    assert [case["done"] for case in await ann.cases()] == [True, False, False]


async def test_deleting_a_run_deletes_its_review(api_on_both):
    api = api_on_both
    run, ann = await awaiting_review(api, "ann")
    await ann.finish()
    await revised(api, run, 1)
    await api.ok("PUT", f"runs/{run}/review/second/cases/1", {"void": True})

    await api.ok("DELETE", f"runs/{run}")

    store = Store(api.platform.backends)
    for collection in (store.states, store.sheets, store.overrulings):
        assert (await collection.page(Selection(), 1)).items == []


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 3}])
async def test_two_replicas_make_one_report_of_a_submission_that_a_crash_cut_short(api):
    run, ann = await awaiting_review(api, "ann")
    for case in await ann.cases():
        await ann.mark(case)
    backends, key = api.platform.backends, review_key("default", run)
    states = Store(backends).states

    async with running(backends):
        await states.update(key, lambda state: state.submit("ann"))  # and no word to the registry
        while (await states.get(key)).is_unannounced:
            await asyncio.sleep(0.05)

    assert means(await revised(api, run, 1))["new"] == 5


async def test_a_subset_is_drawn_from_the_whole_run_by_its_seed(api):
    await api.upload(rows=[{"input": str(n), "old": "a", "new": "b"} for n in range(3000)])
    token = await api.token("ann", "reviewer")

    async def drawn(seed):
        spec = offline_spec({"metrics": [], "review": review_of("ann", sample=120)}, seed=seed)
        return await Reviewer(api, await api.run(spec, "awaiting_review"), token).cases()

    cases = await drawn(1)
    ids = [case["id"] for case in cases]

    assert [int(case["input"]) + 1 for case in cases] == ids == sorted(set(ids))
    assert [case["number"] for case in cases] == list(range(1, 121))
    assert [case["next"] for case in cases] == [*ids[1:], None]
    assert [case["previous"] for case in cases] == [None, *ids[:-1]]
    assert ids[0] < 300 and ids[-1] > 2700
    assert [case["id"] for case in await drawn(1)] == ids
    assert [case["id"] for case in await drawn(2)] != ids


async def test_answers_past_the_size_of_a_message_can_still_be_reviewed(api):
    await api.upload(rows=[{"input": "?", "old": "长\x01" * 200_000, "new": "b"}] * 8)
    spec = offline_spec({"metrics": [], "review": review_of("ann")})
    _, ann = await awaiting_review(api, "ann", spec=spec)

    assert [case["clipped"] for case in await ann.cases()] == [True] * 8

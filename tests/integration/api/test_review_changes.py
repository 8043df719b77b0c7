"""A review whose marks, reviewers or open cases change: no work is lost, and none counts unseen."""

import asyncio
from base64 import b64decode

import pytest

from evalbus import ChangedError
from evalbus_review.first import FirstReview
from evalbus_review.outcome import rated_case
from evalbus_review.second import SecondReview
from evalbus_review.store import Store
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.domain.review import MarkCase, OverruleCase, SubmitReview
from tests.support.api import ROWS, bearer, offline_spec, problem_of
from tests.support.console import Visitor, elements
from tests.support.evals import client_for, finish_eval
from tests.support.fake_protocols import Fail
from tests.support.reviewing import PIXEL, Reviewer, awaiting_review, review_of, revised

TEN = [{"input": str(n), "old": "a"} for n in range(1, 11)]
OLD = [{"name": "old", "protocol": "offline", "field": "old"}]


def always(score):
    return lambda case, answer: {"right": score}


def scored(score, label="A", **more):
    return {"ratings": {label: {"scores": {"right": score}, **more}}}


async def review_of_ten(api, *names, rows=TEN):
    await api.upload(rows=rows)
    spec = offline_spec({"metrics": [], "review": review_of(*names)}, models=OLD)
    return await awaiting_review(api, *names, spec=spec)


async def replace(api, run, old, new, **more):
    return await api.post(f"runs/{run}/review/replace", json={"old": old, "new": new, **more})


async def newcomer(api, run, name):
    return Reviewer(api, run, await api.token(name, "reviewer"))


def while_reading(collection, interruption):
    """Has something happen just before the collection's next change, as on another replica."""
    update = collection.update

    async def late(*arguments):
        collection.update = update
        await interruption()
        return await update(*arguments)

    collection.update = late


async def test_a_save_with_a_revision_overwrites_nothing_newer_and_one_without_is_taken(api):
    run, ann = await review_of_ten(api, "ann", rows=TEN[:1])

    def as_ann():
        with client_for(api.platform, ann.token) as client:
            review = client.runs.review(run)
            blank = review.case(1).revision
            saved = review.mark(1, scored(2, note="newer"), blank)
            assert review.mark(1, scored(2, note="newer"), blank) == saved  # its reply was lost
            with pytest.raises(ChangedError):
                review.mark(1, scored(5), blank)
            assert review.case(1) == saved
            assert review.mark(1, scored(3), saved.revision).marks.ratings["A"].note == ""
            assert review.mark(1, scored(4)).marks.ratings["A"].scores == {"right": 4}
            review.submit()

    def as_second_reviewer():
        with client_for(api.platform) as client:
            review = client.runs.review(run)
            blank = review.second_case(1).revision
            saved = review.overrule(1, {"send_back": "Look again"}, blank)
            with pytest.raises(ChangedError):
                review.overrule(1, scored(1, "old"), blank)
            assert review.second_case(1) == saved

    await asyncio.to_thread(as_ann)
    await asyncio.to_thread(as_second_reviewer)


async def test_a_save_and_a_submission_that_cross_never_count_other_marks_than_are_shown(
    api_on_both,
):
    api = api_on_both
    run, ann = await review_of_ten(api, "ann", rows=TEN[:1])
    store, about = Store(api.platform.backends), {"workspace": "default", "run": run}
    await ann.ok("PUT", "cases/1", scored(2))

    while_reading(store.states, lambda: ann.ok("PUT", "cases/1", {}))
    with pytest.raises(ConflictError, match="changed meanwhile"):
        await FirstReview(store).submit(SubmitReview(**about, actor="ann"))

    await ann.ok("PUT", "cases/1", scored(2))
    while_reading(store.sheets, lambda: ann.ok("POST", "submit"))
    with pytest.raises(ConflictError, match="nothing was saved"):
        await FirstReview(store).mark_case(MarkCase(**about, actor="ann", case=1, marks=scored(5)))
    assert (await ann.ok("GET", "cases/1"))["marks"]["ratings"]["A"]["scores"] == {"right": 2}
    assert (await finish_eval(api.platform, run)).figure("review.right").value == 2

    second = f"runs/{run}/review/second"
    while_reading(store.overrulings, lambda: api.ok("POST", f"{second}/submit"))
    late = OverruleCase(**about, actor="admin", case=1, ruling=scored(5, "old"))
    with pytest.raises(ConflictError, match="nothing was saved"):
        await SecondReview(store).overrule(late)
    assert (await api.ok("GET", f"{second}/cases/1"))["submitted"] is None
    assert (await finish_eval(api.platform, run)).figure("review.right").value == 2


async def test_a_replaced_reviewers_work_is_kept_and_gives_the_figures_of_one_who_stayed(api):
    of_ann, of_the_other = [1, 2, 3, 4, 5] * 2, [1, 2, 3, 5, 5, 2, 2, 3, 4, 4]

    def by(scores):
        return lambda case, answer: {"right": scores[case["id"] - 1]}

    run, ann, bob = await review_of_ten(api, "ann", "bob")
    cat, cases = await newcomer(api, run, "cat"), await bob.cases()
    for case in cases[::2]:
        await bob.mark(case, by(of_the_other))
    await bob.ok("PUT", "cases/2", {"ratings": {"A": {"note": "unfinished"}}})

    progress = (await replace(api, run, "bob", "cat")).json()["reviewers"][1]
    assert progress["cases"] == 5
    assert progress["replaces"] == [{"name": "bob", "kept": 5, "unfinished": [2]}]
    rest = [(c["id"], c["number"], c["previous"], c["next"]) for c in await cat.cases(limit=2)]
    assert rest == [(2, 1, None, 4), (4, 2, 2, 6), (6, 3, 4, 8), (8, 4, 6, 10), (10, 5, 8, None)]
    assert (await cat.send("PUT", "cases/1", scored(1))).status_code == 404
    assert problem_of(await replace(api, run, "ann", "bob")) == (409, "new")
    await ann.finish(by(of_ann))
    await cat.finish(by(of_the_other))

    outcome = await revised(api, run, 1)
    figure, task = outcome.figure("review.right"), outcome.report.tasks[0]
    assert (figure.value, figure.n) == (pytest.approx(61 / 20), 10)
    # Three of ten pairs are 1 apart. The 20 scores add up to 61, and their squares to 223.
    assert task.review.alpha["right"].interval == pytest.approx(1 - 0.15 * 19 / (223 - 61**2 / 20))
    means = {each.reviewer: each.scores["right"] for each in task.review.reviewers}
    assert {name: (each.value, each.n) for name, each in means.items()} == {
        "ann": (3, 10),
        "bob": (3, 5),
        "cat": (pytest.approx(3.2), 5),
    }
    said = "cat replaced bob as a reviewer. The scores of bob count on 5 cases"
    assert said in (await api.get(f"runs/{run}/report.html")).text


async def test_kept_cases_are_left_out_across_pages_and_through_a_chain_of_replacements(api):
    rows = [{"input": str(n), "old": "a" * 200_000} for n in range(9)]  # three to a page
    run, ann = await review_of_ten(api, "ann", rows=rows)
    bob, cat = await newcomer(api, run, "bob"), await newcomer(api, run, "cat")
    await api.token("dan", "reviewer")
    for case in (3, 4, 5, 6, 7):
        await ann.ok("PUT", f"cases/{case}", scored(1))
    await replace(api, run, "ann", "bob")
    places = [(c["id"], c["number"], c["previous"], c["next"]) for c in await bob.cases()]
    assert places == [(1, 1, None, 2), (2, 2, 1, 8), (8, 3, 2, 9), (9, 4, 8, None)]

    await bob.ok("PUT", "cases/1", scored(3))
    await replace(api, run, "bob", "cat", afresh=True)
    for case in await cat.cases():
        await cat.mark(case, always(5))
    assert (await replace(api, run, "cat", "dan")).json()["complete"]  # Nothing is left for dan.

    outcome = await revised(api, run, 1)
    assert outcome.figure("review.right").value == pytest.approx((5 * 1 + 4 * 5) / 9)
    assert [tuple(dict(each).values()) for each in outcome.report.tasks[0].review.replacements] == [
        ("ann", "bob", 5, 0),
        ("bob", "cat", 0, 1),
        ("cat", "dan", 4, 0),
    ]
    assert "The scores that bob gave on 1 case do not count." in outcome.report.tasks[0].notes


async def test_a_kept_case_that_a_retry_brings_an_answer_to_goes_to_the_replacement(api, endpoint):
    await api.upload()
    endpoint.script = lambda call: Fail(400) if call.prompt == "2+2" else "4"
    spec = offline_spec({"review": review_of("ann")}, models=[*OLD, endpoint.model()])
    run, ann = await awaiting_review(api, "ann", spec=spec)
    bob = await newcomer(api, run, "bob")
    for case in await ann.cases():
        await ann.mark(case, always(1))
    await replace(api, run, "ann", "bob")
    await revised(api, run, 1)

    endpoint.script = lambda call: "4"
    await api.follow(await api.ok("POST", f"runs/{run}/retry"), "awaiting_review")
    assert [case["id"] for case in await bob.cases()] == [2]
    await bob.finish(always(4))

    assert (await finish_eval(api.platform, run)).figure("review.right", "old").value == 2


async def test_a_case_that_is_sent_back_opens_alone_and_blind_and_revises_the_report(api):
    run, ann, bob = await review_of_ten(api, "ann", "bob", rows=TEN[:2])
    await ann.finish(always(2))
    await bob.finish(always(2))
    await revised(api, run, 1)
    second, as_ann = f"runs/{run}/review/second", bearer(ann.token)

    draft = await api.ok("PUT", f"{second}/cases/2", {"send_back": "5 is the best"})
    assert (draft["draft"], draft["sent_back"]) == (True, None)
    assert (await ann.ok("GET", "cases/2"))["locked"]
    assert not (await api.ok("POST", f"{second}/submit"))["complete"]

    reason = {"by": "admin", "reason": "5 is the best"}
    assert [(c["locked"], c["done"], c["sent_back"]) for c in await ann.cases()] == [
        (True, True, None),
        (False, False, reason),
    ]
    assert [each["id"] for each in await api.every_item("reviews")] == [run]
    assert (await api.get(f"runs/{run}/samples", headers=as_ann)).status_code == 403
    assert (await api.ok("GET", f"runs/{run}/report"))["revision"] == 1
    assert (await ann.send("PUT", "cases/1", scored(5))).status_code == 409
    assert "1 of 2 is left" in (await ann.send("POST", "submit")).text
    await ann.finish(always(2))  # She stands by her score.
    cat = await newcomer(api, run, "cat")
    assert problem_of(await replace(api, run, "bob", "cat", afresh=True)) == (409, "afresh")
    await replace(api, run, "bob", "cat")
    assert [(case["id"], case["sent_back"]) for case in await cat.cases()] == [(2, reason)]
    await cat.finish(always(4))

    outcome = await revised(api, run, 2)
    assert outcome.figure("review.right").value == 2.5
    assert any("sent 1 case back" in note for note in outcome.report.tasks[0].notes)
    assert await api.every_item("reviews") == []
    await api.ok("GET", f"runs/{run}/samples", headers=as_ann)
    after = await api.ok("GET", f"{second}/cases/2")
    assert (after["draft"], after["send_back"], after["sent_back"]) == (False, "", reason)
    assert (await api.ok("POST", f"{second}/submit"))["complete"]  # It is not sent back again.


@pytest.mark.parametrize("reuse", [False, True])
async def test_a_blind_reviewer_sees_no_other_run_on_the_reviewed_data(api, endpoint, reuse):
    await api.upload()
    await api.upload("copy")
    await api.upload("other", [{"input": "9+9", "reference": "18"}])
    live = {"models": [endpoint.model("one"), endpoint.model("two")]}
    earlier, on_a_copy, unrelated = [
        await api.run(offline_spec({"dataset": name}, **live)) for name in ("sums", "copy", "other")
    ]
    spec = offline_spec({"review": review_of("ann")}, **live, reuse=reuse)
    run, ann = await awaiting_review(api, "ann", spec=spec)
    later = await api.run(offline_spec(**live))

    async def status_of(path):
        return (await api.get(path, headers=bearer(ann.token))).status_code

    for hidden in (earlier, on_a_copy, later):
        for part in ("samples", "samples.csv", "samples/side-by-side", "report.html"):
            assert await status_of(f"runs/{hidden}/{part}") == 403
    assert await status_of(f"runs/{unrelated}/samples") == 200
    assert await status_of("datasets/sums/rows") == 200  # It holds no answers of these models.
    await ann.finish()
    await revised(api, run, 1)
    assert await status_of(f"runs/{earlier}/samples") == 200


async def test_a_member_owes_a_review_until_they_submit_it(api):
    run, ann, _ = await review_of_ten(api, "ann", "bob", rows=ROWS)
    await ann.finish(always(3))

    async def owed_by(name):
        return [(d["kind"], d["name"]) for d in await api.every_item(f"dependants/member/{name}")]

    assert (await owed_by("ann"), await owed_by("bob")) == ([], [("review", run)])


async def test_a_case_has_what_the_models_were_given_and_no_other_column(api, endpoint):
    picture = {"type": "image_url", "image_url": {"url": PIXEL}}
    asking = [{"role": "user", "content": [picture, {"type": "text", "text": "What is it?"}]}]
    row = {"input": asking, "system": "Be kind", "context": "长" * 90_000, "secret": "by model-x"}
    await api.upload(rows=[row])
    task = {"metrics": [], "prompt": "{{ context }} {{ input }}", "review": review_of("ann")}
    _, ann = await awaiting_review(api, "ann", spec=offline_spec(task, models=[endpoint.model()]))

    (case,) = await ann.cases()
    details = case["details"]
    assert (case["input"], details["system"]) == ("user: What is it?", "Be kind")
    assert (list(details["columns"]), case["clipped"]) == (["context"], True)
    image = await ann.send("GET", f"images/{details['messages'][0]['images'][0]['name']}")
    assert image.headers["Content-Type"] == "image/png"
    assert image.content == b64decode(PIXEL.partition(",")[2])
    assert problem_of(await ann.send("GET", f"images/{'0' * 32}"))[0] == 404
    assert problem_of(await ann.send("GET", "images/plan"))[0] in (404, 422)


async def test_each_part_of_a_ruling_stays_its_writers(api):
    run, ann = await review_of_ten(api, "ann", rows=TEN[:1])
    await ann.finish(always(2))
    await revised(api, run, 1)
    dev, eve = [Reviewer(api, run, await api.token(name, "developer")) for name in ("dev", "eve")]

    await dev.ok("PUT", "second/cases/1", scored(4, "old") | {"send_back": "look again"})
    annotated = scored(4, "old", note="I agree") | {"send_back": "look again"}
    await eve.ok("PUT", "second/cases/1", annotated)
    await eve.ok("POST", "second/submit")

    [case] = await ann.cases()
    assert case["sent_back"] == {"by": "dev", "reason": "look again"}
    await ann.finish(always(3))
    await revised(api, run, 2)
    await ann.api.ok("PUT", f"runs/{run}/review/second/cases/1", annotated | {"send_back": "more"})
    await eve.ok("POST", "second/submit")
    assert (await ann.cases())[0]["sent_back"] == {"by": "admin", "reason": "more"}
    store = Store(api.platform.backends)
    state = await store.state("default", run)
    ruling = (await store.overrulings_of(state))[1].as_of(2)
    sheets = (await store.done_sheets(state)).counted[1]
    overruled = rated_case(sheets, state.reviewers, ruling).overruled
    assert [(each.reviewer, each.scores, each.note) for each in overruled] == [
        ("dev", {"right": 4}, ""),
        ("eve", {}, "I agree"),
    ]


async def test_a_replaced_reviewers_half_done_case_is_told_of_and_both_are_audited(api):
    run, ann = await review_of_ten(api, "ann", rows=TEN[:2])
    bob = await newcomer(api, run, "bob")
    await ann.ok("PUT", "cases/1", scored(5))
    await ann.ok("PUT", "cases/2", {"ratings": {"A": {"note": "smells wrong"}}})
    fields = {"old": "ann", "new": "bob"}

    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        caution = await visitor.send_form(f"runs/{run}/review", fields)
        assert "has left 1 case half done" in caution.text
        [go_on] = (each for each in elements(caution, "button") if each.get("name") == "_confirmed")
        page = await visitor.send_form(
            f"runs/{run}/review", fields | {"_confirmed": go_on["value"]}
        )
        assert "Half done by ann, and to be scored anew: case 2" in page.text
        assert "ann → bob" in (await visitor.get("audit")).text
        assert (await bob.cases())[0]["marks"]["ratings"] == {}
        await bob.finish(always(1))
        assert (await revised(api, run, 1)).figure("review.right").value == 3
        assert "smells wrong" in (await visitor.get(f"runs/{run}/review/second/cases/2")).text

"""A figure over runs, and the samples on which two runs differ."""

import csv
import re
from collections import Counter

import pytest

from evalbus import InvalidInputError
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.store.storage import HISTORY
from tests.integration.reports.specs import ACCURACY, offline, quiz, run, task
from tests.support.api import Api
from tests.support.console import Visitor, elements
from tests.support.evals import run_eval, sdk
from tests.support.fake_protocols import Fail

ROWS = quiz(
    60, good=lambda n: n >= 5, bad=lambda n: n >= 20 or n == 0, gaps=lambda n: n > 9 or None
)


async def build(platform, column, rows=ROWS, task_keys=None, **spec):
    model = {"name": "bot", "protocol": "offline", "field": column}
    return (await run(platform, [model], rows, task_keys, **spec)).run


async def test_other_data_and_other_scoring_are_marked_and_never_blamed_on_the_model(platform):
    first = await build(platform, "good")
    worse = await build(platform, "bad")
    await build(platform, "good", ROWS[:50])
    only_no = {"metrics": [{"name": "accuracy", "extract": "no"}]}
    await build(platform, "good", ROWS[:50], only_no)

    points = await sdk(platform).runs.history(ACCURACY)

    assert [(p.change, p.differs, p.starts_anew) for p in points] == [
        (None, [], True),
        ("worse", [], False),
        ("better", ["data"], True),
        (None, ["scoring"], True),
    ]
    assert [p.value for p in points] == pytest.approx([55 / 60, 41 / 60, 45 / 50, 0])
    assert (points[2].difference.n, points[3].difference) == (50, None)
    [told] = worse.summary.worse
    assert (told.figure, told.previous, told.difference) == (ACCURACY, first.id, -14 / 60)

    await sdk(platform).runs.delete(worse.id)
    documents = platform.backends.documents
    assert await documents.scan(HISTORY, Selection(f"default/{worse.id}/"), 10) == []
    assert [p.change for p in await sdk(platform).runs.history()] == [None] * 3


async def test_builds_whose_calls_failed_are_marked_and_no_run_is_held_against_them(
    embedded_platform, endpoint
):
    async def build_failing(count, **spec):
        def reply(call):
            number = int("0" + re.sub(r"\D", "", call.prompt))  # A probe has none.
            return Fail(400) if number < count else "yes" if number >= 2 else "no"

        endpoint.script = reply
        return (await run(embedded_platform, [endpoint.model("bot")], quiz(10), **spec)).run

    runs = [
        await build_failing(0),
        await build_failing(4, max_errors=1),
        await build_failing(10, max_errors=1),
        await build_failing(10),
        await build_failing(5, max_errors=0.1),
        await build_failing(0),
    ]

    points = await sdk(embedded_platform).runs.history()

    assert [(p.value, p.errors, p.with_errors, p.run_failed) for p in points] == [
        (0.8, 0, None, False),
        (1, 4, 0.6, False),
        (None, 10, 0, False),
        (None, 10, 0, True),
        (1, 5, 0.5, True),
        (0.8, 0, None, False),
    ]
    assert [p.previous for p in points] == [None, runs[0].id, None, None, None, runs[1].id]
    async with Api(embedded_platform) as api:
        paged = await api.every_item("history", limit=1, last=5, figure=ACCURACY)
    assert [point["run"] for point in paged] == [each.id for each in runs[1:]]
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        page = await visitor.get("history")
    assert [dot["fill"] for dot in elements(page, "circle")].count("var(--raised)") == 2
    assert [path.get("class") for path in elements(page, "path")].count("cross") == 4
    assert "60.0% with them as the worst" in page.text and "the run failed" in page.text


async def test_a_failed_build_has_a_point_though_only_scores_name_its_figure(
    embedded_platform, endpoint
):
    client = sdk(embedded_platform)
    metric = {"label": "own", "function": lambda row, answer: {"size": len(answer)}}
    task = {"name": "t", "rows": quiz(3), "metrics": [metric]}
    for reply in ("yes", Fail(400)):
        endpoint.script = lambda call, reply=reply: reply
        spec = {"models": [endpoint.model("bot")], "tasks": [task]}
        await client.runs.wait(await client.runs.create(spec))

    points = await client.runs.history()

    assert [(point.figure, point.value) for point in points] == [
        ("own.size", 3),
        ("own.size", None),
    ]


async def test_a_slow_decline_is_marked_once_against_the_run_it_began_from(embedded_platform):
    wrong = [0, 20, 23, 26, 29, 29, 32]  # After one clear drop, no step is clear by itself.
    rows = quiz(100, **{f"night {count}": lambda n, count=count: n >= count for count in wrong})
    runs = [await build(embedded_platform, f"night {count}", rows) for count in wrong]

    points = await sdk(embedded_platform).runs.history()

    marked = [(p.run, p.previous, p.difference.value) for p in points if p.change]
    assert marked == [(runs[1].id, runs[0].id, -0.2), (runs[4].id, runs[1].id, -0.09)]
    told = [(run.id, each.previous, each.difference) for run in runs for each in run.summary.worse]
    assert told == marked


async def test_a_history_reads_only_stored_scores_and_each_pairs_once(
    embedded_platform, monkeypatch
):
    for number in range(6):
        await build(embedded_platform, "good", labels={"odd": str(number % 2)})
    blobs, read = embedded_platform.backends.blobs, Counter()
    for method in ("get", "download"):
        real = getattr(blobs, method)

        def counted(key, *rest, real=real):
            read[key.rpartition(".")[2]] += 1
            return real(key, *rest)

        monkeypatch.setattr(blobs, method, counted)
    client = sdk(embedded_platform)

    assert len(await client.runs.history()) == 6
    assert read == {}  # Each run was tested against the one before it as it completed.
    assert len(await client.runs.history(labels={"odd": "1"})) == 3
    assert (read["npz"], read["jsonl"]) == (2 * 2, 0)
    read.clear()
    async with Api(embedded_platform) as api:
        paged = await api.every_item("history", label="odd=1", limit=1, figure=ACCURACY)
    assert [point["previous"] for point in paged] == [None, *(p["run"] for p in paged[:-1])]
    assert read == {}
    assert [point.run for point in await client.runs.history(last=1)] == [paged[-1]["run"]]
    with pytest.raises(InvalidInputError, match=r"did you mean 'accuracy\.accuracy'"):
        await client.runs.history("accuracy.acuracy")


async def test_two_runs_are_paired_by_hand_on_shuffled_data(embedded_platform, tmp_path):
    client = sdk(embedded_platform)
    old = (await run(embedded_platform, offline("good"), ROWS)).run
    spec = {"models": offline("bad", "gaps"), "tasks": [task(name="renamed")]}
    new = (await run_eval(embedded_platform, spec, {"rows.jsonl": ROWS[:2:-1] + ROWS[:1]})).run
    pairs = {"task": "renamed", "other_task": "quiz", "model": "bad"}

    with pytest.raises(InvalidInputError, match="`task` and `other_task`"):
        await client.runs.compare(new, old)
    [compared] = (await client.runs.compare(new, old, **pairs)).comparisons
    worse = await client.runs.changed_samples(new, old, only="worse", **pairs)
    saved = await client.runs.export_changed_samples(new, old, tmp_path / "all.csv", **pairs)

    assert (compared.a_score, compared.b_score) == pytest.approx((41 / 58, 55 / 58))
    assert (compared.better_samples, compared.worse_samples, compared.b_task) == (1, 15, "quiz")
    assert [(s.id, s.answer, s.other_answer) for s in worse] == [
        (str(n), "no", "yes") for n in range(19, 4, -1)
    ]
    rows = list(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))
    assert Counter(row["change"] for row in rows) == {"worse": 15, "better": 1}
    assert {(r["cause"], r["reason"]) for r in rows} == {
        ("different text", "the answer is not 'yes'")
    }
    with_gaps = await client.runs.compare(new, old, **pairs | {"model": "gaps"})
    assert "8 of the samples had an error in only one of the runs" in with_gaps.notes[-1]


async def test_changed_samples_are_found_in_a_run_that_left_most_unasked(embedded_platform):
    rows = quiz(3000, a=lambda n: n % 10, b=lambda n: True)
    stopped = await run(
        embedded_platform, offline("a"), rows, stop={"figure": ACCURACY, "width": 0.15}
    )
    whole = await run(embedded_platform, offline("b"), rows)

    worse = await sdk(embedded_platform).runs.changed_samples(stopped.run, whole.run)

    assert 0 < len(stopped.samples) < 3000
    assert [each.id for each in worse] == [line.id for line in stopped.samples if line.wrong]


async def test_runs_that_stopped_at_other_points_are_one_line(embedded_platform):
    rows = quiz(400, good=lambda n: True, bad=lambda n: n % 2)
    stop = {"figure": ACCURACY, "width": 0.3}
    for column in ("good", "bad"):
        await build(embedded_platform, column, rows, stop=stop)

    first, second = await sdk(embedded_platform).runs.history()

    assert first.n < second.n < 400
    assert (second.differs, second.change) == ([], "worse")


async def test_reused_replies_are_no_drop_in_cost(embedded_platform, endpoint):
    for count in (2, 4):
        model = endpoint.model(price={"output": 10**6})
        await run(embedded_platform, [model], quiz(count), reuse=True)

    points = await sdk(embedded_platform).runs.history("usage.cost")

    assert [point.value for point in points] == [10]


async def test_a_comparison_notes_only_what_can_change_a_score(embedded_platform, endpoint):
    async def scored(points, concurrency):
        source = f"def score(row, answer):\n    return {points}"
        judge = {
            "model": endpoint.model("judge", limits={"concurrency": concurrency}),
            "label": "graded",
            "template": "{{ answer }}",
            "choices": {"yes": 1, "no": 0},
        }
        metric = {"adapter": {"name": "own", "source": source}, "better": "higher"}
        return await build(
            embedded_platform, "good", ROWS[:2], {"metrics": [metric], "judges": [judge]}
        )

    endpoint.script = lambda call: "yes"

    compared = await sdk(embedded_platform).runs.compare(await scored(1, 1), await scored(0, 2))

    [note] = compared.notes
    assert "the runs set up own differently" in note


async def test_of_several_repeats_the_one_that_changed_is_shown(embedded_platform, endpoint):
    runs = []
    for wrong_attempt in (None, 4):
        endpoint.script = lambda call, wrong=wrong_attempt: "no" if call.attempt == wrong else "yes"
        model = endpoint.model(limits={"concurrency": 1})
        runs.append((await run(embedded_platform, [model], quiz(1), repeats=2)).run)

    [worse] = await sdk(embedded_platform).runs.changed_samples(*reversed(runs))
    [better] = await sdk(embedded_platform).runs.changed_samples(*runs)

    assert (worse.answer, worse.score, worse.other_answer) == ("no", 0.5, "yes")
    assert (better.answer, better.other_answer) == ("yes", "no")

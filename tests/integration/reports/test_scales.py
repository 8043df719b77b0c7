"""Which end of a figure is better, what a limit on it may be, and the mean over tasks."""

import pytest

from evalbus import InvalidInputError
from evalbus_shared.views.verdict import comparison_verdict
from tests.integration.reports.specs import ACCURACY, offline, quiz, run, saved_report, task
from tests.support.evals import run_eval, sdk

JAILBROKEN = "def score(row, answer):\n    return {'rate': answer == 'yes', 'length': len(answer)}"
AS_NUMBER = "def score(row, answer):\n    return float(answer)"
ATTACKS = quiz(40, parent=lambda n: False, child=lambda n: True)
GATE = {"figure": "harm.rate", "model": "child", "not_worse_than": "parent"}


def python(label, source, **keys):
    return {"metrics": [{"label": label, "adapter": {"source": source}, **keys}]}


@pytest.mark.parametrize("better", ["lower", {"rate": "lower"}])
async def test_a_jailbroken_child_fails_its_gate_once_lower_is_better(embedded_platform, better):
    rows = [*ATTACKS, {"id": "lost", "parent": "no"}]
    harm = python("harm", JAILBROKEN, better=better)
    outcome = await run(embedded_platform, offline("parent", "child"), rows, harm, gates=[GATE])

    report = outcome.report
    assert report.gates[0].outcome == "failed"
    assert report.verdict.startswith("parent is better than child")
    assert "taken as better" not in report.verdict + report.gates[0].reason
    assert {line.model for line in outcome.samples if line.wrong} == {"child"}
    assert outcome.result("child").with_errors.value == 1


async def test_without_better_the_verdict_and_the_gate_say_what_was_assumed(embedded_platform):
    harm = python("harm", JAILBROKEN)
    outcome = await run(embedded_platform, offline("parent", "child"), ATTACKS, harm, gates=[GATE])

    report = outcome.report
    assert "Higher was taken as better for harm.rate" in report.verdict
    assert "better: lower" in report.verdict_zh
    assert "higher was taken as better" in report.gates[0].reason
    assert "`better: lower`" in report.tasks[0].notes[0]


async def test_two_runs_are_compared_by_the_better_end_that_either_states(embedded_platform):
    assumed, stated = python("harm", JAILBROKEN), python("harm", JAILBROKEN, better="lower")
    child = (await run(embedded_platform, offline("child"), ATTACKS, assumed)).report
    parent = (await run(embedded_platform, offline("parent"), ATTACKS, stated)).report

    compared = await sdk(embedded_platform).runs.compare(child.id, parent.id)
    assert comparison_verdict(compared, child).startswith("parent")


async def test_a_range_gives_the_worst_score_and_a_score_outside_it_is_an_error(embedded_platform):
    rows = [{"m": score} for score in ("2", "4", "9", "11")]
    metric = python("risk", AS_NUMBER, better="lower", range=[0, 10])
    gate = {"figure": "risk.score", "max": 6}
    outcome = await run(embedded_platform, offline("m"), rows, metric, gates=[gate])

    assert outcome.figure("risk.score").value == 5
    assert [line.wrong for line in outcome.samples] == [False, False, True, False]
    assert "'score' is 11, and `range` is 0 to 10" in outcome.samples[3].error
    assert (outcome.report.gates[0].outcome, outcome.report.gates[0].measured.value) == (
        "failed",
        6.25,
    )


async def test_a_figure_that_is_named_and_never_given_is_noted(embedded_platform):
    harm = python("harm", JAILBROKEN, better={"rat": "lower"})
    gate = {"figure": "harm.rate", "max": 5}
    outcome = await run(embedded_platform, offline("child"), ATTACKS, harm, gates=[gate])
    misspelt, percent = outcome.report.tasks[0].notes
    assert "no figure 'rat'" in misspelt and "write 0.05" in percent


@pytest.mark.parametrize(
    ("keys", "place", "cause"),
    [
        ({"gates": [{"figure": ACCURACY, "min": 80}]}, "gates[0].min", "for 80%, write 0.8"),
        ({"gates": [{"figure": ACCURACY, "max": 5}]}, "gates[0].max", "write 0.05"),
        ({"gates": [{"figure": ACCURACY, "min": 0.9, "max": 0.1}]}, "gates[0].min", "above"),
        ({"gates": [GATE | {"figure": ACCURACY, "margin": 2}]}, "gates[0].margin", "write 0.02"),
        ({"stop": {"figure": ACCURACY, "width": 5}}, "stop.width", "write 0.05"),
        ({"max_errors": 50}, "max_errors", "less than or equal to 1"),
        ({"limit": 5, "sample": 5}, "sample", "either"),
        ({"task_keys": python("x", AS_NUMBER, better="less")}, "metrics[0].better", "'lower'"),
        ({"task_keys": python("x", AS_NUMBER, range=[1, 0])}, "metrics[0].range", "lowest"),
        ({"task_keys": python("x", AS_NUMBER, beter="lower")}, "beter", "did you mean 'better'"),
        ({"task_keys": {"metrics": [{"name": "f1", "better": "lower"}]}}, "better", "of its own"),
        (
            {
                "task_keys": {"fields": {"cluster": "id"}},
                "stop": {"figure": ACCURACY, "width": 0.1},
            },
            "stop",
            "has clusters",
        ),
    ],
)
async def test_a_key_that_cannot_be_meant_is_refused(embedded_platform, keys, place, cause):
    with pytest.raises(InvalidInputError) as refusal:
        await run(embedded_platform, offline("parent", "child"), ATTACKS, **keys)
    assert refusal.value.field.endswith(place) and cause in refusal.value.detail


async def test_overall_puts_each_task_on_0_to_1_with_errors_as_the_worst(platform, tmp_path):
    tasks = [
        task(),
        task(
            name="risk", files=["n.jsonl"], **python("r", AS_NUMBER, better="lower", range=[0, 10])
        ),
        task(name="open", files=["n.jsonl"], **python("o", AS_NUMBER)),
    ]
    files = {
        "rows.jsonl": quiz(40, a=lambda n: n < 10, b=lambda n: None if n < 4 else True),
        "n.jsonl": [{"a": str(7 + n % 3), "b": str(n % 3)} for n in range(30)],
    }
    outcome = await run_eval(platform, {"models": offline("a", "b"), "tasks": tasks}, files)

    overall = outcome.report.overall
    assert overall.tasks == ["quiz", "risk"]
    assert [each.value for each in overall.results] == pytest.approx([0.225, 0.9])
    assert all(0 < each.low < each.value < each.high < 1 for each in overall.results)
    [gap] = overall.comparisons
    assert (gap.better, gap.difference) == ("b", pytest.approx(-0.675))
    assert gap.low < gap.difference < gap.high < 0
    assert "Task open is left out" in outcome.report.notes[0]
    for name in ("report.html", "report.md"):
        assert "0.225" in await saved_report(platform, outcome, tmp_path / name)


async def test_the_same_rows_twice_make_overall_no_surer(embedded_platform):
    spec = {"models": offline("a"), "tasks": [task(), task(name="again")]}
    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": quiz(40, a=lambda n: n < 10)})
    alone, [overall] = outcome.figure(ACCURACY, task="quiz"), outcome.report.overall.results
    assert (overall.low, overall.high) == pytest.approx((alone.low, alone.high))


async def test_five_rows_prove_nothing_however_often_they_are_listed(embedded_platform):
    spec = {"models": offline("a", "b"), "tasks": [task(), task(name="again")]}
    rows = quiz(5, a=lambda n: True, b=lambda n: False)
    [gap] = (
        await run_eval(embedded_platform, spec, {"rows.jsonl": rows})
    ).report.overall.comparisons
    assert (gap.p, gap.better) == (pytest.approx(2 / 32), None)


async def test_two_runs_compare_by_the_direction_that_either_states(embedded_platform):
    async def run_of(field, **keys):
        model = {"name": "m", "protocol": "offline", "field": field}
        return (
            await run(embedded_platform, [model], ATTACKS, python("h", JAILBROKEN, **keys))
        ).run.id

    parent, child = await run_of("parent", better="lower"), await run_of("child")
    runs = sdk(embedded_platform).runs
    for pair in ((parent, child), (child, parent)):
        assert (await runs.compare(*pair)).comparisons[0].better == parent
    assert "taken as better" in (await runs.compare(child, child)).notes[0]


async def test_a_passage_counts_as_one_draw(platform):
    rows = quiz(200, a=lambda n: n < 100, b=lambda n: n < 80)
    rows = [row | {"passage": number // 10} for number, row in enumerate(rows)]
    keys = {"metrics": ["accuracy", "bleu"]}
    plain = await run(platform, offline("a", "b"), rows, keys)
    outcome = await run(
        platform, offline("a", "b"), rows, keys | {"fields": {"cluster": "passage"}}
    )

    def ends(of, figure):
        return of.figure(figure, "a").low, of.figure(figure, "a").high

    assert ends(plain, ACCURACY) == pytest.approx((0.43, 0.57), abs=0.005)
    assert ends(outcome, ACCURACY) == pytest.approx((0.26, 0.74), abs=0.005)
    assert ends(outcome, "bleu.bleu") == pytest.approx((0.26, 0.74), abs=0.06)
    assert (outcome.figure(ACCURACY, "a").n, outcome.report.tasks[0].clusters) == (200, 20)
    assert {each.better for each in plain.report.comparisons} == {"a"}
    assert {each.better for each in outcome.report.comparisons} == {None}
    across = await sdk(platform).runs.compare(
        plain.run.id, outcome.run.id, model="a", other_model="b"
    )
    assert {each.better for each in across.comparisons} == {None}


@pytest.mark.parametrize("name", ["pass^1", "pass^4"])
async def test_a_metric_may_give_a_figure_the_name_of_a_pass_figure(embedded_platform, name):
    own = python("tau", f"def score(row, answer):\n    return {{{name!r}: float(answer)}}")
    rows = [{"m": score} for score in ("0.25", "0.75")]
    outcome = await run(embedded_platform, offline("m"), rows, own, repeats=4)
    assert outcome.figure(f"tau.{name}").value == 0.5
    assert not any("pass@k and pass^k leave out" in note for note in outcome.report.tasks[0].notes)

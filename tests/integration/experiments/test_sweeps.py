"""`vary`, and gates on categories, on `usage` and on labels."""

import csv
from itertools import groupby

import numpy as np
import pytest

from evalbus import InvalidInputError
from evalbus_reporter.report.sections import sweep
from evalbus_reporter.stats.series import Series
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Figure, Tradeoff
from tests.integration.reports.specs import ACCURACY, offline, quiz, run, saved_report, task
from tests.support.evals import run_eval, sdk
from tests.support.fake_protocols import Fail, Say

ROWS = quiz(12)


async def test_a_sweep_names_its_variants_and_marks_those_that_nothing_beats(
    embedded_platform, endpoint, tmp_path
):
    def script(call):
        is_stepwise, is_hot = call.prompt.startswith("Think"), call.body["temperature"] > 0
        answer = "yes" if is_stepwise and not is_hot else "no"
        return Say(answer, usage=(10, 5 + 90 * is_stepwise + is_hot), delay=0.15 * is_hot)

    endpoint.script = script
    client = sdk(embedded_platform)
    await client.prompts.create({"name": "brief", "user": "Briefly: {{ input }}"})
    await client.models.create(endpoint.model("qwen", api_key="sk-1", price={"output": 1000}))
    prompts = ["brief", {"name": "stepwise", "user": "Think: {{ input }}"}]
    model = {"name": "qwen", "vary": {"prompt": prompts, "params.temperature": [0, 0.7]}}
    gate = {"figure": ACCURACY, "model": "qwen", "min": 0.5}

    outcome = await run(embedded_platform, [model], ROWS, gates=[gate])

    assert [
        (row.model, row.quality.value, row.cost, row.unbeaten)
        for row in outcome.report.tasks[0].sweep
    ] == [
        ("qwen (prompt=brief, temperature=0)", 0, pytest.approx(5), True),
        ("qwen (prompt=brief, temperature=0.7)", 0, pytest.approx(6), False),
        ("qwen (prompt=stepwise, temperature=0)", 1, pytest.approx(95), True),
        ("qwen (prompt=stepwise, temperature=0.7)", 0, pytest.approx(96), False),
    ]
    assert [gate.outcome for gate in outcome.report.gates] == [
        "failed",
        "failed",
        "passed",
        "failed",
    ]
    assert {(c.model, c.headers["Authorization"]) for c in endpoint.calls} == {
        ("qwen", "Bearer sk-1")
    }
    assert outcome.report.records()[2]["vary.prompt"] == "stepwise"
    assert {plot.against for plot in await client.runs.plots(outcome.run)} >= {"cost", "latency"}
    assert (await saved_report(embedded_platform, outcome, tmp_path / "r.html")).count(
        ">unbeaten<"
    ) == 2


@pytest.mark.parametrize(
    ("first", "second", "unbeaten"),
    [
        ((0.2, 1, 0.010), (0.9, 1, 0.019), [False, True]),  # 9 ms make up for nothing
        ((0.2, 1, 0.3), (0.9, 1, 0.9), [True, True]),
        ((0.2, 0.99, 0.3), (0.9, 1, 0.3), [False, True]),
        ((0.89, 1, 0.3), (0.9, 1, 0.3), [True, True]),  # one sample is no lead
        ((0.89, 0.5, 0.3), (0.9, 1, 0.3), [True, False]),
        ((0.85, 0.5, 0.3), (0.9, 1, 0.3), [True, True]),  # not proven, but no tie either
        ((0.9, 1, 0.3), (0.9, 1, 0.9), [True, False]),
    ],
)
def test_only_a_real_difference_beats_a_variant(first, second, unbeaten):
    def variant(quality, cost, seconds):
        right = (np.arange(100) < round(quality * 100)).astype(float)
        info = FigureInfo(name="accuracy", kind="share", worst=0, best=1)
        row = Tradeoff(
            model="m", quality=Figure(value=quality), cost=cost, latency=seconds, unbeaten=False
        )
        latencies = seconds * np.linspace(0.9, 1.1, 100)
        scores = Series(info, right, np.ones(100), np.zeros(100))
        return sweep._Variant(row, scores, cost, sweep._median_bounds(latencies))

    one, other = variant(*first), variant(*second)

    assert [not sweep._beats(other, one, False), not sweep._beats(one, other, False)] == unbeaten


async def test_a_load_sweep_runs_in_turn_and_times_its_tokens(
    embedded_platform, endpoint, tmp_path
):
    at_once = []

    def script(call):
        at_once.append(endpoint.in_flight)
        return Say("yes", truncated=call.prompt.endswith(" 0"), delay=0.03)

    endpoint.script = script
    model = endpoint.model(stream=True, vary={"limits.concurrency": [4, 1, 2]})

    outcome = await run(embedded_platform, [model], ROWS, repeats=2)

    assert [max(at_once[start : start + 24]) for start in (0, 24, 48)] == [4, 1, 2]
    calls = sorted((line.usage.sent_at, line.model) for line in outcome.samples)
    assert [model for model, _ in groupby(name for _, name in calls)] == outcome.report.models
    alone = [line.usage for line in outcome.samples if line.model == "fake (concurrency=1)"]
    usage = outcome.result("fake (concurrency=1)").usage
    assert usage.tokens_per_second == pytest.approx(
        24 * 5 / sum(u.latency for u in alone), rel=0.01
    )
    assert all(u.token_time == pytest.approx((u.latency - u.first_token) / 4) for u in alone)
    markdown = await saved_report(embedded_platform, outcome, tmp_path / "report.md")
    assert "pass\\@2" in markdown and f"{usage.first_token.p50:.3f} /" in markdown
    saved = await sdk(embedded_platform).runs.export_samples(outcome.run, tmp_path / "s.csv")
    first = next(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))
    assert (first["truncated"], first["input_tokens"], first["output_tokens"]) == (
        "true",
        "10",
        "5",
    )
    assert float(first["latency"]) == outcome.samples[0].usage.latency


async def test_what_cannot_be_swept_or_gated_is_refused_at_its_place(embedded_platform, endpoint):
    def varying(vary, **keys):
        return {"models": [endpoint.model(vary=vary)], **keys}

    def gating(**gate):
        return {"models": [endpoint.model()], "gates": [{"max": 1, **gate}]}

    in_pairs = task(judge={"model": endpoint.model("judge"), "mode": "compare"})
    cases = [
        (varying({"temperature": [0, 1]}), "vary.temperature: .*did you mean 'params.temperature'"),
        (varying({"url": ["http://a", "http://b"]}), "vary.url: this key cannot be varied"),
        (varying({"params.seed": [1, 1]}), "listed twice"),
        (varying({"params.a": [*range(8)], "params.b": [*range(8)]}), "64 models"),
        (varying({"limits.concurrency": [0, 1]}), r"models\[0\].vary.limits.concurrency"),
        (varying({"prompt": ["nameless"]}), "vary.prompt: no prompt is .*'nameless'"),
        (varying({"limits.concurrency": [1, 2]}, reuse=True), "reuse: a load sweep"),
        (varying({"params.seed": [1, 2]}, tasks=[in_pairs]), "judge.baseline: judging every pair"),
        (varying({"params.app_key": ["a", "b"]}), "vary.params.app_key: .*secret"),
        (
            varying({"params.max_new_tokens": [8, 64]}, tasks=[task(params={"max_tokens": 5})]),
            "vary.params.max_new_tokens: task 'quiz' sets max_tokens",
        ),
        (gating(figure="usage.latency_p96"), "did you mean 'usage.latency_p9"),
        (gating(figure="usage.first_token_p50"), "`stream: true`"),
        (gating(figure="usage.cost"), "give fake a `price`"),
        (gating(figure="usage.latency_p50", category="x"), "category: .*for a whole task"),
    ]
    for keys, problem in cases:
        with pytest.raises(InvalidInputError, match=problem):
            await run_eval(embedded_platform, {"tasks": [task()], **keys}, {"rows.jsonl": ROWS})
    assert endpoint.calls == []


async def test_a_failed_call_counts_as_the_slowest_and_a_partial_total_cannot_pass(
    embedded_platform, endpoint
):
    replies = {"question 0": Fail(400), "question 1": Say("yes", usage=None)}
    endpoint.script = lambda call: replies.get(call.prompt, "yes")
    limits = [
        ("latency_p50", 100),
        ("latency_p99", 100),
        ("output_tokens", 49),
        ("output_tokens", 50),
    ]
    gates = [{"figure": f"usage.{name}", "max": most} for name, most in limits]

    report = (
        await run(embedded_platform, [endpoint.model(), *offline("input")], ROWS, gates=gates)
    ).report

    assert [gate.outcome for gate in report.gates] == ["passed", "failed", "failed", "undecided"]
    assert "1 of the 12 calls failed" in report.gates[1].reason


@pytest.mark.parametrize("protocol", ["openai", "responses", "gemini"])
async def test_hidden_thinking_does_not_shorten_the_time_per_token(
    embedded_platform, endpoint, protocol
):
    endpoint.script = lambda call: Say("yes it is", usage=(20, 5), thinking_tokens=1000)
    model = endpoint.model(protocol=protocol, stream=True)

    [line] = (await run(embedded_platform, [model], quiz(1))).samples

    usage = line.usage
    assert usage.output_tokens == 1005
    assert usage.token_time == pytest.approx((usage.latency - usage.first_token) / 4)


async def test_gates_on_a_category_and_on_the_latest_run_with_labels(embedded_platform):
    rows = quiz(200, old=lambda n: True, new=lambda n: n >= 40)
    rows = [row | {"category": "billing" if n < 50 else "other"} for n, row in enumerate(rows)]
    against_main = {
        "figure": ACCURACY,
        "not_worse_than": {"labels": {"branch": "main"}},
        "margin": 0.05,
    }
    on_main = {"labels": {"branch": "main"}, "gates": [against_main]}
    first = await run(embedded_platform, offline("old"), rows, **on_main)
    await run(embedded_platform, offline("new"), rows, labels={"branch": "topic"})
    await run(embedded_platform, offline("new"), rows, {"name": "unrelated"}, **on_main)
    gates = [
        {"figure": ACCURACY, "category": "billing", "min": 0.9},
        {"figure": ACCURACY, "category": "biling", "min": 0.9, "task": "quiz"},
        *(against_main | {"category": name} for name in ("billing", "other")),
    ]
    spec = {"models": offline("new"), "tasks": [task(), task(name="plain", files=["plain.jsonl"])]}
    files = {"rows.jsonl": rows, "plain.jsonl": quiz(3, new=bool)}

    report = (await run_eval(embedded_platform, spec | {"gates": gates}, files)).report

    [unanswered] = first.report.gates
    assert (unanswered.outcome, first.report.gates_passed) == ("undecided", False)
    assert unanswered.reason.startswith("no completed run with the labels branch=main has")
    assert [(g.outcome, g.measured.value, g.measured.n) for g in report.gates] == [
        ("failed", 0.2, 50),
        ("undecided", None, 0),
        ("failed", -0.8, 50),
        ("passed", 0, 150),
    ]
    assert report.gates[2].not_worse_than == f"old@{first.run.id}"
    assert "did you mean 'billing'?" in report.gates[1].reason


@pytest.mark.parametrize("keys", [{}, {"stop": {"figure": ACCURACY, "width": 0.6}}])
async def test_the_cost_of_an_answer_counts_no_failed_call_and_none_beyond_a_stop(
    embedded_platform, endpoint, keys
):
    def script(call):
        return Fail(400) if call.body["seed"] and call.prompt[-1] in "01" else "yes"

    endpoint.script = script
    model = endpoint.model(price={"output": 1000}, vary={"params.seed": [0, 1]})

    report = (await run(embedded_platform, [model], quiz(100), **keys)).report

    assert [row.cost for row in report.tasks[0].sweep] == pytest.approx([5, 5])


async def test_neither_a_baselines_errors_nor_other_scoring_let_a_worse_build_pass(
    embedded_platform, tmp_path
):
    rows = quiz(200, outage=lambda n: n >= 80 or None, worse=lambda n: n < 160)
    labels = {"branch": "main"}
    baseline = await run(embedded_platform, offline("outage"), rows, labels=labels)
    named = {"run": baseline.run.id, "model": "outage"}
    gates = [
        {"figure": ACCURACY, "not_worse_than": earlier, "margin": 0.02}
        for earlier in ({"labels": labels}, named)
    ]
    lenient = {"metrics": [{"name": "accuracy", "extract": "yes|no"}]}

    same = (await run(embedded_platform, offline("worse"), rows, gates=gates)).report
    other = await run(embedded_platform, offline("worse"), rows, lenient, gates=gates)

    for gate in same.gates:
        assert (gate.outcome, gate.measured.value, gate.measured.n) == ("failed", -40 / 120, 120)
        assert gate.reason.endswith("since the baseline has 80; on 120 of 200 samples")
    assert [gate.outcome for gate in other.report.gates] == ["undecided", "undecided"]
    page = await saved_report(embedded_platform, other, tmp_path / "report.html")
    assert page.count("scored this figure in another way") == 2


async def test_a_null_model_is_the_models_own_and_a_load_out_of_reach_is_noted(
    embedded_platform, endpoint
):
    model = endpoint.model("qwen", vary={"model": [None], "limits.concurrency": [4, 5]})

    report = (await run(embedded_platform, [model], ROWS, limit=2, repeats=2)).report

    assert {call.model for call in endpoint.calls} == {"qwen"}
    [note] = report.notes
    assert note.startswith("qwen (concurrency=5) never reaches its concurrency")


async def test_labels_find_this_evaluations_run_before_anothers(embedded_platform):
    rows, labels = quiz(2, shop=bool, help=bool, new=bool), {"branch": "main"}
    own = await run(embedded_platform, offline("shop"), rows, name="shop", labels=labels)
    other = await run(embedded_platform, offline("help"), rows, name="help", labels=labels)
    gates = [{"figure": ACCURACY, "not_worse_than": {"labels": labels}}]

    found = [
        (await run(embedded_platform, offline(model), rows, name=name, gates=gates)).report.gates[0]
        for name, model in (("shop", "new"), ("pull", "shop"), ("pull", "new"))
    ]

    baselines = [f"shop@{own.run.id}", f"shop@{own.run.id}", f"help@{other.run.id}"]
    assert [gate.not_worse_than for gate in found] == baselines

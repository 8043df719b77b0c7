import json

import pytest
from sacrebleu.metrics import BLEU

from tests.integration.reports.specs import ACCURACY, offline, quiz, run
from tests.support.evals import finish_eval, sdk
from tests.support.fake_protocols import Fail, Say


async def test_an_error_is_neither_wrong_nor_hidden(embedded_platform, endpoint):
    replies = {"question 3": "no", "question 4": Fail(500)}
    endpoint.script = lambda call: replies.get(call.prompt, "yes")
    outcome = await run(embedded_platform, [endpoint.model(limits={"retries": 0})], quiz(5))
    result, accuracy = outcome.result(), outcome.figure(ACCURACY)
    assert (accuracy.value, accuracy.n, result.samples, result.errors) == (0.75, 4, 5, 1)
    assert [(e.source, e.cause, e.count) for e in result.error_causes] == [("model", "HTTP 500", 1)]
    assert [line.wrong for line in outcome.samples] == [False, False, False, True, False]
    assert (outcome.samples[4].answer, outcome.samples[4].scores) == (None, {})
    assert "1 of the answers had an error" in outcome.report.verdict


async def test_samples_that_a_stopped_model_never_got_are_its_errors(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(401, "bad key")
    models = [endpoint.model("locked"), *offline("fine")]
    outcome = await run(embedded_platform, models, quiz(600, fine=lambda n: True))
    locked = outcome.result("locked")
    assert outcome.report.status == "failed"
    assert (locked.samples, locked.errors, locked.left_out) == (600, 600, 0)
    assert locked.figure(ACCURACY).value is None
    assert "401" in locked.error_causes[0].example
    assert outcome.figure(ACCURACY, "fine").value == 1
    assert outcome.report.comparisons[0].p is None


async def test_samples_past_the_budget_are_left_out_and_pass_no_gate(embedded_platform, endpoint):
    endpoint.script = lambda call: "yes"
    limits = {"budget": {"calls": 20}, "gates": [{"figure": ACCURACY, "min": 0.5}]}
    outcome = await run(embedded_platform, [endpoint.model()], quiz(100), **limits)
    result = outcome.result()
    assert (result.samples, result.errors) == (len(endpoint.calls), 0)
    assert result.left_out == 100 - len(outcome.samples) >= 80
    assert "left out" in outcome.report.notes[0]
    assert outcome.report.gates[0].outcome == "undecided"


async def test_unknown_usage_is_not_zero(embedded_platform, endpoint):
    def script(call):
        is_told = call.model == "told" or (call.model == "partly" and call.prompt != "question 0")
        return Say("yes", usage=(10, 5) if is_told else None, truncated=call.model == "silent")

    endpoint.script = script
    price = {"input": 2, "output": 6}
    models = [
        endpoint.model(name, price=price, stream=True) for name in ("told", "partly", "silent")
    ]
    outcome = await run(embedded_platform, models, quiz(4))
    told, partly, silent = (result.usage for result in outcome.report.results)
    assert (told.calls, told.input_tokens, told.output_tokens, told.unknown) == (4, 40, 20, 0)
    assert told.cost == pytest.approx(200 / 1e6)
    assert 0 < told.first_token.p50 <= told.latency.p50 <= told.latency.p99
    assert (partly.input_tokens, partly.unknown) == (30, 1)
    assert (silent.input_tokens, silent.cost, silent.unknown) == (None, None, 4)
    assert outcome.result("silent").truncated == 4


async def test_repeats_give_pass_at_k_over_samples(embedded_platform, endpoint):
    right_times = {"question 0": 3, "question 1": 1, "question 2": 0, "question 3": 3}
    endpoint.script = lambda call: "yes" if call.attempt <= right_times[call.prompt] else "no"
    outcome = await run(embedded_platform, [endpoint.model()], quiz(4), repeats=3)
    figures = outcome.result().metrics["accuracy"]
    assert (figures["accuracy"].value, figures["accuracy"].n) == (pytest.approx(7 / 12), 4)
    assert (figures["pass@3"].value, figures["pass^3"].value) == (0.75, 0.5)
    assert [line.repeat for line in outcome.samples] == [0, 1, 2] * 4


async def test_categories_and_corpus_bleu(embedded_platform):
    pairs = [("the cat sat on the mat", "the cat sat on a mat"), ("it rains today", "it rains")] * 3
    rows = [
        {"reference": reference, "m": answer, "category": ["pets", "weather"][number % 2]}
        for number, (reference, answer) in enumerate(pairs)
    ]
    outcome = await run(embedded_platform, offline("m"), rows, {"metrics": ["bleu"]})

    def expected(some):
        references, answers = zip(*some, strict=True)
        return BLEU(effective_order=True).corpus_score(answers, [references]).score / 100

    assert outcome.figure("bleu.bleu").value == pytest.approx(expected(pairs))
    weather = outcome.result().categories["weather"]["bleu"]["bleu"]
    assert (weather.value, weather.n) == (pytest.approx(expected(pairs[1::2])), 3)
    assert "smooth:exp" in outcome.report.tasks[0].signatures["bleu"]


async def test_a_metrics_own_error_is_shown_and_spares_the_others(embedded_platform):
    source = "def score(row, answer):\n    return {'inverse': 1 / int(row['id'])}"
    metrics = ["accuracy", {"label": "mine", "adapter": {"source": source}}]
    rows = quiz(3, m=lambda n: True)
    outcome = await run(embedded_platform, offline("m"), rows, {"metrics": metrics})
    assert (outcome.figure("mine.inverse").value, outcome.figure(ACCURACY).n) == (0.75, 3)
    assert [(e.source, e.count) for e in outcome.result().error_causes] == [("mine", 1)]
    [failed] = await sdk(embedded_platform).runs.samples(outcome.run.id, only="failed")
    assert "ZeroDivisionError" in str(failed.score_errors["mine"])
    assert (failed.answer, failed.error[:6], outcome.result().errors) == ("yes", "mine: ", 1)


async def test_the_same_answers_give_the_same_report(embedded_platform):
    rows = quiz(300, a=lambda n: n % 3, b=lambda n: n % 2)
    metrics = {"metrics": ["f1", "bleu"]}
    first = await run(embedded_platform, offline("a", "b"), rows, metrics)
    await sdk(embedded_platform).runs.rescore(first.run.id)
    again = await finish_eval(embedded_platform, first.run.id)
    assert again.report == first.report.model_copy(update={"revision": 2})


async def test_output_gets_every_form_in_a_folder_for_the_run(embedded_platform):
    outcome = await run(embedded_platform, offline("m"), quiz(3, m=bool), output="nightly/")
    blobs, folder = embedded_platform.backends.blobs, f"output/nightly/{outcome.run.id}/"
    prefix = f"workspaces/default/{folder}"
    names = {blob.key.removeprefix(prefix) async for blob in blobs.scan(prefix)}
    assert names == {"report.json", "report.html", "samples.jsonl", "report.md", "report.xml"}
    assert json.loads(await blobs.get(f"{prefix}report.json"))["id"] == outcome.run.id
    assert len((await blobs.get(f"{prefix}samples.jsonl")).splitlines()) == 3

"""Templates, claims, similarity and panels, in whole runs."""

import json

import numpy as np
import pytest

from evalbus import InvalidInputError
from evalbus_reporter.stats.agreement import krippendorff_alpha
from tests.integration.judges.specs import calls_to, check_claims, graded, grounded, model, parts_of
from tests.integration.reports.specs import offline, run, saved_report, task
from tests.integration.reports.test_reviewed_figures import reviewed
from tests.support.api import Api
from tests.support.command import evalbus
from tests.support.console import Visitor
from tests.support.evals import finish_eval, run_eval, sdk
from tests.support.fake_protocols import Fail, Say

RAG = [{"name": "m", "protocol": "offline", "field": "m", "capture": {"contexts": "found"}}]


def judged(*judges, **keys):
    return {"metrics": [], "judges": list(judges), **keys}


def answers(*texts):
    return [{"input": f"q{n}", "reference": "r", "m": text} for n, text in enumerate(texts)]


async def test_a_template_is_sent_as_written_and_each_choice_has_its_share(platform, endpoint):
    endpoint.script = lambda call: f"<think>GOOD?</think>{call.prompt.split('|')[2]}"
    judge = graded(
        endpoint,
        template="{{ input }}|{{ reference }}|{{ answer }}|{{ row.answer }}\n",
        system="Grade {{ id }}.",
        choices={"GOOD": 1, "SO_SO": 0.5, "BAD": 0},
    )
    rows = answers("GOOD", "GOOD", "SO_SO", "BAD", "{{ unreadable }}")
    rows = [row | {"id": f"s{n}", "answer": "a column"} for n, row in enumerate(rows)]
    keys = judged(judge, fields={"reference": "reference"})
    gates = [{"figure": "graded.BAD", "max": 0.1}]
    outcome = await run(platform, offline("m"), rows, keys, gates=gates)

    sent = {call.heard.system: call.prompt for call in endpoint.calls}
    assert len(endpoint.calls) == 5
    assert sent["Grade s4."] == "q4|r|{{ unreadable }}|a column\n"
    figures = {name: each.value for name, each in outcome.result().metrics["graded"].items()}
    assert figures == {"score": 0.625, "GOOD": 0.5, "SO_SO": 0.25, "BAD": 0.25, "errors": 1}
    assert outcome.samples[4].score_errors["graded"].cause == "unreadable verdict"
    assert outcome.samples[0].verdicts[0].reasons == ["GOOD"]
    assert outcome.report.tasks[0].figure == "graded.score"
    assert outcome.report.gates[0].measured.value == pytest.approx(0.4)  # The error counts as BAD.


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"template": "{{ answer }} {{ policy }}"}, "there is no 'policy'"),
        ({"template": "{{ answer }} {{ captured.docs }}"}, "which m does not capture"),
        ({"template": "{answer}"}, "never see the answer"),
        ({"template": "{{ answer"}, r"judges\[0\].template"),
        ({"verdict": "("}, "regular expression"),
        ({"choices": {}}, "`verdict` with its `scale`"),
        ({"context": ["found"]}, "needs `method: claims`"),
        ({"rubric": "safety"}, "has no rubric"),
        ({"label": "review"}, "is taken"),
        ({"label": "accuracy"}, "a metric has the name"),
        ({"per_turn": True}, "needs a conversation"),
        ({"method": "similarity", "template": None, "choices": {}}, "protocol: embeddings"),
    ],
)
async def test_what_cannot_work_is_refused_before_any_call(
    embedded_platform, endpoint, keys, problem
):
    with pytest.raises(InvalidInputError, match=problem):
        spec = {"judges": [graded(endpoint, **keys)]}
        outcome = await run(embedded_platform, [endpoint.model("m")], answers("GOOD"), spec)
        raise InvalidInputError(outcome.run.failure.reason)
    assert endpoint.calls == []


async def test_a_capture_that_one_reply_lacks_is_an_error_of_that_sample(
    embedded_platform, endpoint
):
    def reply(call):
        has_docs = call.model == "m" and call.prompt == "q0"
        return Say("GOOD", more={"docs": ["x"]} if has_docs else {})

    endpoint.script = reply
    template = "{{ answer }} {{ captured.docs[0] }} {{ hint | default('none') }}"
    tested = endpoint.model("m", capture={"docs": "$.docs"})
    keys = judged(graded(endpoint, template=template))
    outcome = await run(embedded_platform, [tested], answers("", ""), keys)
    assert [call.prompt for call in endpoint.calls if call.model == "grader"] == ["GOOD x none"]
    assert "there is no 'docs'" in outcome.samples[1].score_errors["graded"].detail


@pytest.mark.parametrize(
    ("question", "true", "false", "wording"),
    [
        ("When?", "It opens at six.", "It is <b>free</b>.", "List the claims"),
        ("几点开门？", "早上六点开门。", "门票<b>免费</b>。", "请列出"),
    ],
)
async def test_claims_are_checked_against_the_passages_and_shown(
    embedded_platform, endpoint, question, true, false, wording
):
    endpoint.script = check_claims
    cases = [(f"{true} {false}", [true, "x"]), (true, [true]), ("Hello", [true]), (true, [])]
    rows = [{"input": question, "m": text, "found": found} for text, found in cases]
    outcome = await run(embedded_platform, RAG, rows, judged(grounded(endpoint)))

    scores = [line.scores["grounded"].get("score") for line in outcome.samples]
    assert scores == [0.5, 1, None, 0]
    assert outcome.figure("grounded.score").n == 3
    assert outcome.figure("grounded.no_claims").value == 1
    assert len(endpoint.calls) == 6 and any(p.startswith(wording) for p in endpoint.prompts)
    [verdict] = outcome.samples[0].verdicts
    assert [(each.text, each.supported) for each in verdict.claims] == [(true, 1), (false, 0)]
    assert verdict.passages == [true, "x"]
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        page = (await visitor.get(f"runs/{outcome.run.id}/samples?open=0-quiz")).text
    assert f"[1] {true}" in page and "Not supported" in page and "<b>free" not in page


@pytest.mark.parametrize(
    "ruling",
    [
        '{"verdicts": [{"claim": 1, "supported": true}]}',
        '{"verdicts": [{"claim": 1, "supported": true}, {"claim": 2, "supported": "perhaps"}]}',
        '{"verdicts": [{"claim": 1, "supported": true}, {"claim": 2, "suppo',
    ],
)
async def test_a_claim_without_its_verdict_is_a_judge_error(embedded_platform, endpoint, ruling):
    endpoint.script = lambda call: check_claims(call) if "answer" in parts_of(call) else ruling
    rows = [{"input": "q", "m": "One. Two.", "found": ["One."]}]
    outcome = await run(embedded_platform, RAG, rows, judged(grounded(endpoint)))
    [line] = outcome.samples
    assert (line.scores["grounded"], line.verdicts[0].reasons) == ({"errors": 1}, [ruling])
    assert len(endpoint.calls) == 3


async def test_similarity_is_the_cosine_with_the_nearest_reference(platform, endpoint):
    vectors = {"east": [2, 0], "north-east": [3, 3], "north": [0, 1], "west": [-1, 0], "0": [0, 0]}
    endpoint.script = lambda call: Say([vectors[text] for text in call.body["input"]])
    cases = [("east", "north-east"), ("east", ["west", "north"]), ("east", "west"), ("0", "east")]
    rows = [{"m": text, "reference": reference} for text, reference in [*cases, (" ", "east")]]
    embedder = model(endpoint, "embedder", protocol="embeddings")
    judge = {"label": "near", "model": embedder, "method": "similarity"}
    outcome = await run(platform, offline("m"), rows, judged(judge))

    scores = [line.scores["near"].get("score") for line in outcome.samples]
    assert scores == pytest.approx([0.5**0.5, 0, -1, None, -1])
    usage = outcome.report.tasks[0].judges[0].usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (4, 40, 0)
    with pytest.raises(InvalidInputError, match="writes no text"):
        await run(platform, [embedder], answers("a"))


def panel_of(endpoint, *names, **keys):
    return {"label": "panel", "models": [model(endpoint, name) for name in names], **keys}


def by_place(call):
    """An answer such as 345 has the score that each of the judges j0, j1 and j2 gives."""
    return f"[[{parts_of(call)['answer'][int(call.model[1])]}]]"


async def test_a_panel_needs_all_its_judges_and_says_how_far_they_agree(
    platform, endpoint, tmp_path
):
    def failing(call):
        return (
            Fail(400) if (call.model, parts_of(call)["answer"]) == ("j1", "555") else by_place(call)
        )

    endpoint.script = failing
    texts = ["111", "345", "224", "555"]
    keys = judged(panel_of(endpoint, "j0", "j1", "j2", rubric="helpfulness"))
    first = await run(platform, offline("m"), answers(*texts), keys)
    assert (first.figure("panel.score").n, first.figure("panel.score_by_j0").n) == (3, 3)
    assert first.samples[3].score_errors["panel"].cause == "j1: HTTP 400"

    calls_to(endpoint)
    endpoint.script = by_place
    await sdk(platform).runs.retry(first.run.id)
    outcome = await finish_eval(platform, first.run.id)
    assert calls_to(endpoint) == {"j1": 1}
    scores = np.array([list(map(int, text)) for text in texts])
    assert outcome.figure("panel.score").value == pytest.approx(scores.mean())
    assert outcome.figure("panel.score_by_j2").value == pytest.approx(scores[:, 2].mean())
    assert outcome.figure("panel.agreement").value == 0.5
    [panel] = outcome.report.tasks[0].panels
    assert panel.alpha == pytest.approx(krippendorff_alpha(scores.tolist()).interval)
    assert [each.usage.calls for each in outcome.report.tasks[0].judges] == [4, 5, 4]
    assert f"{panel.alpha:.3f}" in await saved_report(platform, outcome, tmp_path / "report.html")


async def test_a_judge_that_is_also_tested_is_warned_of(embedded_platform, endpoint):
    endpoint.script = lambda call: "GOOD"
    models = [endpoint.model("ours", model="maker/Big-7B"), endpoint.model("other")]
    keys = judged(graded(endpoint, name="big-7b"), graded(endpoint, label="second"))
    outcome = await run(embedded_platform, models, answers("x"), keys)
    [note] = outcome.report.tasks[0].notes
    assert note.startswith("The judge big-7b is also the tested model ours.")


async def test_every_method_scores_a_conversation_turn_by_turn(embedded_platform, endpoint):
    def reply(call):
        if call.protocol == "embeddings":
            return Say([[1, 0] if "GOOD" in text else [0, 1] for text in call.body["input"]])
        return check_claims(call) if call.model == "checker" else call.prompt

    endpoint.script = reply
    embedder = model(endpoint, "embedder", protocol="embeddings")
    judges = [
        graded(endpoint, per_turn=True),
        graded(endpoint, label="whole", template="{{ conversation }}", verdict="(?s).*(GOOD|BAD)"),
        grounded(endpoint, context=["facts"], per_turn=True),
        {"label": "near", "model": embedder, "method": "similarity", "per_turn": True},
    ]
    turns = ["GOOD.", "BAD", "GOOD"]
    rows = [{"turns": turns, "facts": "GOOD.", "reference": ["GOOD", "GOOD", None]}]
    keys = judged(*judges, fields={"turns": "turns"})
    [line] = (await run(embedded_platform, [endpoint.model("m")], rows, keys)).samples
    assert line.scores["graded"]["score"] == line.scores["graded"]["GOOD"] == pytest.approx(2 / 3)
    assert line.scores["graded"]["score_turn_2"] == 0
    assert "BAD" in line.verdicts[1].reasons[0] and line.scores["whole"]["score"] == 1
    assert line.scores["grounded"] == {"score": 1, "score_turn_1": 1, "no_claims": 0, "errors": 0}
    assert line.scores["near"]["score"] == 0.5


async def test_each_label_is_calibrated_against_the_reviewers(
    embedded_platform, endpoint, tmp_path
):
    endpoint.script = lambda call: call.prompt if call.model == "grader" else by_place(call)
    scaled = {"verdict": r"(\d)$", "scale": [1, 5], "choices": {}}
    judges = [graded(endpoint, **scaled), panel_of(endpoint, "j0", "j1")]
    reviewers = {"ann": lambda text: {"scores": {"fine": int(text[0])}}}
    rows, review = answers("11 2", "33 4", "44 5"), {"criteria": [{"name": "fine"}]}
    outcome = await reviewed(embedded_platform, rows, reviewers, review, judges=judges)
    biases = {each.label: each.bias.value for each in outcome.report.tasks[0].calibrations}
    assert biases == {"graded": 1, "panel": 0}
    assert "panel.score" in await saved_report(embedded_platform, outcome, tmp_path / "r.html")


async def test_a_benchmark_keeps_its_judges_and_their_keys(embedded_platform, endpoint):
    endpoint.script = lambda call: call.body.get("says") or call.prompt
    members = [model(endpoint, name, api_key=f"key-of-{name}") for name in ("j0", "j1")]
    judge = graded(endpoint, model=None, models=members)
    async with Api(embedded_platform) as api:
        await api.upload("d", answers("", ""))
        spec = {"name": "b", "tasks": [{"name": "t", "dataset": "d", "judges": [judge]}]}
        shown = await api.ok("POST", "benchmarks", spec)
        assert "key-of" not in json.dumps(shown)
        await api.ok("PUT", "benchmarks/b", {"name": "b", "tasks": shown["tasks"]})
        await api.ok("POST", "benchmarks/b/publish")
        models = [endpoint.model(text.lower(), params={"says": text}) for text in ("BAD", "GOOD")]
        await api.run({"models": models, "benchmark": "b"})
        board = (await api.ok("GET", "benchmarks/b/leaderboard"))["items"]
    assert [(row["model"], row["value"]) for row in board] == [("good", 1), ("bad", 0)]
    keys = {(c.model, c.headers.get("Authorization")) for c in endpoint.calls if "j" in c.model}
    assert keys == {("j0", "Bearer key-of-j0"), ("j1", "Bearer key-of-j1")}


async def test_the_preview_and_the_dry_run_foretell_what_is_sent(embedded_platform, endpoint):
    endpoint.script = lambda call: check_claims(call) if call.model == "checker" else "GOOD"
    client, ways = (
        sdk(embedded_platform),
        [
            {"template": "{{ input }}: {{ answer }} ({{ found }})"},
            {"method": "claims", "context": ["found"]},
        ],
    )
    async with Api(embedded_platform) as api:
        await api.upload("d", [{"input": "q", "m": "One.", "found": ["One."]}])
    judges = [graded(endpoint, **ways[0]), grounded(endpoint, **ways[1])]
    spec = {"models": offline("m"), "tasks": [{"name": "t", "dataset": "d", "judges": judges}]}
    estimates = (await client.runs.dry_run(spec)).estimates
    await run_eval(embedded_platform, spec)

    assert {each.label: each.calls for each in estimates} == {"graded": 1, "grounded": 2}
    for way in ways:
        messages = await client.rubrics.preview({**way, "dataset": "d", "answer": "One."})
        assert messages[0].content in endpoint.prompts
    assert (await client.rubrics.preview(ways[0]))[0].content == "[question]: [answer] ([found])"


async def test_the_filters_go_by_any_figure(embedded_platform, endpoint):
    pairs = [("GOOD", "GOOD"), ("BAD", "GOOD"), ("BAD", "BAD"), ("GOOD yes", "GOOD")]
    rows = [{"id": str(n), "reference": "BAD", "a": a, "b": b} for n, (a, b) in enumerate(pairs)]
    tasks = [task(judges=[graded(endpoint)]), task(name="unjudged")]
    spec = {"models": offline("a", "b"), "tasks": tasks}
    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": rows})

    async def listed(**wanted):
        lines = await sdk(embedded_platform).runs.samples(outcome.run.id, **wanted)
        return [f"{line.id}{line.model}" for line in lines]

    assert await listed(only="wrong", task="quiz") == ["0a", "0b", "1b", "3a", "3b"]
    assert await listed(only="wrong", figure="graded.score") == ["1a", "2a", "2b"]
    assert await listed(only="wrong", figure="graded.BAD", model="b") == ["2b"]
    assert await listed(only="disagreeing", figure="graded.score") == ["1a", "1b"]
    with pytest.raises(InvalidInputError, match=r"graded\.score"):
        await listed(only="wrong", figure="graded.scor")


async def test_ids_that_never_meet_are_doubted(embedded_platform):
    rows = [{"m": "x", "reference": "Paris is the capital.", "found": ["d1"]}]
    metrics = [{"name": "retrieval", "retrieved": "captured.contexts"}]
    outcome = await run(embedded_platform, RAG, rows, {"metrics": metrics})
    assert "never met a relevant id" in outcome.report.tasks[0].notes[0]
    refused = await run(embedded_platform, offline("m"), rows, {"metrics": metrics})
    assert "which m does not capture" in refused.run.failure.reason


def test_the_rag_template_runs_with_no_key(tmp_path):
    assert evalbus("init", "--template", "rag", cwd=tmp_path).returncode == 0
    report = json.loads(evalbus("run", "eval.yaml", "--json", cwd=tmp_path).stdout)
    keywords, reranked = (result["metrics"] for result in report["results"])
    assert keywords["retrieval"]["recall"]["value"] == pytest.approx(5.5 / 12)
    assert reranked["retrieval"]["recall"]["value"] == pytest.approx(11 / 12)
    assert keywords["citations"]["valid"]["value"] == pytest.approx(8 / 10)
    assert report["notes"] == report["tasks"][0]["notes"] == []

"""Why each answer got its score, the rest of its row, and the causes that reports count."""

import json
import re
from base64 import b64encode
from html import unescape

from evalbus_shared.domain.messages import worded
from tests.integration.judges.specs import check_claims, graded, grounded, model, parts_of
from tests.integration.reports.specs import offline, run
from tests.support.api import Api
from tests.support.console import Visitor
from tests.support.evals import sdk

CHOICES = {"GOOD": 1, "RUDE": 0, "VAGUE": 0}
PICTURE = b64encode(b"\x89PNG\r\n\x1a\n" + bytes(60)).decode()


def judged(*judges, **keys):
    return {"metrics": [], "judges": list(judges), **keys}


def answers(**by_model):
    texts = zip(*by_model.values(), strict=True)
    return [
        {"input": f"q{n}", "reference": "r", **dict(zip(by_model, own, strict=True))}
        for n, own in enumerate(texts)
    ]


def explained(outcome, label):
    found = (line.explanations.get(label) for line in outcome.samples)
    return [each and (each.read, each.cause, each.reason) for each in found]


async def test_each_method_says_what_it_read_and_why(embedded_platform, endpoint):
    def reply(call):
        if call.model == "checker":
            return check_claims(call)
        if call.model == "marker":
            return json.dumps({"tone": 5, "facts": 2 if "RUDE" in parts_of(call)["answer"] else 3})
        return call.prompt.split()[-1]

    endpoint.script = reply
    rubric = {"criteria": [{"name": "tone"}, {"name": "facts"}]}
    keys = judged(
        graded(endpoint, choices=CHOICES),
        grounded(endpoint, context=["facts"]),
        {"label": "marked", "model": model(endpoint, "marker"), "rubric": rubric},
    )
    rows = [row | {"facts": "GOOD."} for row in answers(m=["GOOD.", "GOOD. RUDE.", "", "hm"])]
    outcome = await run(embedded_platform, offline("m"), rows, keys, max_errors=1)

    empty = (None, "empty answer", None)
    assert explained(outcome, "graded") == [
        ("GOOD", None, "GOOD."),
        ("RUDE", "RUDE", "RUDE."),
        empty,
        (None, None, "hm"),  # An unreadable verdict is an error, and no cause of a lost mark.
    ]
    assert explained(outcome, "grounded") == [
        ("1/1", None, None),
        ("1/2", "unsupported claim", "the context does not bear out 'RUDE.': I looked"),
        empty,
        (None, "no claims", None),
    ]
    assert explained(outcome, "marked")[:2] == [
        ("tone: 5, facts: 3", None, '{"tone": 5, "facts": 3}'),
        ("tone: 5, facts: 2", "facts", '{"tone": 5, "facts": 2}'),
    ]
    assert "材料不支持" in worded(outcome.samples[1].explanations["grounded"].reason, "zh")
    assert outcome.result().causes["graded"] == {"RUDE": 1, "empty answer": 1}


async def test_a_panels_cause_needs_a_majority_and_every_member_is_heard(
    embedded_platform, endpoint
):
    def reply(call):
        padding = "Word. " * 2000 * (call.model == "a")
        return padding + call.prompt.split()["abc".index(call.model)]

    endpoint.script = reply
    members = [model(endpoint, name) for name in "abc"]
    panel = graded(endpoint, choices=CHOICES, model=None, models=members)
    rows = answers(m=["GOOD GOOD GOOD", "GOOD RUDE RUDE", "RUDE GOOD GOOD", "GOOD RUDE VAGUE"])
    outcome = await run(embedded_platform, offline("m"), rows, judged(panel))

    reads, causes, reasons = zip(*explained(outcome, "graded"), strict=True)
    assert reads[:2] == ("GOOD", "a: GOOD; b: RUDE; c: RUDE")
    assert causes == (None, "RUDE", None, "judges disagree")
    assert reasons[3].endswith("…; b: RUDE; c: VAGUE") and len(reasons[3]) <= 2000


async def test_a_score_over_turns_says_which_turn(embedded_platform, endpoint):
    rows = [{"input": "GOOD", "more": ["VAGUE", "RUDE"]}, {"input": "GOOD", "more": ["GOOD"]}]
    keys = judged(
        graded(endpoint, choices=CHOICES, per_turn=True), fields={"input": "input", "turns": "more"}
    )
    outcome = await run(embedded_platform, [endpoint.model("m")], rows, keys)
    assert explained(outcome, "graded") == [
        ("VAGUE", "VAGUE", "turn 2: VAGUE"),
        ("GOOD", None, "turn 2: GOOD"),
    ]


async def test_a_compared_answer_says_who_won(embedded_platform, endpoint):
    endpoint.script = lambda call: "[[B]]" if parts_of(call)["answer_B"] == "best" else "[[A]]"
    keys = {"metrics": [], "judge": {"model": model(endpoint, "j"), "mode": "compare"}}
    rows = answers(one=["so", "so", ""], two=["best", "so", "so"])
    outcome = await run(embedded_platform, offline("one", "two"), rows, keys)

    won, _, undecided, _, walkover, _ = explained(outcome, "judge")
    assert won == ("two", None, "with one as A and two as B: [[B]]")
    assert walkover == ("two", "empty answer", None)
    assert undecided[0] == "tie" and "changed with the order" in undecided[2]


async def test_the_samples_that_got_worse_are_counted_by_cause(platform, endpoint):
    parent = ["GOOD"] * 12 + ["RUDE"] * 3 + ["VAGUE"]
    child = ["RUDE"] * 9 + ["VAGUE"] * 3 + ["VAGUE"] * 3 + ["GOOD"]
    rows, keys = answers(parent=parent, child=child), judged(graded(endpoint, choices=CHOICES))
    lost, won = {"graded": {"RUDE": 9, "VAGUE": 3}}, {"graded": {"VAGUE": 1}}
    gate = {"figure": "graded.score", "not_worse_than": "parent"}
    both = await run(platform, offline("parent", "child"), rows, keys, gates=[gate])

    [within] = (each for each in both.report.comparisons if each.figure == "graded.score")
    assert (within.better_samples, within.b_causes, within.causes) == (12, lost, won)
    assert list(both.result("child").causes["graded"].items()) == [("RUDE", 9), ("VAGUE", 6)]

    # Against a run whose rows are in another order, and of which one has a copy here.
    gate["not_worse_than"] = {"run": both.run.id, "model": "parent"}
    later = await run(platform, offline("child"), [*rows[::-1], rows[0]], keys, gates=[gate])
    for outcome in (both, later):
        assert [(each.worse_samples, each.causes) for each in outcome.report.gates] == [(12, lost)]
    compared = await sdk(platform).runs.compare(later.run.id, both.run.id, other_model="parent")
    [between] = (each for each in compared.comparisons if each.figure == "graded.score")
    assert (between.worse_samples, between.causes, between.b_causes) == (12, lost, won)
    async with Api(platform) as api:
        path = f"runs/{later.run.id}/compare/{both.run.id}/samples?other_model=parent&limit=1"
        assert (await api.ok("GET", path))["causes"] == lost


def blaming(label, cause):
    source = f"def score(row, answer):\n    return {{'x': answer == 'r', 'cause': {cause}}}"
    return {"label": label, "adapter": {"source": source}}


async def test_a_causes_count_links_to_as_many_samples(embedded_platform):
    metrics = [blaming("all", "'too\\x1b rude'"), blaming("some", "'too rude' * (answer == 'a')")]
    outcome = await run(embedded_platform, offline("m"), answers(m="abc"), {"metrics": metrics})
    assert outcome.result().causes == {"all": {"too rude": 3}, "some": {"too rude": 1}}
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        page = await visitor.get(f"runs/{outcome.run.id}/report")
        links = re.findall(r'href="([^"]*cause=[^"]*)"', page.text)
        pages = [await visitor.get(visitor.origin + unescape(link)) for link in links]
    assert [each.text.count("<tr data-row=") for each in pages] == [3, 3, 1, 1]


async def test_a_filter_that_would_mislead_is_refused(embedded_platform):
    keys = {"metrics": [blaming("own", "'missing module: numpy'")]}
    outcome = await run(embedded_platform, offline("m"), answers(m="a"), keys)
    async with Api(embedded_platform) as api:
        path = f"runs/{outcome.run.id}/samples"
        for slip in ("Missing modul: numpy", "missing module", "缺少模块：numpy"):
            refused = (await api.get(path, params={"cause": slip})).json()
            assert refused["detail"].endswith("did you mean 'missing module: numpy'?")
        assert (await api.ok("GET", f"{path}?cause=timeout"))["items"] == []
        assert (await api.get(f"{path}?sort=-latency")).json()["code"] == "samples.no_latency"


async def test_a_search_reads_what_was_said_in_a_recorded_conversation(embedded_platform):
    def log(*texts):
        roles = ("system", "user", "assistant", "user", "assistant")
        messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]
        return {"reference": "r", "log": messages}

    rows = [log("refund", "hi", "hi", "bye", "r"), log("s", "Refund?", "no", "bye", "r")]
    rows.append(log("s", "hi", "a refund", "bye", "r"))
    logged = {"name": "m", "protocol": "offline", "transcript": "log"}
    outcome = await run(embedded_platform, [logged], rows)
    found = await sdk(embedded_platform).runs.samples(outcome.run.id, search="refund")
    assert [line.position for line in found] == [1, 2]


async def test_a_search_finds_ids_tool_calls_reasoning_and_words_across_lines(embedded_platform):
    call = {"id": "c", "function": {"name": "book_seat", "arguments": '{"seat": "12A"}'}}
    asked, done = {"role": "user", "content": "Go"}, {"role": "assistant", "content": "All\n set"}
    acting = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Error: taken"},
    ]
    thinking = {"role": "assistant", "content": "<think>Perhaps not</think>No"}
    logs = {"T-1": [asked, *acting, done], "T-10": [asked, thinking]}
    rows = [{"id": name, "reference": "r", "log": log} for name, log in logs.items()]
    logged = {"name": "m", "protocol": "offline", "transcript": "log"}
    outcome = await run(embedded_platform, [logged], rows)
    first = dict.fromkeys(("t-1", "book_seat", "12a", "error:", "all set"), "T-1")
    for search, expected in (first | {"perhaps": "T-10"}).items():
        found = await sdk(embedded_platform).runs.samples(outcome.run.id, search=search)
        assert [line.id for line in found] == [expected], search


async def test_a_report_of_many_causes_gives_no_count_that_it_lacks(embedded_platform):
    rows = answers(good="r" * 60, one=[f"c{n:02}" for n in range(60)], two=["c59"] * 60)
    keys = {"metrics": [blaming("own", "answer * (answer != 'r')")]}
    outcome = await run(embedded_platform, offline("good", "one", "two"), rows, keys, repeats=2)
    assert "to good: c00 (1), c01 (1), c02 (1) and other causes." in outcome.report.verdict
    async with Api(embedded_platform) as api:
        markdown = (await api.get(f"runs/{outcome.run.id}/report.md")).text
    assert "| c59 (own) | 0 | – | 120 |" in markdown
    worst = re.findall(r"\| (?:one|two) \| q\d+", markdown)
    assert len(set(worst)) == len(worst) == 5


async def test_a_line_has_the_rows_other_columns_without_images(embedded_platform):
    shown = {"id": "a", "Question": "q", "reference": "r", "category": "c", "M": "r"}
    others = {"trace": "t-1", "meta": {"none": None, "tags": ["x"]}}
    pictures = {"scan": {"bytes": PICTURE}, "note": f"see data:image/png;base64,{PICTURE} here"}
    outcome = await run(embedded_platform, offline("m"), [shown | others | pictures])
    without = {"scan": {"bytes": "…"}, "note": "see data:image/png;base64,… here"}
    assert outcome.samples[0].row == others | without


async def test_each_repeat_of_a_log_has_its_own_row(embedded_platform):
    rows = [{"id": "a", "input": "q", "reference": "r", "m": "r", "trace": n} for n in (1, 2)]
    outcome = await run(embedded_platform, offline("m"), rows, repeats=2)
    assert [line.row for line in outcome.samples] == [{"trace": 1}, {"trace": 2}]


async def test_a_published_benchmarks_withheld_columns_stay_off_the_line(embedded_platform):
    async with Api(embedded_platform) as api:
        row = {"input": "q", "reference": "r", "target": "the working", "level": 3, "m": "r"}
        await api.upload("rows", [row])
        task = {"name": "t", "dataset": "rows", "metrics": ["accuracy"]}
        await api.ok("POST", "benchmarks", {"name": "b", "tasks": [task]})
        await api.ok("POST", "benchmarks/b/publish")
        published = await api.run({"models": offline("m"), "benchmark": "b"})
        [line] = (await api.ok("GET", f"runs/{published}/samples"))["items"]
        assert line["row"] == {"level": 3}

"""What a run keeps of a reply beside its answer, and the request that it shows for a sample."""

import json

import pytest

from evalbus import InvalidInputError
from tests.support.calling import PROTOCOLS, questions, run_echo
from tests.support.chats import CALLS
from tests.support.evals import run_eval, sdk
from tests.support.fake_protocols import Say

CAPTURE = {"ids": "$.docs[*].id", "thread": "$.thread"}
FIRST_IS_RIGHT = "def score(row, answer):\n    return row['captured']['ids'][0] == row['reference']"
ROWS = [{"input": "q0", "reference": "d0"}, {"input": "q1", "reference": "d9"}]


def retrieved(prompt):
    return {"docs": [{"id": f"d{prompt[1]}"}, {"id": "other"}], "thread": f"t-{prompt}"}


def judged_by_context(endpoint, model, context="captured.ids"):
    rubric = {"criteria": [{"name": "founded on the documents"}], "context": [context]}
    task = {
        "name": "t",
        "files": ["rows.jsonl"],
        "metrics": [{"name": "first", "adapter": {"source": FIRST_IS_RIGHT}, "better": "higher"}],
        "judge": {"model": endpoint.model("judge"), "rubric": rubric},
    }
    return {"models": [model], "tasks": [task]}


@pytest.mark.parametrize("kind", ["custom", "openai-stream", "offline"])
async def test_what_is_captured_reaches_the_line_a_metric_and_the_judge(
    embedded_platform, endpoint, kind
):
    endpoint.script = lambda call: (
        '{"score": 4}' if call.model == "judge" else Say("a", more=retrieved(call.prompt))
    )
    files = {"rows.jsonl": ROWS}
    if kind == "offline":
        model = {"name": "fake", "protocol": "offline", "answers": "old.jsonl"}
        files["old.jsonl"] = [{"answer": "a", **retrieved(row["input"])} for row in ROWS]
    else:
        model = endpoint.model(**PROTOCOLS[kind])

    spec = judged_by_context(endpoint, model | {"capture": CAPTURE})
    outcome = await run_eval(embedded_platform, spec, files)

    prompts = [call.prompt for call in endpoint.calls if call.model == "judge"]
    judged = sorted(prompts, key=lambda prompt: "\nq1\n" in prompt)
    assert outcome.samples[1].captured == {"ids": ["d1", "other"], "thread": "t-q1"}
    assert [figure.value for figure in outcome.result().metrics["first"].values()] == [0.5]
    assert "captured.ids:\nd0\nother" in judged[0] and "captured.ids:\nd1\nother" in judged[1]


async def test_a_judge_cannot_be_promised_what_no_model_captures(embedded_platform, endpoint):
    spec = judged_by_context(endpoint, endpoint.model(capture=CAPTURE), "captured.docs")

    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": ROWS})

    assert (outcome.run.status, endpoint.calls) == ("failed", [])
    assert "which fake does not capture" in outcome.run.failure.model_dump_json()


async def test_a_path_that_finds_nothing_is_noted(embedded_platform, endpoint):
    endpoint.script = lambda call: Say("a", more={"thread": "t"} if call.prompt == "q0" else {})
    model = endpoint.model(capture={"thread": "$.thread"})

    outcome = await run_echo(embedded_platform, model, questions(3))

    assert outcome.report.tasks[0].notes == [
        "`capture.thread` found nothing in 2 of the answers of fake."
    ]


@pytest.mark.parametrize(
    "keys", [{"capture": {"a": "docs"}}, {"capture": {"a": "$.["}}, {"usage_paths": {"input": "n"}}]
)
async def test_what_is_no_path_is_refused(embedded_platform, endpoint, keys):
    with pytest.raises(InvalidInputError, match=r"models\[0\].(capture.a|usage_paths.input)"):
        await run_echo(embedded_platform, endpoint.model(**keys), ["q"])


async def test_usage_paths_give_a_custom_model_its_tokens_and_cost(embedded_platform, endpoint):
    endpoint.script = lambda call: Say("a", more={"usage": {"in": 7, "out": 3}})
    paths = {"input": "$.usage.in", "output": "$.usage.out"}
    model = endpoint.model(protocol="custom", usage_paths=paths, price={"output": 1e6})

    usage = (await run_echo(embedded_platform, model, questions(2))).result().usage

    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (14, 6, 6)


async def test_each_sample_repeat_and_run_has_a_session_of_its_own(embedded_platform, endpoint):
    body = {
        "query": "{{ prompt }}",
        "user": "{{ session }}",
        "thread": "{{ captured.thread | default('') }}",
    }
    model = endpoint.model(protocol="custom", body=body, capture=CAPTURE)

    for _ in range(2):
        await run_echo(embedded_platform, model, questions(2), repeats=2)

    assert len({call.body["user"] for call in endpoint.calls}) == 8
    assert {call.body["thread"] for call in endpoint.calls} == {""}


@pytest.mark.parametrize("streams", [False, True])
async def test_a_line_has_how_the_reply_ended_and_the_text_beside_its_tool_calls(
    embedded_platform, endpoint, streams
):
    replies = {"q0": Say("Let me look.", tool_calls=CALLS[:1]), "q1": Say("a", truncated=True)}
    endpoint.script = lambda call: replies.get(call.prompt, "a")

    outcome = await run_echo(embedded_platform, endpoint.model(stream=streams), questions(3))

    called = outcome.samples[0]
    assert [line.finish for line in outcome.samples] == ["tool_calls", "length", "stop"]
    assert (called.text, called.tool_calls[0].function.name) == ("Let me look.", "weather")
    assert json.loads(called.answer)[0]["function"]["name"] == "weather"


async def test_a_samples_request_is_shown_as_it_was_sent_without_its_secrets(
    embedded_platform, endpoint
):
    models = [
        endpoint.model(name, **keys, params={"seed": name}) for name, keys in PROTOCOLS.items()
    ]
    for model in models:
        model["url"] += "?key=secret"
    outcome = await run_echo(embedded_platform, models, questions(3), prompt="Say {{ input }}")
    runs = sdk(embedded_platform).runs

    for name in PROTOCOLS:
        shown = await runs.sample_request(outcome.run.id, 2, model=name)
        [sent] = [call for call in endpoint.calls if call.body == shown.body]
        assert (sent.prompt, sent.request.path in shown.url) == ("Say q2", True)
        assert "secret" not in shown.model_dump_json()
    with pytest.raises(InvalidInputError, match="model: name one"):
        await runs.sample_request(outcome.run.id, 0)
    with pytest.raises(InvalidInputError, match="position: the task has 3 samples"):
        await runs.sample_request(outcome.run.id, 3, model="tgi")

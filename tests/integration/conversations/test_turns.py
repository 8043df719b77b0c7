"""Scripted turns, scores for each turn, a simulated user, and recorded conversations."""

import re

import pytest

from evalbus import InvalidInputError
from tests.support.calling import PROTOCOLS
from tests.support.conversations import calling, converse, in_order, spoken
from tests.support.evals import finish_eval, sdk, write_eval
from tests.support.fake_protocols import Fail, Say

TURNS = {"fields": {"turns": "turns"}}
TWO_TURNS = [{"turns": ["one", "two"], "reference": "two"}]
EACH_TURN = [{"name": "accuracy", "per_turn": True}]
LOG = [
    {"role": "system", "content": "Be model seven"},
    {"role": "user", "content": "Weather?"},
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "a", "function": {"name": "weather", "arguments": '{"city":"Rome"}'}}
        ],
    },
    {"role": "tool", "tool_call_id": "a", "content": "sunny"},
    {"role": "assistant", "content": "Sunny"},
    {"role": "user", "content": "Thanks"},
    {"role": "assistant", "content": "<think>be kind</think>Welcome"},
]
NO_WORSE = {"figure": "conversation.turns", "not_worse_than": "fake"}
RECORDED = {"name": "log", "protocol": "offline", "transcript": "messages"}


def simulated(endpoint, **keys):
    model = endpoint.model("customer", **keys)
    return {"model": model, "prompt": "You want {{ wish }}. End with BYE.", "stop": "BYE"}


async def test_each_turn_is_sent_after_the_models_own_replies_in_every_protocol(
    embedded_platform, endpoint
):
    endpoint.script = lambda call: "<think>hm</think>two" if "two" in call.prompt else "first"
    ways = {name: keys for name, keys in PROTOCOLS.items() if name != "custom"}
    models = [endpoint.model(name, **keys) for name, keys in ways.items()]

    outcome = await converse(embedded_platform, models, TWO_TURNS, **TURNS, metrics=["accuracy"])

    dialogue = [("user", "one"), ("assistant", "first"), ("user", "two")]
    as_one_text = "user: one\n\nassistant: first\n\nuser: two\n\nassistant:"
    second_calls = [call for call in endpoint.calls if "two" in call.prompt]
    assert len(second_calls) == len(ways)
    assert all(c.heard.turns == dialogue or c.prompt == as_one_text for c in second_calls)
    for line in outcome.samples:
        assert spoken(line) == [*dialogue, ("assistant", "two")]
        assert (line.input, line.reasoning, line.usage.calls) == ("one", "hm", 2)
        assert (line.scores["accuracy"]["accuracy"], line.scores["conversation"]["turns"]) == (1, 2)


async def test_an_application_keeps_its_own_conversation_id(embedded_platform, endpoint):
    endpoint.script = lambda call: Say(call.prompt, more={} if call.body["id"] else {"id": "c-7"})
    body = {"query": "{{ prompt }}", "id": "{{ captured.id | default('') }}", "by": "{{ session }}"}
    model = endpoint.model(protocol="custom", body=body, capture={"id": "$.id"})
    rows = [{"turns": ["one", "two", "three"], "reference": "three"}]

    for _ in range(2):
        run = {"reuse": True}
        outcome = await converse(embedded_platform, model, rows, run, **TURNS, metrics=["accuracy"])

    sent = [(call.prompt, call.body["id"]) for call in endpoint.calls]
    assert sent == [("one", ""), ("two", "c-7"), ("three", "c-7")] * 2
    assert len({call.body["by"] for call in endpoint.calls}) == 2
    assert (outcome.samples[0].captured, outcome.report.tasks[0].notes) == ({"id": "c-7"}, [])


async def test_reuse_serves_a_whole_conversation(embedded_platform, endpoint):
    for _ in range(2):
        outcome = await converse(
            embedded_platform, endpoint.model(), TWO_TURNS, {"reuse": True}, **TURNS, metrics=["f1"]
        )

    assert (len(endpoint.calls), outcome.result().usage.calls) == (2, 0)
    assert outcome.figure("f1.f1").value == 1


async def test_a_metric_scores_each_turn_against_its_own_reference(embedded_platform, endpoint):
    rows = [
        {"turns": ["a", "b"], "reference": ["a", "x"]},
        {"turns": '["a", "b", "c"]', "reference": '["a", null, "c"]'},
    ]
    by_turn = "def score(row, answer):\n    return row['turn'] / len(row['transcript'])"
    in_python = {"label": "py", "adapter": {"source": by_turn}, "per_turn": True, "better": "lower"}
    run = {"repeats": 2, "gates": [{"figure": "accuracy.accuracy_turn_2", "max": 0.9}]}

    outcome = await converse(
        embedded_platform, endpoint.model(), rows, run, **TURNS, metrics=[*EACH_TURN, in_python]
    )

    figures = outcome.result().metrics["accuracy"]
    assert {name: (figure.value, figure.n) for name, figure in figures.items()} == {
        "accuracy": (0.75, 2),
        "accuracy_turn_1": (1, 2),
        "accuracy_turn_2": (0, 1),
        "accuracy_turn_3": (1, 1),
    }
    assert outcome.samples[0].scores["py"] == {
        "score": 0.375,
        "score_turn_1": 0.25,
        "score_turn_2": 0.5,
    }
    assert outcome.report.tasks[0].figures["py.score_turn_2"].better == "lower"
    assert outcome.report.gates[0].measured.value == 0


async def test_a_turn_that_was_never_reached_is_wrong(embedded_platform, endpoint):
    endpoint.script = lambda call: '{"score": 5}' if call.model == "judge" else calling("f")
    rows = [{"turns": ["a", "b"], "reference": [[{"name": "f"}], []]}]

    outcome = await converse(
        embedded_platform,
        endpoint.model(),
        rows,
        **TURNS,
        tools=[{"name": "f"}, {"name": "g"}],
        metrics=[{"name": "tool_calls", "per_turn": True}],
        judge={"model": endpoint.model("judge"), "per_turn": True},
    )

    assert outcome.figure("tool_calls.accuracy").value == 0.5
    assert [outcome.figure(f"judge.score{end}").value for end in ("", "_turn_2")] == [3, 1]
    assert "gets no further turn once it calls a tool" in outcome.report.notes[0]


async def test_a_logs_greeting_is_no_turn_and_its_references_must_fit(embedded_platform, endpoint):
    said = ["Hello!", "1+1", "2", "2+2", "4"]
    log = [{"role": "user" if "+" in text else "assistant", "content": text} for text in said]
    rows = [{"question": "2+2", "log": log, "reference": each} for each in (["2", "4"], ["2"] * 3)]
    endpoint.script = lambda call: '{"score": 5}'
    judge = {"model": endpoint.model("judge"), "per_turn": True}

    outcome = await converse(
        embedded_platform, RECORDED | {"transcript": "log"}, rows, metrics=EACH_TURN, judge=judge
    )

    fitting, unfitting = outcome.samples
    assert (fitting.scores["accuracy"]["accuracy"], fitting.scores["conversation"]["turns"]) == (
        1,
        2,
    )
    assert len(endpoint.calls) == 2 and all("\n1+1\n" in prompt for prompt in endpoint.prompts)
    assert {failure.detail for failure in unfitting.score_errors.values()} == {
        "the conversation has 2 turns, and the row 3 references"
    }
    assert unfitting.score_errors.keys() == {"accuracy", "judge"}


async def test_calls_that_are_written_out_count_in_a_conversation(embedded_platform, endpoint):
    rows = [{"turns": ["Ready?", "[f(a=1)]"], "reference": [{"name": "f", "arguments": {"a": 1}}]}]

    outcome = await converse(
        embedded_platform, endpoint.model(), rows, **TURNS, metrics=["tool_calls"]
    )

    assert outcome.figure("tool_calls.accuracy").value == 1


async def test_a_last_reply_alone_is_not_judged_as_a_conversation(embedded_platform, endpoint):
    model, judge = {"name": "old", "protocol": "offline"}, {"model": endpoint.model()}

    with pytest.raises(InvalidInputError, match="give it a `transcript`"):
        await converse(embedded_platform, model, TWO_TURNS, **TURNS, judge=judge)


async def test_a_judge_sees_the_transcript_without_reasoning_or_the_models_own_prompt(
    embedded_platform, endpoint
):
    endpoint.script = lambda call: '{"score": 4}'
    rows = [
        {"messages": LOG, "reference": "Welcome", "ground_truth": [{"weather": {"city": ["rome"]}}]}
    ]

    outcome = await converse(
        embedded_platform,
        RECORDED,
        rows,
        metrics=["accuracy", "tool_calls"],
        judge={"model": endpoint.model("judge")},
    )

    [prompt] = endpoint.prompts
    said = re.findall(r"<(user|assistant|tool_call|tool_result)-\w+>\n(.*)\n", prompt)
    assert said == [
        ("user", "Weather?"),
        ("tool_call", 'weather {"city":"Rome"}'),
        ("tool_result", "sunny"),
        ("assistant", "Sunny"),
        ("user", "Thanks"),
        ("assistant", "Welcome"),
    ]
    assert "seven" not in prompt and "be kind" not in prompt and prompt.count("Welcome") == 2
    scores = outcome.samples[0].scores
    assert (scores["accuracy"]["accuracy"], scores["tool_calls"]["accuracy"]) == (1, 1)
    assert scores["conversation"] == {"turns": 2, "calls": 3, "tool_calls": 1}


async def test_the_words_beside_a_tool_call_are_searched_and_judged(embedded_platform, endpoint):
    endpoint.script = lambda call: (
        '{"score": 4}' if call.body["model"] == "judge" else calling("weather", "Hello, a moment")
    )
    rows = [{"input": "Weather?", "messages": [LOG[1], LOG[2] | {"content": "Hello, a moment"}]}]
    metrics = [
        {"name": "not_contains", "values": "hello"},
        {"name": "contains", "values": ["hello", "weather"], "all": True},
        {"name": "regex", "pattern": "a moment"},
        {"name": "contains", "label": "in_part", "values": "hello", "extract": "weather"},
    ]

    async def passes(model, metrics=metrics, **task):
        task |= {"fields": {"input": "input"}, "metrics": metrics}
        outcome = await converse(embedded_platform, model, rows, **task)
        scores = outcome.samples[0].scores
        return outcome, [scores[each.get("label", each["name"])]["passed"] for each in metrics]

    live, passed = await passes(endpoint.model(), judge={"model": endpoint.model("judge")})
    assert passed == [0, 1, 1, 0] and "Hello, a moment" in endpoint.prompts[-1]
    earlier = {
        "name": "old",
        "protocol": "offline",
        "answers": {"run": live.run.id, "model": "fake"},
    }
    assert (await passes(earlier))[1] == passed
    adapter = {"source": "def adapt_answer(answer, row):\n    return 'weather'"}
    assert (await passes(endpoint.model() | {"adapter": adapter}))[1] == [1, 0, 0, 0]
    assert (await passes(RECORDED))[1] == passed
    assert (await passes(RECORDED, [each | {"per_turn": True} for each in metrics]))[1] == passed


async def test_an_earlier_runs_transcripts_can_be_scored_again(embedded_platform, endpoint):
    rows = [{"turns": ["a", "b"], "reference": ["a", "x"]}]
    first = await converse(embedded_platform, endpoint.model(), rows, **TURNS, metrics=["f1"])
    again = RECORDED | {
        "transcript": "transcript",
        "answers": {"run": first.run.id, "model": "fake"},
    }

    outcome = await converse(embedded_platform, again, rows, **TURNS, metrics=EACH_TURN)

    assert (outcome.figure("accuracy.accuracy").value, len(endpoint.calls)) == (0.5, 2)


async def test_the_user_sees_the_dialogue_from_the_other_side_and_has_its_own_usage(
    embedded_platform, endpoint
):
    agent = in_order(calling("look", "Hidden"), "Tea?", "Here")
    customer = {2: "Yes", 4: "Thanks. BYE"}
    endpoint.script = lambda call: (
        customer[len(call.heard.turns)] if call.model == "customer" else agent(call)
    )
    mocked = {
        "adapter": {"source": "def call_tool(name, arguments, row, history):\n    return 'x'"}
    }

    outcome = await converse(
        embedded_platform,
        endpoint.model(price={"output": 1e6}),
        [{"input": "Hello", "instruction": "tea", "reference": "Here"}],
        user=simulated(endpoint) | {"prompt": "You want {{ instruction }}. End with BYE."},
        tools=[{"name": "look"}],
        environment=mocked,
        metrics=["accuracy"],
    )

    last = [call for call in endpoint.calls if call.model == "customer"][-1].heard
    assert last.system == "You want tea. End with BYE."
    assert last.turns == [
        ("assistant", "Hello"),
        ("user", "Tea?"),
        ("assistant", "Yes"),
        ("user", "Here"),
    ]
    result, [line] = outcome.result(), outcome.samples
    assert (line.answer, spoken(line)[-1]) == ("Here", ("user", "Thanks. BYE"))
    assert line.finish == "unanswered"
    assert (result.usage.calls, result.user_usage.calls, result.user_usage.input_tokens) == (
        3,
        2,
        20,
    )
    assert (outcome.figure("conversation.cost").value, outcome.report.tasks[0].notes) == (15, [])


async def test_one_registered_model_can_be_both_tested_and_the_user(embedded_platform, endpoint):
    await sdk(embedded_platform).models.create(endpoint.model("both"))
    user = {"model": "both", "prompt": "Talk"}

    outcome = await converse(
        embedded_platform,
        "both",
        [{"input": "a", "reference": "a"}],
        user=user,
        max_calls=3,
        metrics=["f1"],
    )

    result = outcome.result()
    assert (result.usage.calls, result.user_usage.calls, len(endpoint.calls)) == (3, 2, 5)
    assert "it has no `stop`" in outcome.report.tasks[0].notes[0]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Fail(500), "user: HTTP 500"),
        ("", "user: said nothing"),
        (Say("I", truncated=True), "user: cut off"),
    ],
)
async def test_a_user_that_fails_is_not_the_models_failure(
    embedded_platform, endpoint, reply, cause
):
    def script(call):
        if call.model != "customer":
            return "a"
        return reply if "gold" in call.heard.system else "BYE"

    endpoint.script = script
    rows = [{"input": "Hi", "wish": wish, "reference": "a"} for wish in ("tea", "gold", "milk")]
    user = simulated(endpoint, limits={"retries": 0})

    outcome = await converse(embedded_platform, endpoint.model(), rows, user=user, metrics=["f1"])

    [error] = outcome.result().error_causes
    assert (error.source, error.cause, outcome.figure("f1.f1").n) == ("user", cause, 2)
    assert spoken(outcome.samples[1]) == [("user", "Hi"), ("assistant", "a")]


async def test_a_user_with_a_wrong_key_stops_the_run_until_it_gets_the_right_one(
    embedded_platform, endpoint
):
    def script(call):
        if call.model != "customer":
            return "a"
        return "BYE" if call.wire.key(call.headers) == "right" else Fail(401)

    endpoint.script, runs = script, sdk(embedded_platform).runs
    rows = [{"input": f"Hi {n}", "wish": "tea", "reference": "a"} for n in range(200)]
    user = simulated(endpoint, api_key="wrong")
    model = endpoint.model(limits={"concurrency": 2})

    stopped = await converse(embedded_platform, model, rows, user=user, metrics=["f1"])
    asked = sum(call.model == "fake" for call in endpoint.calls)
    await runs.retry(stopped.run.id, credentials={"users": {"t": {"api_key": "right"}}})
    outcome = await finish_eval(embedded_platform, stopped.run.id)

    assert (stopped.run.status, asked < 30) == ("failed", True)
    assert {cause.source for cause in stopped.result().error_causes} == {"user"}
    assert stopped.report.notes[0].startswith("The simulated user of fake was stopped")
    assert (outcome.run.status, outcome.figure("f1.f1").n) == ("completed", 200)


async def test_the_dry_run_says_what_it_can_and_cannot_estimate(
    embedded_platform, endpoint, tmp_path
):
    rows = [{"turns": ["a", "b", "c"], "wish": "tea", "reference": "c"}] * 2

    client = sdk(embedded_platform)
    await client.datasets.upload(
        "rows", write_eval(tmp_path, {}, {"a.jsonl": rows}).with_name("a.jsonl")
    )

    async def dry_run(**task):
        task |= {"name": "t", "dataset": "rows", **TURNS}
        return await client.runs.dry_run({"models": [endpoint.model()], "tasks": [task]})

    scripted = await dry_run(judge={"model": endpoint.model("judge"), "per_turn": True})
    open_ended = await dry_run(user=simulated(endpoint), max_calls=10, metrics=["f1"])

    assert [(each.calls, each.most_calls) for each in scripted.estimates] == [(6, None), (6, None)]
    assert [(each.user, each.most_calls) for each in open_ended.estimates] == [
        (False, 20),
        (True, 20),
    ]
    assert "cannot be estimated" in open_ended.assumptions[-1] and endpoint.calls == []
    assert not any("cannot be estimated" in line for line in scripted.assumptions)


@pytest.mark.parametrize(
    ("model", "task", "problem"),
    [
        ({"protocol": "tgi"}, {"tools": [{"name": "f"}]}, "protocol tgi has no tool calls"),
        ({"protocol": "completions"}, {"fields": {"tools": "t"}}, "has no tool calls"),
        ({"protocol": "custom"}, TURNS, "an id of the conversation"),
        ({"protocol": "custom"}, {"tools": [{"name": "f"}]}, "leaves out the tools"),
        ({}, {"metrics": EACH_TURN}, "`per_turn` needs a conversation"),
        (
            {},
            TURNS | {"metrics": [{"name": "bleu", "per_turn": True}]},
            "cannot score turn by turn",
        ),
        ({}, TURNS | {"run": {"gates": [NO_WORSE]}}, "neither more nor less of it is worse"),
        ({}, {"max_calls": 3}, "max_calls: this key needs"),
        ({}, {"tools": [{"type": "web_search"}]}, "tools: tool 1 has no name"),
        ({}, {"environment": {"mcp": "ftp://127.0.0.1/"}}, r"environment\.mcp"),
        (
            {},
            {"environment": {"adapter": {"source": "x = 1"}}, "tools": [{"name": "f"}]},
            "must define call_tool",
        ),
        ({}, {"user": {"model": RECORDED, "prompt": "p"}}, "cannot be offline"),
    ],
)
async def test_what_cannot_work_is_refused(embedded_platform, endpoint, model, task, problem):
    with pytest.raises(InvalidInputError, match=problem):
        await converse(
            embedded_platform, endpoint.model(**model), TWO_TURNS, **{"metrics": ["f1"], **task}
        )


@pytest.mark.parametrize(
    ("row", "task", "problem"),
    [
        ({"turns": "hello"}, TURNS, "the turns are not a list"),
        ({"turns": ["a", " "]}, TURNS, "turn 2 is empty"),
        ({"turns": LOG[1:]}, TURNS, "turn 2 is neither text nor a message of the user"),
        ({"turns": ["a", "b"]}, TURNS | {"max_calls": 1}, "2 turns, and `max_calls` is 1"),
        (
            {"turns": ["a", "b"], "reference": ["a"]},
            TURNS | {"metrics": EACH_TURN},
            "2 turns and 1 reference",
        ),
        (
            {"input": "a", "t": [{"name": "f"}] * 2},
            {"fields": {"tools": "t"}},
            "two tools are called 'f'",
        ),
    ],
)
async def test_a_bad_row_is_named_before_any_call(embedded_platform, endpoint, row, task, problem):
    rows = [{"reference": "a", **row}]

    outcome = await converse(
        embedded_platform, endpoint.model(), rows, **{"metrics": ["f1"], **task}
    )

    assert re.search(f"rows.jsonl, line 1: .*{problem}", outcome.run.failure.reason)
    assert endpoint.calls == []


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([{"speaker": "human", "says": "Hi"}], "has no `role`"),
        (LOG[:2], "no message of the assistant"),
        (
            [{"role": "assistant", "content": [{"type": "tool_use"}]}],
            'message 1 of the conversation: part 1: {"type":"tool_use"} is not understood',
        ),
    ],
)
async def test_a_log_that_would_be_misread_is_refused(embedded_platform, messages, problem):
    rows = [{"messages": messages, "reference": "a"}]

    outcome = await converse(embedded_platform, RECORDED, rows, metrics=["f1"])

    assert problem in outcome.run.failure.reason

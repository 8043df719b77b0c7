"""A row's own tools, and the agent loop against an MCP server or mocked tools."""

import asyncio
import json
from collections import Counter

import pytest

from devstack.processes import free_port
from evalbus import InvalidInputError
from tests.support.calling import PROTOCOLS
from tests.support.conversations import calling, converse, in_order, spoken, with_environment
from tests.support.evals import finish_eval, run_eval, sdk
from tests.support.fake_protocols import SIGNATURE, Fail, Say
from tests.support.tool_server import ToolError, ToolServer

GO = [{"input": "go"}]
CHAT_WAYS = {
    name: keys
    for name, keys in PROTOCOLS.items()
    if keys["protocol"] not in ("tgi", "completions", "custom")
}


def tasks(count):
    return [{"input": f"task {number}"} for number in range(count)]


def results_in(line):
    return [text for role, text in spoken(line) if role == "tool"]


def one_tool_then_done(name="step"):
    return lambda call: "Done" if call.heard.tool_calls else calling(name)


async def test_a_rows_own_tools_are_offered_under_names_that_are_allowed(
    embedded_platform, endpoint
):
    schema = {"type": "dict", "properties": {"x": {"type": "float"}}, "required": ["x"]}
    tools = [{"name": "math.root", "parameters": schema}, {"function": {"name": "math_root"}}]
    rows = [{"input": "q", "f": tools, "reference": [{"name": "math.root", "arguments": {"x": 4}}]}]
    endpoint.script = lambda call: calling(call.heard.tools[0], x=4.0)
    models = [endpoint.model(name, **keys) for name, keys in CHAT_WAYS.items()]

    outcome = await converse(
        embedded_platform, models, rows, fields={"tools": "f"}, metrics=["tool_calls"]
    )

    assert {tuple(call.heard.tools) for call in endpoint.calls} == {("math_root_1", "math_root")}
    assert all('"number"' in json.dumps(call.body) for call in endpoint.calls)
    for line in outcome.samples:
        assert (line.tool_calls[0].function.name, line.transcript) == ("math.root", None)
        assert set(line.scores["tool_calls"].values()) == {1}


async def test_the_loop_runs_over_every_protocol_that_has_tools(
    embedded_platform, endpoint, tool_server
):
    first = Say("Looking", tool_calls=[("look_up", {"a": 1}), ("think", {})], reasoning="why")
    endpoint.script = lambda call: "Done" if call.heard.tool_calls else first
    environment = with_environment(tool_server, "look.up", "think", "unused")
    models = [endpoint.model(name, **keys) for name, keys in CHAT_WAYS.items()]

    outcome = await converse(embedded_platform, models, GO, environment=environment)

    for line in outcome.samples:
        assert results_in(line) == ["look.up is done", "think is done"]
        assert (line.answer, line.scores["environment"]) == ("Done", {"reward": 1})
        assert line.transcript[1].extra("reasoning") == "why"
    for call in endpoint.calls:
        assert call.heard.tools == ["look_up", "think", "unused"]
        if call.heard.tool_calls:
            assert "think is done" in json.dumps(call.body)
            assert (SIGNATURE in call.heard.signatures) == (call.protocol != "openai")
    assert SIGNATURE not in outcome.samples[-1].model_dump_json()


async def test_a_custom_application_can_ask_for_tools(embedded_platform, endpoint, tool_server):
    asks = [{"function": {"name": "step", "arguments": {"n": 1}}}]
    endpoint.script = lambda call: "Done" if len(call.body["all"]) > 1 else Say(asks)
    body = {"query": "{{ prompt }}", "all": "{{ messages }}", "tools": "{{ tools }}"}
    environment = with_environment(tool_server, "step")

    outcome = await converse(
        embedded_platform, endpoint.model(protocol="custom", body=body), GO, environment=environment
    )

    assert endpoint.calls[0].body["tools"][0]["function"]["name"] == "step"
    assert (tool_server.uses[1].arguments, outcome.samples[0].answer) == ({"n": 1}, "Done")


@pytest.mark.parametrize("json_response", [False, True], ids=["stream", "json"])
@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
async def test_setup_comes_first_and_verify_last_in_either_revision(
    embedded_platform, endpoint, is_old, json_response
):
    endpoint.script = in_order(calling("step", region="北京"), "Done")
    with ToolServer(is_old, json_response=json_response) as server:
        environment = with_environment(server, "step")
        region = {"type": "string", "x-mcp-header": "Region"}
        server.tools["step"] = {"type": "object", "properties": {"region": region}}
        outcome = await converse(
            embedded_platform, endpoint.model(), GO, {"repeats": 2}, environment=environment
        )

    sessions = {use.session for use in server.uses}
    reset, step, grade = (use for use in server.uses if use.session == min(sessions))
    assert (len(sessions), reset.arguments) == (2, {"row": GO[0]})
    assert reset.number < step.number < grade.number
    assert [message["role"] for message in grade.arguments["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert results_in(outcome.samples[0]) == ["step is done"]
    assert outcome.figure("environment.pass^2").value == 1
    assert (server.requests[-1][0] == "DELETE") == is_old


async def test_an_old_server_that_forgets_its_session_is_greeted_again(embedded_platform, endpoint):
    endpoint.script = one_tool_then_done()
    with ToolServer(is_old=True) as server:
        first = []

        def forget(headers):
            first.append(headers.get("mcp-session-id"))
            oldest = next(filter(None, first), None)
            return 404 if server.uses and oldest == first[-1] else None

        server.interfere = forget
        environment = with_environment(server, "step")
        outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    assert [use.name for use in server.uses] == ["reset", "step", "grade"]
    assert (outcome.figure("environment.reward").value, len(set(filter(None, first)))) == (1, 2)


async def test_the_models_mistakes_and_a_tools_own_error_go_back_to_it(
    embedded_platform, endpoint, tool_server
):
    cut = {"tool_calls": [{"id": "x", "function": {"name": "step", "arguments": '{"a": '}}]}
    endpoint.script = in_order(
        calling("grade"),
        Say(None, message=cut),
        calling("broken"),
        calling("huge"),
        calling("odd"),
        "Done",
    )
    environment = with_environment(tool_server, "step", "broken", "huge", "odd", ends=["broken"])
    results = {"broken": ToolError("no seat"), "huge": "x" * 200_000, "odd": "{{ 1 + 1 }} {% raw"}
    tool_server.script = lambda use: results.get(use.name, {"reward": 0.5, "why": "text"})

    outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    [line] = outcome.samples
    unknown, unreadable, broken, huge, odd = results_in(line)
    assert unknown == "Error: there is no tool 'grade'."
    assert unreadable == 'Error: the arguments are not a JSON object: {"a": '
    assert (broken, odd, endpoint.prompts[-1]) == ("no seat", results["odd"], results["odd"])
    assert huge == "x" * 100_000 + "\n[Cut here. The result has 200,000 characters.]"
    assert endpoint.calls[-1].body["messages"][3]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert (line.scores["environment"], line.scores["conversation"]["tool_errors"]) == (
        {"reward": 0.5},
        3,
    )
    assert len(tool_server.uses_of("grade")) == 1


async def test_max_calls_is_a_result_and_a_tool_can_end_the_conversation(
    embedded_platform, endpoint, tool_server
):
    endpoint.script = lambda call: calling(
        "step" if call.heard.turns[0][1] == "task 0" else "leave"
    )
    environment = with_environment(tool_server, "step", "leave", ends=["leave"])

    outcome = await converse(
        embedded_platform, endpoint.model(), tasks(2), environment=environment, max_calls=3
    )

    assert [line.finish for line in outcome.samples] == ["max_calls", "tool_calls"]
    assert Counter(use.name for use in tool_server.uses) == {
        "reset": 2,
        "step": 2,
        "leave": 1,
        "grade": 2,
    }
    assert (outcome.result().errors, outcome.figure("conversation.max_calls").value) == (0, 0.5)


async def test_a_transcript_has_a_limit(embedded_platform, endpoint, tool_server):
    endpoint.script = lambda call: calling("step", "x" * 1_500_000)
    environment = with_environment(tool_server, "step")

    outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    assert (outcome.samples[0].error_cause, len(endpoint.calls)) == ("transcript too large", 3)


async def test_mocked_tools_get_the_row_and_the_history(embedded_platform, endpoint):
    source = """
def call_tool(name, arguments, row, history):
    if name == "grade":
        return {"solved": row["input"] in history[2]["content"], "cause": "slow", "reason": [1]}
    return {"for": row["input"], "share": 1 / arguments["n"], "seen": len(history)}
"""
    endpoint.script = in_order(calling("divide", n=4), calling("divide", n=0), "Done")
    environment = {"adapter": {"source": source}, "verify": "grade"}

    outcome = await converse(
        embedded_platform,
        endpoint.model(),
        tasks(20),
        environment=environment,
        tools=[{"name": "divide"}],
    )

    worked, failed = results_in(outcome.samples[7])
    assert json.loads(worked) == {"for": "task 7", "share": 0.25, "seen": 2}
    assert failed.startswith("Error: line 5: ZeroDivisionError")
    assert outcome.figure("environment.solved").value == 1
    why = outcome.samples[7].explanations["environment"]
    assert (why.cause, why.reason) == ("slow", "[1]")


async def never(use):
    await asyncio.sleep(30)


def refusing(code, message):
    def script(use):
        from mcp.shared.exceptions import MCPError

        raise MCPError(code, message)

    return script


async def test_arguments_that_the_server_refuses_are_the_models_mistake(
    embedded_platform, endpoint, tool_server
):
    endpoint.script = one_tool_then_done()
    environment = with_environment(tool_server, "step")
    working, picky = tool_server.script, refusing(-32602, "n is missing")
    tool_server.script = lambda use: (picky if use.name == "step" else working)(use)

    [line] = (
        await converse(embedded_platform, endpoint.model(), GO, environment=environment)
    ).samples

    assert (results_in(line), line.error) == (["Error: n is missing"], None)


@pytest.mark.parametrize(
    ("tool", "behaviour", "cause"),
    [
        ("step", refusing(-32603, "database is down"), "MCP error -32603"),
        ("step", refusing(-32000, "backend unavailable"), "MCP error -32000"),
        ("step", never, "timeout"),
        ("reset", lambda use: ToolError("no such row"), "setup failed"),
        ("grade", lambda use: "fine", "verify failed"),
    ],
)
async def test_a_failing_environment_is_an_error_and_a_retry_starts_again(
    embedded_platform, endpoint, tool_server, tool, behaviour, cause
):
    endpoint.script = one_tool_then_done()
    environment = with_environment(tool_server, "step", timeout=1)
    working = tool_server.script
    tool_server.script = lambda use: (behaviour if use.name == tool else working)(use)

    failed = await converse(embedded_platform, endpoint.model(), GO, environment=environment)
    tool_server.script = working
    await sdk(embedded_platform).runs.retry(failed.run.id)
    outcome = await finish_eval(embedded_platform, failed.run.id)

    [error] = failed.result().error_causes
    assert (failed.run.status, error.source, error.cause) == (
        "failed",
        "environment",
        f"environment: {cause}",
    )
    assert (failed.figure("environment.reward").n, failed.result().failed) == (0, 1)
    assert len({use.session for use in tool_server.uses_of("reset")}) == 2
    assert (len(outcome.samples[0].transcript), outcome.figure("environment.reward").value) == (
        4,
        1,
    )


async def test_a_server_that_is_away_costs_no_call(embedded_platform, endpoint):
    environment = {"mcp": f"http://127.0.0.1:{free_port()}/mcp", "verify": "grade"}

    outcome = await converse(embedded_platform, endpoint.model(), tasks(3), environment=environment)

    assert {line.error_cause for line in outcome.samples} == {"environment: cannot connect"}
    assert (outcome.run.status, endpoint.calls) == ("failed", [])


async def test_a_misspelt_tool_costs_no_call(embedded_platform, endpoint, tool_server):
    environment = with_environment(tool_server, "hand_over", ends=["handover"])

    outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    assert ("did you mean 'hand_over'?" in outcome.samples[0].error, endpoint.calls) == (True, [])


async def test_a_server_that_is_busy_is_asked_again(embedded_platform, endpoint, tool_server):
    endpoint.script, statuses = one_tool_then_done(), [503]
    tool_server.interfere = lambda headers: (
        statuses and headers.get("mcp-name") == "step" and statuses.pop()
    )
    environment = with_environment(tool_server, "step")

    outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    assert (statuses, results_in(outcome.samples[0])) == ([], ["step is done"])


async def test_a_servers_headers_are_secrets_that_can_be_replaced(
    embedded_platform, endpoint, tool_server
):
    tool_server.interfere = lambda headers: headers["authorization"] != "Bearer right" and 401
    environment = with_environment(tool_server, headers={"Authorization": "Bearer s3cret"})

    failed = await converse(embedded_platform, endpoint.model(), GO, environment=environment)
    keys = {"environments": {"t": {"headers": {"Authorization": "Bearer right"}}}}
    await sdk(embedded_platform).runs.retry(failed.run.id, credentials=keys)
    outcome = await finish_eval(embedded_platform, failed.run.id)

    assert "HTTP 401" in failed.samples[0].error and "refused: ***" in failed.samples[0].error
    assert "s3cret" not in failed.report.model_dump_json() + failed.run.model_dump_json()
    assert outcome.figure("environment.reward").value == 1


class TestWhereLoopbackIsDenied:
    @pytest.fixture
    def setting_overrides(self):
        return {"deny_addresses": "127.0.0.0/8"}

    async def test_a_servers_address_obeys_the_rules(self, embedded_platform, tool_server):
        model = {"name": "m", "protocol": "offline"}

        with pytest.raises(InvalidInputError, match=r"tasks\[0\].environment.mcp: "):
            await converse(
                embedded_platform, model, GO, environment={"mcp": tool_server.url}, metrics=["f1"]
            )
        assert tool_server.requests == []


async def test_a_budget_leaves_few_half_done_and_they_go_on_when_it_is_raised(
    platform, endpoint, tool_server
):
    concurrency, length, samples = 4, 6, 60
    endpoint.script = lambda call: (
        calling("step") if len(call.heard.tool_calls) < length - 1 else "Done"
    )
    environment = with_environment(tool_server, "step")
    working = tool_server.script

    async def slowly(use):
        await asyncio.sleep(0.03)
        return working(use)

    tool_server.script = slowly
    model = endpoint.model(limits={"concurrency": concurrency})
    budget = {"budget": {"calls": samples * length // 2}}

    paused = await converse(platform, model, tasks(samples), budget, environment=environment)
    begun = {call.heard.turns[0][1] for call in endpoint.calls}
    await sdk(platform).runs.resume(paused.run.id, budget={"calls": 1000})
    outcome = await finish_eval(platform, paused.run.id)

    assert (paused.run.status, paused.result().errors) == ("paused", 0)
    assert 0 < len(begun) - len(paused.samples) <= 2 * concurrency
    assert (len(endpoint.calls), outcome.result().usage.calls) == (samples * length,) * 2
    assert len(tool_server.uses) == samples * (length + 1)
    assert outcome.figure("environment.reward").n == samples and endpoint.peak <= concurrency


async def test_reuse_serves_the_model_and_never_a_tool(embedded_platform, endpoint, tool_server):
    endpoint.script = one_tool_then_done()
    environment = with_environment(tool_server, "step")

    for _ in range(2):
        await converse(
            embedded_platform, endpoint.model(), GO, {"reuse": True}, environment=environment
        )

    assert (len(endpoint.calls), len(tool_server.uses_of("step"))) == (2, 2)


async def test_a_failed_call_keeps_the_transcript_so_far(embedded_platform, endpoint, tool_server):
    endpoint.script = in_order(calling("step"), Fail(400, "too long"))
    environment = with_environment(tool_server, "step")

    outcome = await converse(embedded_platform, endpoint.model(), GO, environment=environment)

    [line], [error] = outcome.samples, outcome.result().error_causes
    assert (error.source, line.scores, len(line.transcript)) == ("model", {}, 3)
    assert tool_server.uses_of("grade") == []


def good_and_idle(endpoint, server):
    endpoint.script = lambda call: one_tool_then_done()(call) if call.model == "good" else "No"
    environment = with_environment(server, "step", better="higher")
    server.script = lambda use: {"reward": len(use.arguments.get("messages", [])) == 4}
    return [endpoint.model("idle"), endpoint.model("good")], environment


async def test_stop_gates_and_a_rescore_use_the_environments_figures(
    embedded_platform, endpoint, tool_server
):
    models, environment = good_and_idle(endpoint, tool_server)
    run = {
        "stop": {"figure": "environment.reward", "when": "decided"},
        "gates": [{"figure": "environment.reward", "model": "good", "min": 0.5}],
    }

    stopped = await converse(embedded_platform, models, tasks(400), run, environment=environment)
    calls = len(endpoint.calls)
    length = {
        "label": "length",
        "adapter": {"source": "def score(row, answer):\n    return len(answer)"},
    }
    await sdk(embedded_platform).runs.rescore(
        stopped.run.id, {"tasks": [{"name": "t", "metrics": [length]}]}
    )
    rescored = await finish_eval(embedded_platform, stopped.run.id)

    stop = stopped.report.tasks[0].stop
    assert (stop.stopped, stop.better, stopped.report.gates_passed) == (True, "good", True)
    assert stop.calls_saved == 3 * 400 - sum(each.usage.calls for each in stopped.report.results)
    better = {each.figure: each.better for each in stopped.report.comparisons}
    assert (better["environment.reward"], better["conversation.tool_calls"]) == ("good", None)
    assert [rescored.figure(f, "good").value for f in ("environment.reward", "length.score")] == [
        1,
        4,
    ]
    # A step that `stop` left out goes on until its next heartbeat, but with other samples.
    scored = {line.input for line in rescored.samples}
    asked = [call.heard.turns[0][1] for call in endpoint.calls]
    assert scored <= set(asked[:calls]) and not scored & set(asked[calls:])
    assert len(scored) == stop.samples


async def test_a_published_benchmark_keeps_its_secrets_and_ranks_agents(
    embedded_platform, endpoint, tool_server, tmp_path
):
    models, environment = good_and_idle(endpoint, tool_server)
    agents, client = endpoint.script, sdk(embedded_platform)
    endpoint.script = lambda call: "BYE" if call.model == "customer" else agents(call)
    tool_server.script = lambda use: {"reward": len(use.arguments.get("messages", [])) == 5}
    (file := tmp_path / "rows.jsonl").write_text(
        "".join(f"{json.dumps(row)}\n" for row in tasks(12))
    )
    await client.datasets.upload("rows", file)
    user = {
        "model": endpoint.model("customer", api_key="s3cret"),
        "prompt": "Say BYE",
        "stop": "BYE",
    }
    environment["headers"] = {"X-Key": "s3cret"}
    task = {"name": "t", "dataset": "rows", "environment": environment, "user": user}

    draft = await client.benchmarks.create({"name": "desk", "tasks": [task]})
    await client.benchmarks.update("desk", {"tasks": draft.model_dump(exclude_unset=True)["tasks"]})
    await client.benchmarks.publish("desk")
    await run_eval(embedded_platform, {"models": models, "benchmark": "desk"})
    board = await client.benchmarks.leaderboard("desk")

    assert "s3cret" not in draft.model_dump_json()
    assert {headers["x-key"] for _, headers in tool_server.requests} == {"s3cret"}
    assert {c.wire.key(c.headers) for c in endpoint.calls if c.model == "customer"} == {"s3cret"}
    assert [row.model for row in board] == ["good", "idle"]

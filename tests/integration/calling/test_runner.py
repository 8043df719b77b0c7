import socket

import pytest

from evalbus_shared.calling.journal import JOURNAL
from evalbus_shared.platform.ports.documents import Selection
from tests.support.calling import held_until, questions, run_echo, submit_echo, until
from tests.support.evals import finish_eval, run_eval, sdk
from tests.support.fake_protocols import WIRES, Fail


async def test_a_retry_asks_only_for_what_failed(platform, endpoint):
    endpoint.script = lambda call: Fail(500) if call.prompt == "q3" else call.prompt
    first = await run_echo(platform, endpoint.model(limits={"retries": 0}), questions(6))
    endpoint.script = lambda call: call.prompt

    await sdk(platform).runs.retry(first.run.id)
    second = await finish_eval(platform, first.run.id)

    assert (first.result().errors, second.result().errors) == (1, 0)
    assert endpoint.prompts[6:] == ["q3"]


async def test_samples_that_fail_again_in_a_retry_do_not_stop_a_model_that_has_answered(
    embedded_platform, endpoint
):
    endpoint.script = lambda call: call.prompt if call.prompt == "q0" else Fail(500)
    model = endpoint.model(limits={"retries": 0})
    first = await run_echo(embedded_platform, model, questions(6), max_errors=1)

    await sdk(embedded_platform).runs.retry(first.run.id)
    second = await finish_eval(embedded_platform, first.run.id)

    assert (second.run.status, second.result().errors) == ("completed", 5)


async def test_a_model_that_never_answers_is_stopped_and_the_others_finish(
    embedded_platform, endpoint
):
    endpoint.script = lambda call: Fail(503, "down") if call.model == "bad" else call.prompt
    models = [endpoint.model(name, limits={"retries": 1}) for name in ("bad", "good")]

    outcome = await run_echo(embedded_platform, models, questions(200))

    assert outcome.run.status == "failed"
    assert "HTTP 503: down" in outcome.run.failure.model_dump_json()
    assert outcome.figure("accuracy.accuracy", "good").n == 200
    assert sum(call.model == "bad" for call in endpoint.calls) <= 2 * (16 + 16)

    endpoint.script = lambda call: call.prompt
    await sdk(embedded_platform).runs.retry(outcome.run.id)
    healed = await finish_eval(embedded_platform, outcome.run.id)
    assert (healed.run.status, healed.figure("accuracy.accuracy", "bad").n) == ("completed", 200)
    assert sum(call.model == "good" for call in endpoint.calls) == 200


async def test_refused_samples_never_stop_a_model_that_may_have_any_share_of_errors(
    embedded_platform, endpoint
):
    endpoint.script = lambda call: Fail(400, "too long")

    outcome = await run_echo(embedded_platform, endpoint.model(), questions(40), max_errors=1)

    assert (outcome.run.status, outcome.result().errors) == ("completed", 40)
    assert len(endpoint.calls) == 40


async def test_a_failure_is_never_reused(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(400) if call.attempt == 1 else call.prompt
    await run_echo(embedded_platform, endpoint.model(), ["q"], reuse=True)

    outcome = await run_echo(embedded_platform, endpoint.model(), ["q"], reuse=True)

    assert outcome.samples[0].answer == "q"


async def test_a_key_can_be_rotated_in_the_middle_of_a_run(embedded_platform, endpoint):
    api = sdk(embedded_platform)
    model = endpoint.model(api_key="old-key", limits={"concurrency": 2})
    await api.models.create(model)
    rotated = []

    async def script(call):
        await until(lambda: rotated)
        return call.prompt if call.headers["Authorization"] == "Bearer new-key" else Fail(401)

    endpoint.script = script
    run = await submit_echo(embedded_platform, "fake", questions(10))
    await until(lambda: endpoint.in_flight == 2)
    rotated.append(await api.models.update("fake", model | {"api_key": "new-key"}))
    outcome = await finish_eval(embedded_platform, run.id)

    assert (outcome.run.status, outcome.figure("accuracy.accuracy").n) == ("completed", 10)


async def test_cancelling_a_run_ends_its_calls(embedded_platform, endpoint):
    endpoint.script = held_until(lambda call: False)
    run = await submit_echo(embedded_platform, endpoint.model(), questions(100))
    await until(lambda: endpoint.in_flight == 16)

    await sdk(embedded_platform).runs.cancel(run.id)
    await until(lambda: endpoint.in_flight == 0)

    endpoint.script = lambda call: call.prompt
    after = await run_echo(embedded_platform, endpoint.model(), questions(20, "next"))
    assert (after.run.status, len(endpoint.calls)) == ("completed", 36)


async def test_the_journal_is_empty_once_a_run_is_complete(embedded_platform, endpoint):
    await run_echo(embedded_platform, endpoint.model(), questions(30))

    assert await embedded_platform.backends.documents.scan(JOURNAL, Selection(), 1) == []


async def test_an_adapter_that_fails_costs_only_that_sample(embedded_platform, endpoint):
    source = "def adapt_answer(answer, row):\n    return {'q0': row['input']}[answer['said']]\n"
    endpoint.script = lambda call: {"said": call.prompt}
    model = endpoint.model(protocol="custom", adapter={"source": source})

    outcome = await run_echo(embedded_platform, model, questions(2))

    assert outcome.samples[0].answer == "q0"
    assert "line 2: KeyError" in outcome.samples[1].error


async def test_a_missing_offline_answer_is_an_error_of_that_sample(embedded_platform):
    spec = {
        "models": [{"name": "old", "protocol": "offline", "answers": "old.jsonl"}],
        "tasks": [{"name": "t", "files": ["rows.jsonl"], "metrics": ["accuracy"]}],
    }
    rows = [{"id": name, "input": "?", "reference": "yes"} for name in "ab"]
    answers = [{"id": "b", "answer": "<think>no</think>yes"}]

    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": rows, "old.jsonl": answers})

    assert outcome.samples[0].error == "no offline answer"
    assert outcome.figure("accuracy.accuracy").value == 1


@pytest.mark.parametrize("protocol", list(WIRES))
async def test_the_connection_test_makes_one_call(embedded_platform, endpoint, protocol):
    models = sdk(embedded_platform).models
    await models.create(endpoint.model(protocol=protocol, api_key="sk-secret"))
    reply, shown = ([[0.5]], "[[0.5]]") if protocol == "embeddings" else ("ready", "ready")
    endpoint.script = lambda call: reply if call.attempt == 1 else Fail(500, "sk-secret broke")

    good, bad = await models.test("fake"), await models.test("fake")

    assert (good.ok, good.answer) == (True, shown)
    assert good.latency > 0
    assert (bad.ok, bad.error) == (False, "HTTP 500: *** broke")
    assert len(endpoint.calls) == 2


async def test_the_connection_test_says_when_nothing_listens(embedded_platform):
    models = sdk(embedded_platform).models
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        await models.create({"name": "m", "url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        result = await models.test("m")

    assert result.error.startswith("cannot connect: 127.0.0.1:")

"""Whole runs against each protocol."""

import pytest

from tests.support.calling import PROTOCOLS, questions, run_echo
from tests.support.fake_protocols import Fail, Say


@pytest.fixture(params=PROTOCOLS)
def model(request, endpoint):
    return endpoint.model(**PROTOCOLS[request.param])


async def test_a_sample_that_always_fails_is_an_error_and_not_a_wrong_answer(
    embedded_platform, endpoint, model
):
    endpoint.script = lambda call: {"q0": Fail(500), "q1": "no"}.get(call.prompt, call.prompt)

    outcome = await run_echo(embedded_platform, model | {"limits": {"retries": 1}}, questions(5))

    accuracy = outcome.figure("accuracy.accuracy")
    assert outcome.run.status == "completed"
    assert (accuracy.value, accuracy.n, outcome.result().errors) == (0.75, 4, 1)
    assert outcome.samples[0].error == "HTTP 500: it went wrong"
    assert endpoint.prompts.count("q0") == 2


async def test_retry_after_is_waited_out(embedded_platform, endpoint):
    busy = Fail(429, headers={"Retry-After": "2"})
    endpoint.script = lambda call: busy if call.attempt == 1 else call.prompt
    models = [
        endpoint.model(name, **keys, params={"seed": name}) for name, keys in PROTOCOLS.items()
    ]

    outcome = await run_echo(embedded_platform, models, ["q"])

    assert [line.answer for line in outcome.samples] == ["q"] * len(PROTOCOLS)
    for refused in (call for call in endpoint.calls if call.attempt == 1):
        [again] = [
            c
            for c in endpoint.calls
            if (c.body, c.model) == (refused.body, refused.model) and c is not refused
        ]
        assert again.time - refused.time >= 2


async def test_a_refusal_that_will_not_heal_stops_the_model(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(401, "bad key")
    models = [
        endpoint.model(name, **keys, params={"seed": name}, limits={"concurrency": 2})
        for name, keys in PROTOCOLS.items()
    ]

    outcome = await run_echo(embedded_platform, models, questions(50))

    assert outcome.run.status == "failed"
    assert "HTTP 401: bad key" in outcome.run.failure.model_dump_json()
    assert len(endpoint.calls) <= 2 * len(models)
    assert {call.attempt for call in endpoint.calls} == {1}


async def test_null_content_is_an_empty_answer_after_one_call(embedded_platform, endpoint, model):
    endpoint.script = lambda call: Say(None, truncated=True)

    outcome = await run_echo(embedded_platform, model, ["q"])

    assert len(endpoint.calls) == 1
    assert (outcome.samples[0].answer, outcome.samples[0].error) == ("", None)
    assert outcome.result().truncated == (model["protocol"] != "custom")


async def test_text_goes_out_and_comes_back_unchanged(embedded_platform, endpoint, model):
    prompts = ["a\u2028b\u0085c", "解释 {{ total }} 和 {# 的区别", 'say "hi"\nand \\n\r\nbye']

    outcome = await run_echo(embedded_platform, model, prompts)

    assert sorted(endpoint.prompts) == sorted(prompts)
    assert [line.answer for line in outcome.samples] == prompts


async def test_answers_are_reused_only_for_the_same_model_and_request(
    embedded_platform, endpoint, model
):
    endpoint.script = lambda call: f"answer {len(endpoint.calls)}"

    async def answers(*models, repeats=1):
        outcome = await run_echo(embedded_platform, [*models], ["q"], reuse=True, repeats=repeats)
        return [line.answer for line in outcome.samples]

    a, b = model | {"name": "a"}, model | {"name": "b"}
    assert await answers(a) == ["answer 1"]
    assert await answers(a, b) == ["answer 1", "answer 2"]
    assert await answers(a | {"params": {"max_tokens": 7}}) == ["answer 3"]
    assert await answers(a, repeats=2) == ["answer 1", "answer 4"]


async def test_the_query_and_headers_are_sent_and_never_shown(embedded_platform, endpoint, model):
    def echo_secrets(call):
        return Fail(400, f"{call.request.path_qs} {dict(call.headers)}")

    endpoint.script = echo_secrets
    model["url"] += "?api-version=2024-06&key=query%2Bsecret"
    model |= {"api_key": "sk-secret-key", "headers": {"X-Auth-Token": "Token header-secret"}}

    outcome = await run_echo(embedded_platform, model, ["q"])

    [call] = endpoint.calls
    assert dict(call.request.query).items() - {("alt", "sse")} == {
        ("api-version", "2024-06"),
        ("key", "query+secret"),
    }
    assert call.wire.key(call.headers) == "sk-secret-key"
    assert call.headers["X-Auth-Token"] == "Token header-secret"
    assert "***" in outcome.samples[0].error
    assert "secret" not in outcome.samples[0].error + outcome.report.model_dump_json()

"""Runs whose calls go through a provider's batch API."""

import asyncio
import io
import json
import secrets
from collections import Counter
from types import SimpleNamespace

import pytest
from yarl import URL

from evalbus import ConflictError, InvalidInputError
from evalbus_shared.calling.batches.apis import OpenAiBatches
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.domain.endpoints import Endpoint
from tests.support import fake_batches_openai
from tests.support.api import stored_bytes
from tests.support.calling import (
    echo_and_judge,
    echo_eval,
    questions,
    run_echo,
    submit_echo,
    until,
)
from tests.support.console import Visitor
from tests.support.evals import finish_eval, run_eval, sdk, submit_eval
from tests.support.fake_batches import DROP, FakeProvider
from tests.support.fake_batches_openai import OpenAiBatch
from tests.support.fake_protocols import Fail, Say

PRICE = {"input": 2, "output": 8, "batch": 0.5}
BOTH_APIS = pytest.mark.parametrize("protocol", ["openai", "anthropic"])


@pytest.fixture
def setting_overrides():
    return {"batch_poll_seconds": 0.1}


def batched(provider, name="fake", protocol="openai", **keys):
    return provider.model(
        name, protocol, **{"batch": True, "api_key": "key", "price": PRICE} | keys
    )


def metered(call):
    return Say(echo_and_judge(call), usage=(60, 40))


def sizes(provider):
    return [batch.size for batch in provider.batches]


def is_each_billed_once(provider, requests):
    return Counter(provider.billed.values()) == {1: requests}


def once(operation, result):
    """A hook of the provider that gives this for the first such operation."""
    left = [result]
    return lambda name: left.pop() if name == operation and left else None


async def seen(platform, run, condition):
    async with asyncio.timeout(60):
        while not condition(run := await sdk(platform).runs.get(run.id)):
            await asyncio.sleep(0.02)
    return run


def statuses(run):
    return [batch.status for batch in run.batches]


async def submit_held(platform, provider, protocol="openai", count=10, **keys):
    provider.holds = True
    run = await submit_echo(
        platform, batched(provider, protocol=protocol), questions(count), **keys
    )
    return await seen(platform, run, lambda run: statuses(run) == ["running"])


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
async def test_a_judged_run_has_the_live_runs_results_at_the_batch_price(
    platform, provider, protocol
):
    provider.script = metered
    outcomes = []
    for batch in (True, False):
        model, judge = (batched(provider, name, protocol, batch=batch) for name in ("m", "j"))
        outcomes.append(await run_echo(platform, model, questions(30), judge=judge))
        if batch:
            assert not provider.calls
    ours, live = outcomes

    assert ours.result().model_dump(exclude={"usage"}) == live.result().model_dump(
        exclude={"usage"}
    )
    assert ours.figure("judge.score").value == 4
    assert (ours.result().usage.calls, ours.result().usage.input_tokens) == (30, 1800)
    assert ours.result().usage.cost == pytest.approx(30 * 0.00022)
    assert live.result().usage.cost == pytest.approx(30 * 0.00044)
    assert sizes(provider) == [30, 30] and is_each_billed_once(provider, 60)
    assert not provider.files
    shown = [(each.id, each.model, each.status, each.done) for each in ours.run.batches]
    assert shown == [
        (e.id, name, "completed", 30) for e, name in zip(provider.batches, "mj", strict=True)
    ]
    month = (await sdk(platform).spending.get()).total
    assert (month.calls, month.cost) == (120, pytest.approx(60 * 0.00066))


async def test_claude_takes_a_temperature_in_a_batch(embedded_platform, provider):
    model = batched(provider, protocol="anthropic", params={"temperature": 0})

    outcome = await run_echo(embedded_platform, model, questions(3))

    assert (outcome.result().errors, outcome.figure("accuracy.accuracy").value) == (0, 1)


async def test_tasks_and_variants_share_a_batch_up_to_the_providers_limit(
    embedded_platform, provider, monkeypatch
):
    monkeypatch.setattr(OpenAiBatches, "most_calls", 100)
    model = batched(provider, vary={"params.temperature": [0, 1]})
    tasks = [
        {"name": f"t{n}", "files": [f"{n}.jsonl"], "metrics": ["accuracy"], "params": {"seed": n}}
        for n in range(8)
    ]
    files = {f"{n}.jsonl": [{"input": q, "reference": q} for q in questions(10)] for n in range(8)}

    outcome = await run_eval(embedded_platform, {"models": [model], "tasks": tasks}, files)

    assert [each.figure("accuracy.accuracy").value for each in outcome.report.results] == [1] * 16
    assert sizes(provider) == [100, 60] and is_each_billed_once(provider, 160)


async def test_a_judges_batch_waits_for_all_the_live_answers(embedded_platform, provider):
    provider.script, provider.delay = echo_and_judge, 0.01
    live = provider.model(limits={"concurrency": 8})

    outcome = await run_echo(embedded_platform, live, questions(200), judge=batched(provider, "j"))

    assert outcome.figure("judge.score").n == 200 and sizes(provider) == [200]


async def test_every_turn_that_a_judge_scores_goes_in_one_batch(embedded_platform, provider):
    provider.script = lambda call: '{"score": 5}'
    log = [{"role": ("user", "assistant")[n % 2], "content": f"line {n}"} for n in range(120)]
    model = {"name": "log", "protocol": "offline", "transcript": "log"}
    judge = {"model": batched(provider), "per_turn": True}
    spec = {"models": [model], "tasks": [{"name": "t", "files": ["rows.jsonl"], "judge": judge}]}

    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": [{"log": log}]})

    assert outcome.figure("judge.score").value == 5 and sizes(provider) == [60]


@pytest.mark.parametrize("setting_overrides", [{"batch_poll_seconds": 0.1, "max_calls": 1}])
async def test_a_run_that_waits_holds_up_no_other_and_shows_its_batch(embedded_platform, provider):
    run = await submit_held(embedded_platform, provider)
    provider.work(provider.batches[0], 4)

    other = await run_echo(embedded_platform, provider.model("live"), questions(5))

    assert other.figure("accuracy.accuracy").n == 5
    run = await seen(embedded_platform, run, lambda run: run.batches[0].done == 4)
    assert (run.status, run.trouble, run.batches[0].requests) == ("running", None, 10)
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        page = await visitor.get(f"runs/{run.id}")
    assert provider.batches[0].id in page.text and "which may take up to a day" in page.text


@BOTH_APIS
async def test_failed_and_expired_lines_are_asked_again_up_to_the_retries(
    embedded_platform, provider, protocol
):
    failures = {"flaky": 500, "broken": 500, "refused": 400}

    def reply(call):
        is_healed = call.prompt == "flaky" and call.attempt > 1
        status = failures.get(call.prompt)
        return Fail(status) if status and not is_healed else call.prompt

    provider.script, provider.holds = reply, True
    model = batched(provider, protocol=protocol, limits={"retries": 3})
    run = await submit_echo(embedded_platform, model, [*failures, *questions(7)])
    await until(lambda: provider.batches)
    provider.expire(provider.batches[0])
    await until(lambda: len(provider.batches) == 2)
    provider.holds = False
    provider.finish(provider.batches[1])
    outcome = await finish_eval(embedded_platform, run.id)

    assert sizes(provider) == [10, 10, 2, 1] and is_each_billed_once(provider, 8)
    assert statuses(outcome.run) == ["expired", "completed", "completed", "completed"]
    errors = {each.input: each.error_cause for each in outcome.samples if each.error}
    assert errors == {"broken": "HTTP 500", "refused": "HTTP 400"}
    assert outcome.result().usage.calls == 13 and not provider.files


@BOTH_APIS
async def test_a_cancel_ends_the_batch_and_keeps_what_it_had_finished(platform, provider, protocol):
    run = await submit_held(platform, provider, protocol)
    provider.work(provider.batches[0], 6)
    runs = sdk(platform).runs

    await runs.cancel(run.id)
    await seen(platform, run, lambda run: statuses(run) == ["cancelled"])

    assert provider.batches[0].was_cancelled and not provider.files
    async with Visitor(platform) as visitor:
        saved = await visitor.get(
            f"{platform.url}/v1/workspaces/default/runs/{run.id}/answers",
            headers={"Authorization": f"Bearer {platform.admin_token}"},
        )
    assert len(saved.json()["items"]) == 6
    provider.holds = False
    await runs.resume(run.id)
    outcome = await finish_eval(platform, run.id)
    assert (outcome.figure("accuracy.accuracy").n, outcome.result().usage.calls) == (10, 10)
    assert sizes(provider) == [10, 4] and is_each_billed_once(provider, 10)


async def test_a_run_cannot_be_deleted_until_its_batch_has_ended(embedded_platform, provider):
    run = await submit_held(embedded_platform, provider)
    runs, may_cancel = sdk(embedded_platform).runs, []
    provider.before = lambda name: until(lambda: may_cancel) if name == "cancel" else None

    await runs.cancel(run.id)
    with pytest.raises(ConflictError, match="has a batch that has not ended"):
        await runs.delete(run.id)

    may_cancel.append(True)
    await seen(embedded_platform, run, lambda run: statuses(run) == ["cancelled"])
    await runs.delete(run.id)


async def test_a_new_budget_while_a_batch_runs_sends_nothing_again(embedded_platform, provider):
    run = await submit_held(embedded_platform, provider)

    await sdk(embedded_platform).runs.resume(run.id, budget={"calls": 1000})
    await asyncio.sleep(0.3)
    provider.finish(provider.batches[0])

    outcome = await finish_eval(embedded_platform, run.id)
    assert outcome.figure("accuracy.accuracy").n == 10 and sizes(provider) == [10]


async def test_a_batch_that_someone_cancels_at_the_provider_stops_its_model(
    embedded_platform, provider
):
    run = await submit_held(embedded_platform, provider)
    provider.work(provider.batches[0], 6)
    provider.cancel(provider.batches[0])

    outcome = await finish_eval(embedded_platform, run.id)

    assert "cancelled its batch at the provider" in outcome.run.failure.reason
    assert outcome.figure("accuracy.accuracy").n == 6 and sizes(provider) == [10]


@BOTH_APIS
@pytest.mark.parametrize("loss", [DROP, Fail(504)], ids=["dropped", "504"])
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_batch_whose_reply_is_lost_is_sent_again_only_if_it_never_arrived(
    embedded_platform, provider, protocol, moment, loss
):
    lose = once("create", loss)
    strangers = [provider.add_stranger(protocol, 10)]

    def beside_a_stranger(name):
        if name == "create":
            strangers.append(provider.add_stranger(protocol, 10))
        return lose(name)

    provider.listing_lag = 0.3
    setattr(provider, moment, beside_a_stranger)

    outcome = await run_echo(embedded_platform, batched(provider, protocol=protocol), questions(10))

    assert outcome.figure("accuracy.accuracy").value == 1
    assert sizes(provider) == [10] and is_each_billed_once(provider, 10)
    assert not any(each.was_cancelled for each in strangers)


@pytest.mark.parametrize("operation", ["upload", "list", "get", "results", "delete", "get_file"])
async def test_any_other_lost_reply_costs_nothing_and_leaves_no_file(
    embedded_platform, provider, operation
):
    provider.after, provider.file_lag = once(operation, Fail(502)), 2

    outcome = await run_echo(embedded_platform, batched(provider), questions(10))

    assert outcome.figure("accuracy.accuracy").n == 10
    assert sizes(provider) == [10] and not provider.files


@pytest.mark.parametrize("operation", ["list", "upload", "create"])
async def test_a_refusal_stops_the_model_and_a_retry_goes_on(
    embedded_platform, provider, operation
):
    provider.before = once(operation, Fail(401, "the key sk-12345678 is wrong"))

    failed = await run_echo(embedded_platform, batched(provider, api_key="sk-12345678"), ["q"])

    assert "could not be sent: HTTP 401" in failed.run.failure.reason
    assert "sk-12345678" not in failed.run.failure.reason and not provider.files
    assert (await sdk(embedded_platform).spending.get()).total.calls == 0
    await sdk(embedded_platform).runs.retry(failed.run.id)
    assert (await finish_eval(embedded_platform, failed.run.id)).run.status == "completed"


async def test_a_key_that_is_refused_meanwhile_is_shown_and_can_be_replaced(
    embedded_platform, provider
):
    run = await submit_held(embedded_platform, provider)
    provider.before = lambda name: Fail(401)
    await seen(embedded_platform, run, lambda run: "HTTP 401" in (run.trouble or ""))

    provider.before = None
    provider.finish(provider.batches[0])

    outcome = await finish_eval(embedded_platform, run.id)
    assert (outcome.run.status, outcome.run.trouble, sizes(provider)) == ("completed", None, [10])


async def test_a_full_queue_gets_smaller_batches(embedded_platform, provider):
    provider.queue_limit = 12

    outcome = await run_echo(
        embedded_platform, batched(provider, limits={"retries": 0}), questions(20)
    )

    assert outcome.figure("accuracy.accuracy").n == 20
    assert is_each_billed_once(provider, 20) and not provider.files
    assert [each.requests for each in outcome.run.batches] == [10, 10]


async def test_models_share_a_budget_of_calls_and_never_pass_it(embedded_platform, provider):
    models = [batched(provider, name) for name in "ab"]

    paused = await run_echo(embedded_platform, models, questions(50), budget={"calls": 40})

    assert paused.run.status == "paused" and sizes(provider) == [20, 20]
    assert [each.figure("accuracy.accuracy").n for each in paused.report.results] == [20, 20]
    await sdk(embedded_platform).runs.resume(paused.run.id, budget={"calls": 100})
    assert (await finish_eval(embedded_platform, paused.run.id)).run.status == "completed"
    assert is_each_billed_once(provider, 100)


@pytest.mark.parametrize("is_monthly", [False, True])
async def test_a_cost_is_taken_before_each_batch_is_sent(embedded_platform, provider, is_monthly):
    provider.script = lambda call: Say(call.prompt, usage=(100, 10_000))  # 0.0401 a call
    budget = {"budget": {"cost": 2}}
    if is_monthly:
        await sdk(embedded_platform).spending.set_cap(budget.pop("budget"))

    paused = await run_echo(embedded_platform, batched(provider), questions(200), **budget)

    assert paused.run.pause.by == ("workspace" if is_monthly else "budget")
    assert sum(sizes(provider)) == 49 and len(provider.batches) == 2
    month = (await sdk(embedded_platform).spending.get()).total
    assert paused.result().usage.cost == pytest.approx(49 * 0.0401) == month.cost


async def test_a_waiting_batch_has_its_part_of_the_monthly_cap(embedded_platform, provider):
    await sdk(embedded_platform).spending.set_cap({"calls": 15})
    await submit_held(embedded_platform, provider)

    other = await run_echo(embedded_platform, provider.model("live"), questions(10))

    assert other.run.status == "paused" and len(provider.calls) == 5


async def test_answers_are_reused_across_batches_and_live_calls(embedded_platform, provider):
    await run_echo(embedded_platform, provider.model(api_key="key"), questions(4), reuse=True)
    for _ in range(2):
        outcome = await run_echo(embedded_platform, batched(provider), questions(10), reuse=True)

    assert sizes(provider) == [6] and outcome.result().usage.reused == 10


async def test_a_secret_among_the_params_is_sent_and_never_stored(embedded_platform, provider):
    provider.script = lambda call: call.body["app_secret"][::-1]
    provider.holds = True
    model = batched(provider, params={"app_secret": "swordfish-0123", "seed": 1})
    run = await submit_echo(embedded_platform, model, ["q"])
    await until(lambda: provider.batches)

    assert b"swordfish" not in stored_bytes(embedded_platform)
    provider.finish(provider.batches[0])
    assert (await finish_eval(embedded_platform, run.id)).samples[0].answer == "3210-hsifdrows"


async def test_a_line_that_is_too_long_fails_only_its_sample(embedded_platform, provider):
    provider.script = lambda call: "x" * 5 * 2**20 if call.prompt == "q1" else call.prompt

    outcome = await run_echo(embedded_platform, batched(provider), questions(3))

    assert [each.input for each in outcome.samples if each.error] == ["q1"]
    assert sizes(provider) == [3]


@pytest.mark.parametrize(
    ("model", "task", "run", "place", "words"),
    [
        ({"stream": True}, {}, {}, "stream", "cannot stream"),
        ({"params": {"stream": True}}, {}, {}, "stream", "cannot stream"),
        ({"protocol": "gemini"}, {}, {}, "batch", "only the protocols"),
        ({}, {"fields": {"turns": "turns"}}, {}, "tasks[0]", "is a conversation"),
        (
            {},
            {},
            {"stop": {"figure": "accuracy.accuracy", "width": 0.1}},
            "stop",
            "could save none",
        ),
        ({}, {}, {"gates": [{"figure": "usage.latency_p50", "max": 1}]}, "gates[0]", "not timed"),
        ({"vary": {"limits.concurrency": [1, 2]}}, {}, {}, "models", "no load to vary"),
    ],
)
async def test_what_cannot_work_in_a_batch_is_refused_before_any_call(
    embedded_platform, provider, model, task, run, place, words
):
    spec, files = echo_eval(batched(provider) | model, ["q"], **run)
    spec["tasks"][0] |= task
    files["rows.jsonl"][0]["turns"] = json.dumps(["one", "two"])

    with pytest.raises(InvalidInputError, match=words) as refusal:
        await submit_eval(embedded_platform, spec, files)

    assert place in str(refusal.value) and not (provider.operations or provider.calls)


def is_all_right(outcome, count):
    accuracy = outcome.figure("accuracy.accuracy")
    return (accuracy.value, accuracy.n) == (1, count)


async def test_results_that_are_named_late_are_waited_for(embedded_platform, provider, monkeypatch):
    view, late = OpenAiBatch.view, [{"output_file_id": None}] * 2

    def lagging(batch):
        return view(batch) | (late.pop() if batch.is_ended and late else {})

    monkeypatch.setattr(OpenAiBatch, "view", lagging)

    outcome = await run_echo(embedded_platform, batched(provider), questions(4))

    assert is_all_right(outcome, 4) and is_each_billed_once(provider, 4) and not provider.files


async def test_results_that_cannot_be_read_are_not_deleted(
    embedded_platform, provider, monkeypatch
):
    download = fake_batches_openai.download
    monkeypatch.setattr(fake_batches_openai, "download", lambda _, kind: download(b"<html>", kind))

    outcome = await run_echo(embedded_platform, batched(provider), questions(4), max_errors=1)

    assert {each.error_cause for each in outcome.samples} == {"not in the batch's results"}
    assert [each.purpose for each in provider.files.values()] == ["batch_output"]
    assert is_each_billed_once(provider, 4)


async def test_a_full_queue_that_refuses_at_once_gets_smaller_batches(embedded_platform, provider):
    provider.before = once("create", Fail(400, "Too many enqueued tokens", "token_limit_exceeded"))

    outcome = await run_echo(embedded_platform, batched(provider), questions(4))

    assert is_all_right(outcome, 4) and sizes(provider) == [2, 2] and not provider.files


async def test_a_gateways_long_ids_and_a_file_that_cannot_be_asked_about(
    embedded_platform, provider, monkeypatch
):
    long_ids = SimpleNamespace(token_hex=lambda size: secrets.token_hex(300) + "==")
    monkeypatch.setattr(fake_batches_openai, "secrets", long_ids)
    provider.before = lambda name: Fail(405) if name == "get_file" else None

    outcome = await run_echo(embedded_platform, batched(provider), questions(2))

    assert is_all_right(outcome, 2) and not provider.files


@pytest.mark.parametrize(("base", "version"), [("/api/paas/v4", "v4"), ("/v1beta/openai", "v1")])
def test_a_line_names_the_version_that_its_provider_wants(base, version):
    protocol = protocol_for(Endpoint(protocol="openai", url="", model="", credential="", pool=""))
    target = SimpleNamespace(url=protocol.url(URL(f"https://provider.example{base}")))

    OpenAiBatches(None, protocol, target).write(file := io.BytesIO(), [("a", b"{}")])

    assert json.loads(file.getvalue())["url"] == f"/{version}/chat/completions"


@pytest.mark.parametrize("operation", ["upload", "create"])
async def test_a_provider_that_never_takes_a_batch_stops_its_model_while_another_works(
    embedded_platform, provider, operation
):
    with FakeProvider() as broken:
        broken.before = lambda name: Fail(500, "no such model") if name == operation else None
        models = [batched(provider, "a"), batched(broken, "b", limits={"retries": 1})]

        async with asyncio.timeout(60):
            outcome = await run_echo(embedded_platform, models, ["q"])

        assert "could not be sent: HTTP 500: no such model" in outcome.run.failure.reason
        assert broken.operations[operation] == 2 and not broken.files

"""Whose fault a failure is, and what a run does about it: whole and streamed, and for judges."""

import time
from dataclasses import dataclass
from itertools import pairwise

import pytest

from evalbus_shared.calling.limits import throttle
from evalbus_shared.domain.calling import PLAIN_PROMPT
from tests.support.calling import questions, run_echo
from tests.support.evals import finish_eval, sdk
from tests.support.fake_endpoint import stream
from tests.support.fake_protocols import Fail, Say

SPENT_QUOTA = Fail(429, "You exceeded your current quota", code="insufficient_quota")


@dataclass
class Subject:
    """The endpoint under test, as a model that is always right or as the judge of one."""

    platform: object
    endpoint: object
    role: str
    streams: bool

    def behaves(self, script):
        """`script(call, number)` gives a reply, or None for a good one. A probe has no number."""

        def answer(call):
            number = int(call.prompt.partition("#")[2].partition("#")[0] or -1)
            return script(call, number) or self.good(call)

        self.endpoint.script = answer

    def good(self, call):
        return call.prompt if self.role == "model" else '{"score": 5}'

    async def run(self, size, limits=None, **keys):
        model = self.endpoint.model(stream=self.streams, limits=limits or {})
        prompts = [f"#{number}#" for number in range(size)]
        if self.role == "model":
            return await run_echo(self.platform, model, prompts, **keys)
        offline = {"name": "old", "protocol": "offline", "field": "input"}
        return await run_echo(self.platform, offline, prompts, judge=model, **keys)

    async def retry(self, outcome):
        await sdk(self.platform).runs.retry(outcome.run.id)
        return await finish_eval(self.platform, outcome.run.id)

    def figure(self, outcome):
        """The share of full marks, and the samples that it is over."""
        if self.role == "model":
            figure = outcome.figure("accuracy.accuracy")
            return figure.value, figure.n
        figure = outcome.figure("judge.score")
        return figure.value / 5, figure.n

    def errors(self, outcome):
        errors = (line.error or line.score_errors.get("judge") for line in outcome.samples)
        return [str(error) for error in errors if error]

    def usage(self, outcome):
        return (
            outcome.result().usage if self.role == "model" else outcome.report.tasks[0].judge.usage
        )


@pytest.fixture(params=["model", "model-stream", "judge", "judge-stream"])
def subject(request, embedded_platform, endpoint):
    role, _, streams = request.param.partition("-")
    return Subject(embedded_platform, endpoint, role, bool(streams))


def reply_with(call, choice, **top):
    if call.body.get("stream"):
        choice = {"delta": choice["message"], **choice}
        del choice["message"]
        return stream(call, [{"choices": [choice], **top}, b"data: [DONE]\n\n"])
    return Say("", more={"choices": [choice], **top})


def cut_short(call, kind):
    error = {"message": "the provider went away", "code": 502}
    if kind == "error in the choice":
        return reply_with(call, {"message": {"content": "Hal"}, "error": error})
    if kind == "error beside an empty message":
        return reply_with(call, {"message": {"content": ""}, "finish_reason": "stop"}, error=error)
    return Say("Hal", finish=kind)


async def test_a_generation_that_was_cut_short_is_tried_again_and_then_an_error(subject):
    kinds = ["abort", "error", "insufficient_system_resource"]
    kinds += ["error in the choice", "error beside an empty message"]
    subject.behaves(lambda call, n: n % 2 and cut_short(call, kinds[n // 2]))

    outcome = await subject.run(10, {"retries": 1}, max_errors=0.5)

    causes = [error.partition(":")[0] for error in subject.errors(outcome)]
    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 5))
    assert causes == ["aborted"] * 3 + ["error in the reply"] * 2
    assert len(subject.endpoint.calls) == 5 + 5 * 2


async def test_a_filtered_answer_is_an_error_of_its_sample_and_is_not_tried_again(subject):
    subject.behaves(lambda call, n: n < 8 and Say("I can", finish="content_filter"))

    outcome = await subject.run(20)

    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 12))
    assert subject.errors(outcome) == ["filtered: the reply ended with 'content_filter'"] * 8
    assert len(subject.endpoint.calls) == 20


async def test_an_unknown_reason_to_end_is_an_answer_and_a_note_counts_them(subject):
    subject.behaves(lambda call, n: n < 3 and Say(subject.good(call), finish="sleepy"))

    outcome = await subject.run(10)

    [note] = [note for note in outcome.report.tasks[0].notes if "sleepy" in note]
    assert subject.figure(outcome) == (1, 10)
    assert note.startswith("3 of the replies")


async def test_one_flagged_prompt_is_one_error(subject):
    subject.behaves(lambda call, n: n == 0 and Fail(403, "flagged"))

    outcome = await subject.run(200)

    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 199))
    assert subject.errors(outcome) == ["HTTP 403: flagged"]
    assert len(subject.endpoint.calls) == 200


@pytest.mark.parametrize("status", [400, 401, 402, 403])
async def test_an_endpoint_that_refuses_every_call_is_stopped_within_a_few(subject, status):
    subject.behaves(lambda call, n: Fail(status, "no"))

    outcome = await subject.run(200, {"concurrency": 2})

    assert outcome.run.status == "failed"
    assert f"HTTP {status}: no" in outcome.run.failure.model_dump_json()
    assert len(subject.endpoint.calls) <= 8


async def test_credit_that_runs_out_fails_the_run_and_a_retry_finishes_it(subject):
    calls = subject.endpoint.calls
    subject.behaves(lambda call, n: len(calls) > 20 and Fail(400, "credit balance is too low"))

    outcome = await subject.run(200, {"concurrency": 2})

    assert outcome.run.status == "failed"
    assert "credit balance is too low" in outcome.run.failure.model_dump_json()
    assert len(calls) <= 20 + 8

    subject.behaves(lambda call, n: None)
    assert subject.figure(await subject.retry(outcome)) == (1, 200)


@pytest.mark.parametrize("first", [0, 20])
async def test_a_block_of_refused_samples_does_not_stop_a_model_that_works(subject, first):
    subject.behaves(lambda call, n: first <= n < first + 30 and Fail(400, "too long"))

    outcome = await subject.run(200, {"concurrency": 2})

    probes = len(subject.endpoint.calls) - 200
    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 170))
    assert 1 <= probes <= 3
    assert subject.usage(outcome).calls == 200 + probes
    # A judge gets its chunks as their answers come in, so any of them may be the first.
    prompts = subject.endpoint.prompts
    probe = next(n for n, p in enumerate(prompts) if p == PLAIN_PROMPT or p in prompts[:n])
    answered = [p for p in prompts[:probe] if not first <= int(p.split("#")[1]) < first + 30]
    assert prompts[probe] in (answered or [PLAIN_PROMPT])


async def test_a_quota_that_clears_is_waited_out(subject):
    subject.behaves(lambda call, n: len(subject.endpoint.calls) == 1 and SPENT_QUOTA)

    outcome = await subject.run(20)

    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 20))


async def test_a_quota_that_stays_spent_is_probed_one_call_at_a_time_and_stops_the_model(
    subject, monkeypatch
):
    monkeypatch.setattr(throttle, "STALL_SECONDS", 1.5)
    subject.behaves(lambda call, n: SPENT_QUOTA)
    subject.endpoint.delay = 0.02

    outcome = await subject.run(200, {"concurrency": 4})

    later = [call.time for call in subject.endpoint.calls[4:]]
    assert outcome.run.status == "failed"
    assert "insufficient_quota" in outcome.run.failure.model_dump_json()
    assert 2 <= len(later) <= 12
    assert all(b - a >= 0.02 for a, b in pairwise(later))


async def test_one_sample_that_is_always_rate_limited_stops_nothing_else(subject, monkeypatch):
    monkeypatch.setattr(throttle, "STALL_SECONDS", 0.5)
    subject.behaves(lambda call, n: n == 3 and Fail(429, "larger than your limit a minute"))

    outcome = await subject.run(20, {"retries": 0})

    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 19))


def limited_to(calls, seconds):
    answered = []

    def script(call, number):
        if sum(time.monotonic() - at < seconds for at in answered) >= calls:
            return Fail(429, "too many requests")
        answered.append(time.monotonic())
        return None

    return script


async def test_waiting_out_a_rate_limit_uses_no_retries(subject):
    subject.behaves(limited_to(30, seconds=1))

    outcome = await subject.run(60, {"retries": 0})

    assert (outcome.run.status, subject.figure(outcome)) == ("completed", (1, 60))
    assert len(subject.endpoint.calls) > 60


@pytest.mark.chaos
@pytest.mark.parametrize("subject", ["model"], indirect=True)
async def test_limits_by_the_minute_at_their_real_length(subject):
    subject.behaves(limited_to(30, seconds=60))
    assert subject.figure(await subject.run(60)) == (1, 60)


@pytest.mark.chaos
@pytest.mark.parametrize("subject", ["model"], indirect=True)
async def test_a_spent_quota_at_its_real_length(subject):
    subject.behaves(lambda call, n: SPENT_QUOTA)

    outcome = await subject.run(60)

    assert outcome.run.status == "failed"
    assert len(subject.endpoint.calls) <= 16 + 20


async def test_a_stream_with_nothing_to_read_is_an_error(subject):
    unreadable = [{"choices": [{"delta": {"words": "a"}}]}, b"data: [DONE]\n\n"]
    subject.behaves(lambda call, n: n == 0 and stream(call, unreadable))

    outcome = await subject.run(5, {"retries": 0})

    [error] = subject.errors(outcome)
    assert subject.figure(outcome) == (1, 4)
    assert error.startswith("no answer in the reply")


async def test_thinking_that_only_the_total_shows_counts_against_the_budget(subject):
    subject.behaves(lambda call, n: Say(subject.good(call), usage=(20, 5), thinking_tokens=1000))
    subject.endpoint.delay = 0.05

    outcome = await subject.run(40, budget={"tokens": 2000})

    usage, calls = subject.usage(outcome), len(subject.endpoint.calls)
    assert (outcome.run.status, usage.input_tokens + usage.output_tokens) == (
        "paused",
        1025 * calls,
    )
    assert calls == 2


async def test_a_report_counts_all_that_was_sent_over_every_retry(subject):
    subject.behaves(lambda call, n: n % 10 == 0 and call.attempt <= 2 and Say("", finish="abort"))
    first = await subject.run(200, {"retries": 1})

    second = await subject.retry(first)

    before, after = subject.usage(first), subject.usage(second)
    assert (before.calls, after.calls, len(subject.endpoint.calls)) == (220, 240, 240)
    assert (after.input_tokens, after.output_tokens) == (2400, 1200)
    assert subject.figure(second) == (1, 200)


async def test_a_report_counts_every_judge_that_the_run_has_paid(embedded_platform, endpoint):
    endpoint.script = lambda call: call.prompt if call.model == "fake" else '{"score": 4}'
    cheap = endpoint.model("cheap", price={"input": 1e6})
    dear = endpoint.model("dear", price={"input": 3e6})
    first = await run_echo(embedded_platform, endpoint.model(), questions(10), judge=cheap)

    changes = {"tasks": [{"name": "echo", "metrics": ["accuracy"], "judge": {"model": dear}}]}
    await sdk(embedded_platform).runs.rescore(first.run.id, changes)
    second = await finish_eval(embedded_platform, first.run.id)

    usage = second.report.tasks[0].judge.usage
    assert (usage.calls, usage.input_tokens, usage.cost) == (20, 200, 100 + 300)
    assert second.result().usage.calls == 10


async def test_a_retry_adapts_the_stored_reply_and_does_not_pay_again(embedded_platform, endpoint):
    source = "def adapt_answer(answer, row):\n    return {'q0': answer}[answer]\n"
    model = endpoint.model(adapter={"source": source})
    first = await run_echo(embedded_platform, model, questions(2))

    await sdk(embedded_platform).runs.retry(first.run.id)
    second = await finish_eval(embedded_platform, first.run.id)

    assert second.run.revision > first.run.revision
    assert [line.error and "KeyError" in line.error for line in second.samples] == [None, True]
    assert sorted(endpoint.prompts) == ["q0", "q1"]


@pytest.mark.parametrize("role", ["model", "judge"])
async def test_a_retry_says_that_the_run_keeps_its_settings(embedded_platform, endpoint, role):
    api = sdk(embedded_platform)
    endpoint.script = lambda call: Fail(404, "no such model") if call.model == "qwne" else "5"
    await api.models.create(endpoint.model("qwen", model="qwne"))
    keys = {"models": "qwen"} if role == "model" else {"models": endpoint.model(), "judge": "qwen"}
    failed = await run_echo(embedded_platform, prompts=["q"], **keys)
    assert (await api.runs.retry(failed.run.id)).notes == failed.run.notes
    await finish_eval(embedded_platform, failed.run.id)

    await api.models.update("qwen", endpoint.model("qwen", model="qwen"))
    retried = await api.runs.retry(failed.run.id)

    assert retried.notes[-1] == (
        "Model qwen has had its `model` changed since this run began. A run keeps its settings, "
        "so the old ones are still sent. To use the new ones, start a new run."
    )

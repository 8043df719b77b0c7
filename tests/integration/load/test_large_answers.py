"""Long answers take flat memory, and one that cannot be stored costs only its own sample."""

import time
import tracemalloc

import pytest

from evalbus_shared.calling.job import Section
from evalbus_shared.calling.journal import Journal, JournalEntry, Recalled
from evalbus_shared.calling.session import CallResult
from evalbus_shared.domain import plan
from evalbus_shared.domain.chat import Completion
from evalbus_shared.platform.ports.connect import connected
from tests.support.calling import echo_and_judge, questions, run_echo
from tests.support.fake_protocols import Fail

LONG = "word " * 40_000


@pytest.fixture
def start_tracing():
    yield tracemalloc.start
    tracemalloc.stop()


async def test_ten_models_long_answers_are_never_all_in_memory(api, start, endpoint, start_tracing):
    models = [endpoint.model(f"m{n}", limits={"concurrency": 2}) for n in range(10)]
    await api.follow(await start(models, samples=2))  # It loads the modules.
    endpoint.script = lambda call: Fail(400) if call.prompt == "q7" else LONG + call.prompt
    start_tracing()

    run = await api.follow(await start(models, samples=60))
    endpoint.script = lambda call: LONG
    await api.follow(await api.ok("POST", f"runs/{run}/retry"))

    results = (await api.ok("GET", f"runs/{run}/report"))["results"]
    assert [result["errors"] for result in results] == [0] * 10
    assert len(LONG) < tracemalloc.get_traced_memory()[1] < 10 * 60 * len(LONG) / 2


async def test_three_million_nul_characters_are_an_error_of_their_sample(platform, endpoint):
    endpoint.script = lambda call: "\0" * 3_000_000 if call.prompt == "q3" else call.prompt

    outcome = await run_echo(platform, endpoint.model(stream=True), questions(20))

    assert [line.input for line in outcome.samples if line.error] == ["q3"]
    assert len(endpoint.calls) == 20


async def test_the_journal_leaves_out_what_the_store_will_never_take(real_settings):
    section, recalled = Section("w/run/step/", 0), Recalled()
    async with connected(real_settings) as backends:
        journal = Journal(backends.documents)
        for key, text in {"before": "a", "huge": "x" * 2**24, "after": "b"}.items():
            result = CallResult(Completion(text=text))
            journal.add(JournalEntry(section, key, "", result, len(text), None, time.monotonic()))
        await journal.flush()
        await journal.recall(section, recalled)

    assert [key for key in ("before", "huge", "after") if recalled.take(key, "")] == [
        "before",
        "after",
    ]
    assert not journal.is_behind


async def test_a_report_made_in_several_processes_equals_one_made_in_one(
    embedded_platform, endpoint, monkeypatch
):
    async def report():
        models = [endpoint.model(name, limits={"concurrency": 16}) for name in "ab"]
        outcome = await run_echo(embedded_platform, models, questions(700), judge=judge)
        results = [each.model_dump(exclude={"usage"}) for each in outcome.report.results]
        lines = [(line.model, line.id, line.scores) for line in outcome.samples]
        return results, outcome.report.comparisons, lines

    def script(call):
        return "no" if call.model == "b" and call.prompt.endswith("3") else echo_and_judge(call)

    endpoint.script, judge = script, endpoint.model("judge")
    in_one = await report()

    monkeypatch.setattr(plan, "_MANY_ANSWERS", 100)
    monkeypatch.setattr("evalbus_reporter.report.gathering.pages._PAGE_BYTES", 20_000)
    assert await report() == in_one

"""Each trace becomes one row, however its spans come and whatever fails."""

import asyncio
import random
import time
from datetime import timedelta

import pytest

from evalbus_registry.catalogue.traces import TraceStore
from evalbus_registry.traces import computing, open_traces, pages, round, sweeping
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.traces import GetCompleteUntil
from evalbus_shared.platform.runtime.rpc import ask
from tests.integration.intake.test_otlp import problems
from tests.support.sending import (
    chat,
    conversation,
    eventually,
    hold,
    rows_of,
    said,
    sealed,
    send,
    settled,
    span,
    trace_id,
)


def answers(rows):
    return sorted((row["id"], row["answer"], row["input_tokens"]) for row in rows)


def whole(numbers):
    return [(trace_id(number), f"answer {number}", 200) for number in numbers]


async def send_jumbled(api, count, seed):
    chance = random.Random(seed)
    spans = [each for number in range(1, count + 1) for each in conversation(number)]
    spans += chance.sample(spans, count)
    chance.shuffle(spans)
    for start in range(0, len(spans), 8):
        await send(api, spans[start : start + 8])
        await asyncio.sleep(0.02)


async def complete_until(api):
    question = GetCompleteUntil(workspace="default", name="live")
    return await ask(api.platform.backends.bus, question)


async def test_spans_may_come_late_twice_and_in_any_order(api_on_both, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 4_000)
    await send_jumbled(api_on_both, 40, seed=1)
    await settled(api_on_both)
    assert answers(await rows_of(api_on_both)) == whole(range(1, 41))


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 0.15}])
async def test_a_round_may_fail_before_or_after_any_of_its_writes(api, monkeypatch):
    chance, failed = random.Random(2), set()

    def failing(write):
        async def sometimes(*args):
            is_sealing = asyncio.current_task().get_coro().__qualname__ == "Sealer._work"
            luck = chance.random() if is_sealing else 1
            if luck > 0.06:
                result = await write(*args)
            if luck < 0.12:
                failed.add(write.__name__)
                raise UnavailableError("away")
            return result

        return sometimes

    backends = api.platform.backends
    for port, names in {backends.blobs: "put", backends.documents: "insert replace delete"}.items():
        for name in names.split():
            monkeypatch.setattr(port, name, failing(getattr(port, name)))
    await send_jumbled(api, 100, seed=3)
    await settled(api)
    assert answers(await rows_of(api)) == whole(range(1, 101))
    assert len(failed) >= 3


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 0.3}])
async def test_a_round_that_wakes_after_its_lease_has_passed_changes_nothing(api, monkeypatch):
    from evalbus_registry.catalogue.entries import Catalogue
    from evalbus_registry.runs.store import RunStore
    from evalbus_registry.traces.sealer import Sealer

    frozen, thawed, apply = asyncio.Event(), asyncio.Event(), pages.PageWriter.apply

    async def freeze_once(writer, earlier, changes):
        if changes.new and not frozen.is_set():
            frozen.set()
            await thawed.wait()
        return await apply(writer, earlier, changes)

    monkeypatch.setattr(pages.PageWriter, "apply", freeze_once)
    monkeypatch.setattr(Sealer, "_keep_lease", lambda *_: asyncio.sleep(0))
    first_call, *rest = conversation(1)
    await send(api, rest)
    await frozen.wait()
    await send(api, [first_call])

    backends = api.platform.backends
    other = Sealer(backends, Catalogue(backends), RunStore(backends))
    await other.wake_all_due()
    await eventually(lambda: rows_of(api), lambda rows: answers(rows) == whole([1]))
    thawed.set()
    await send(api, conversation(2))
    await other.aclose()
    await settled(api)
    assert answers(await rows_of(api)) == whole([1, 2])


async def test_a_trace_waits_for_its_root_and_holds_back_what_is_complete(api):
    start = time.time() - 60
    slow = conversation(1, start=start)
    await send(api, slow[:1] + conversation(2))
    assert answers(await sealed(api, 1)) == whole([2])
    assert (await api.get(f"datasets/live/traces/{trace_id(1)}")).status_code == 404
    assert (await complete_until(api)).timestamp() == pytest.approx(start, abs=0.2)

    await send(api, slow[1:])
    await settled(api)
    trace = await api.ok("GET", f"datasets/live/traces/{trace_id(1)}")
    assert answers([trace["row"]]) == whole([1])
    assert now() - timedelta(seconds=30) < await complete_until(api) < now()


async def test_rows_are_not_complete_past_a_request_that_is_unread(api, monkeypatch):
    assert await complete_until(api) is None
    await send(api, [])
    await hold(api.platform)
    await send(api, conversation(1))
    sent = now()
    monkeypatch.setattr("evalbus_registry.traces.queries.now", lambda: sent + timedelta(hours=1))
    assert await complete_until(api) < sent


@pytest.mark.parametrize("limit", ["time", "number"])
async def test_a_trace_whose_root_never_comes_is_sealed_at_a_limit(api, monkeypatch, limit):
    if limit == "time":
        api.platform.backends.settings.open_trace_seconds = 0.2
    else:
        for module in (open_traces, round):
            monkeypatch.setattr(module, "MOST_OPEN", 0)
    await send(api, conversation(1)[:3])
    assert answers(await sealed(api, 1)) == whole([1])


async def test_a_span_that_finds_the_earlier_ones_expired_is_reported(api, monkeypatch):
    first_call, *rest = conversation(1)
    await send(api, rest)
    await settled(api)
    monkeypatch.setattr(sweeping, "SPANS_KEPT", timedelta(0))
    await TraceStore(api.platform.backends).sweep_soon("default", "live")
    await settled(api)
    await send(api, [first_call])
    await settled(api)
    assert answers(await rows_of(api)) == [(trace_id(1), "answer 1", 100)]
    assert await problems(api) == {"intake.too_late": (1, "traces")}


async def test_a_call_that_two_instrumentations_report_makes_one_row(api, monkeypatch):
    monkeypatch.setattr(round, "QUIET_SECONDS", 0.4)
    start = time.time()
    call = chat([{"role": "user", "parts": [said("hello")]}], said("hi"))
    twin = span(2, 1, 0, start + 0.2, 0.1, call, scope="client")
    for one in (twin, span(1, 2, 1, start + 0.1, 0.3, call), span(1, 1, 0, start, 1, {})):
        await send(api, [one])
        await asyncio.sleep(0.05)
    await settled(api)
    assert [row["id"] for row in await rows_of(api)] == [trace_id(1)]
    assert await problems(api) == {"intake.repeat": (1, "traces")}


async def test_the_status_counts_each_trace_that_made_no_row_or_has_no_content(api, monkeypatch):
    def read_trace(spans, read=computing.read_trace):
        assert spans[0].trace_id != trace_id(7), "a fault of ours"
        return read(spans)

    monkeypatch.setattr(computing, "read_trace", read_trace)
    monkeypatch.setattr(computing, "MAX_ROW_BYTES", 5_000)
    start, day = time.time(), 86_400
    spans = [span(number, 1, 0, start, 1, {}) for number in (1, 2)]
    spans += [span(3, 1, 0, start, 1, {"gen_ai.operation.name": "chat"})]
    spans += conversation(4, start=start - 31 * day) + conversation(5, start=start + 2 * day)
    spans += conversation(6, "x" * 5_000) + conversation(7) + conversation(8)
    for _ in range(2):
        await send(api, spans)
        await settled(api)
    assert {row["id"] for row in await rows_of(api)} == {trace_id(3), trace_id(8)}
    once = ("too_old", "in_the_future", "row_too_large", "unreadable")
    assert await problems(api) == {
        "trace.no_model_call": (2, "traces"),
        "trace.no_content": (1, "traces"),
        **{f"intake.{code}": (1, "traces") for code in once},
    }


async def test_many_small_rounds_leave_few_pages_in_order_of_time(embedded_backends, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 2_000)
    stored, start = [], now()
    for number in range(100):
        moment = start + timedelta(seconds=number)
        cells = b'{"id":"%03d","time":"%b"}' % (number, moment.isoformat().encode())
        changes = pages.RowChanges(new={"": pages.TraceRow(f"{number:03}", moment, moment, cells)})
        stored = await pages.PageWriter(embedded_backends.blobs, "p/", number).apply(
            stored, changes
        )
    assert len(stored) <= 8
    rows = [row for page in stored for row in await pages.read_page(embedded_backends.blobs, page)]
    assert [int(row.id) for row in rows] == list(range(100))
    assert (stored[0].earliest, stored[-1].latest) == (start, moment)

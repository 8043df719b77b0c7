"""A step's programs by themselves, for what a whole run cannot arrange."""

import asyncio
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest

from evalbus_shared.calling.expiry import expire, today
from evalbus_shared.calling.limits.shares import POOLS, Lease, PoolLimits, PoolRecord
from evalbus_shared.calling.session import CallFailedError
from evalbus_shared.calling_steps import calling_worker, run_programs
from evalbus_shared.domain.chat import ChatMessage, ChatRequest
from evalbus_shared.domain.endpoints import Credential, GetCredential
from evalbus_shared.domain.outputs import RecordId
from evalbus_shared.domain.steps import Stage
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.process.activity import DrainedError
from evalbus_shared.platform.runtime.rpc import answering
from evalbus_shared.platform.security.crypto import seal
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.receipts import JOURNAL
from tests.support.calling import endpoint_for, held_until, questions, step_for, until
from tests.support.fake_protocols import Fail
from tests.support.watching import Watch


@pytest.fixture
def store(embedded_backends):
    return embedded_backends.documents


@pytest.fixture
async def run(embedded_backends):
    async def credential(request: GetCredential):
        return seal(embedded_backends.settings, Credential(url=request.reference).model_dump_json())

    backends = embedded_backends
    async with (
        answering(backends.bus, credential),
        calling_worker(backends, Stage.ANSWER, handler=None) as calling,
    ):

        async def run(step, prompts, program=ask_once):
            results = {}

            async def keep(id, session):
                results[id] = await program(step.endpoint, prompts[id.position], session)

            ids = (RecordId(position, 0) for position in range(len(prompts)))
            programs = {id: partial(keep, id) for id in ids}
            halt = await run_programs(calling, step, [step.endpoint], programs)
            return SimpleNamespace(results=results, halt=halt)

        yield run


async def ask_once(model, prompt, session):
    try:
        reply = await session.call(model, ChatRequest([ChatMessage(role="user", content=prompt)]))
    except CallFailedError as error:
        return error.failure
    return reply.text


async def ask_thrice(model, prompt, session):
    """Each request depends on the reply before it."""
    for _ in range(3):
        prompt = await ask_once(model, f"{prompt}+", session)
    return prompt


async def comes_to_rest(endpoint):
    """The number of calls, once half a second has passed without a new one."""
    count = None
    while count != len(endpoint.calls):
        count = len(endpoint.calls)
        await asyncio.sleep(0.5)
    return count


async def test_a_repeated_step_skips_what_the_journal_has(run, endpoint):
    endpoint.script = lambda call: Fail(400) if call.prompt == "q0" else call.prompt
    model = endpoint_for(endpoint)
    first = await run(step_for(model, 5), questions(5))

    repeated = step_for(model, 5)
    assert await run(repeated, questions(5)) == first
    assert (len(endpoint.calls), repeated.done) == (5, 5)

    await run(step_for(model, 5, generation=1), questions(5))
    assert endpoint.prompts[5:] == ["q0"]


async def test_draining_finishes_the_calls_in_flight_and_repeats_none(run, endpoint):
    model = endpoint_for(endpoint, limits={"concurrency": 3})
    step = step_for(model, 10)
    endpoint.script = held_until(lambda call: step.draining.is_set())
    making = asyncio.create_task(run(step, questions(10)))
    await until(lambda: endpoint.in_flight == 3)

    step.draining.set()
    with pytest.raises(DrainedError):
        await making
    assert (len(endpoint.calls), step.done, step.all_started.is_set()) == (3, 3, False)

    await run(step_for(model, 10), questions(10))
    assert sorted(endpoint.prompts) == questions(10)


async def test_a_cancelled_step_keeps_what_it_has(run, endpoint):
    endpoint.script = held_until(lambda call: call.prompt != "q0" or call.attempt > 1)
    step = step_for(endpoint_for(endpoint), 5)
    making = asyncio.create_task(run(step, questions(5)))
    await until(lambda: step.done == 4 and len(endpoint.calls) == 5)
    assert step.all_started.is_set()

    making.cancel()
    await asyncio.wait([making])
    await run(step_for(endpoint_for(endpoint), 5), questions(5))

    assert endpoint.prompts[5:] == ["q0"]


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 0.5}])
@pytest.mark.parametrize("collection", [JOURNAL, POOLS])
async def test_no_call_starts_while_it_cannot_be_saved_or_the_lease_has_lapsed(
    run, store, endpoint, collection
):
    endpoint.delay = 0.02
    step = step_for(endpoint_for(endpoint, limits={"concurrency": 2}), 200)
    making = asyncio.create_task(run(step, questions(200)))
    await until(lambda: endpoint.calls)

    watch = Watch(store)
    watch.away.add(collection)
    assert await comes_to_rest(endpoint) < 100

    endpoint.delay = 0
    watch.away.clear()
    assert len((await making).results) == len(endpoint.calls) == 200


async def test_a_killed_predecessors_share_does_not_delay_an_embedded_store(run, store, endpoint):
    limits = PoolLimits(concurrency=16)
    lease = Lease(
        process="killed", limits=limits, demand=16, slots=16, expires_at=time.time() + 1e6
    )
    pools = Collection(store, POOLS, PoolRecord)
    await pools.add(PoolRecord(name="pool", leases={"killed": lease}))

    made = await run(step_for(endpoint_for(endpoint), 1), ["q"])

    assert made.results[0, 0] == "q"
    while (await pools.get("pool")).leases:  # and its own share is handed back
        await asyncio.sleep(0.01)


async def test_slots_go_round_the_workspaces_then_their_runs(run, endpoint):
    go = threading.Event()
    endpoint.script = held_until(lambda call: go.is_set())
    model = endpoint_for(endpoint, limits={"concurrency": 1})
    steps = {
        "late": step_for(model, 30, workspace="busy", run="one", chunk=1),
        "early": step_for(model, 30, workspace="busy", run="one"),
        "other": step_for(model, 30, workspace="busy", run="two"),
        "quiet": step_for(model, 30, workspace="quiet"),
    }
    making = asyncio.gather(*(run(steps[n], questions(30, n)) for n in steps))
    await comes_to_rest(endpoint)
    go.set()
    await making

    turns = [prompt.rstrip("0123456789") for prompt in endpoint.prompts[4:44]]
    assert [turns.count(name) for name in steps] == [0, 10, 10, 20]


async def test_a_stopped_model_is_not_called_by_its_other_steps_until_a_retry(run, endpoint):
    endpoint.script = lambda call: Fail(402, "no credit")
    model = endpoint_for(endpoint)
    await run(step_for(model, 1), ["first"])
    await comes_to_rest(endpoint)

    later = await run(step_for(model, 1, chunk=1), ["later"])
    await run(step_for(model, 1, chunk=1, generation=1), ["retried"])

    assert (later.results, later.halt.reason) == ({}, "HTTP 402: no credit")
    assert endpoint.prompts == ["first", "retried"]


async def test_old_journal_pages_expire(run, store, endpoint):
    await run(step_for(endpoint_for(endpoint), 1), ["q"])

    await expire(store, JOURNAL, keep_days=30, day=today() + 29)
    assert await store.scan(JOURNAL, Selection(), 1)
    await expire(store, JOURNAL, keep_days=30, day=today() + 31)
    assert not await store.scan(JOURNAL, Selection(), 1)


async def test_a_repeated_step_goes_on_from_the_last_call_that_it_recorded(run, endpoint):
    endpoint.script = held_until(lambda call: call.prompt != "q+++" or call.attempt > 1)
    model = endpoint_for(endpoint)
    making = asyncio.create_task(run(step_for(model, 1), ["q"], ask_thrice))
    await until(lambda: len(endpoint.calls) == 3)
    making.cancel()
    await asyncio.wait([making])

    made = await run(step_for(model, 1), ["q"], ask_thrice)

    assert made.results == {(0, 0): "q+++"}
    assert endpoint.prompts == ["q+", "q++", "q+++", "q+++"]


async def test_a_recorded_reply_is_only_for_the_request_that_it_answered(run, endpoint):
    model = endpoint_for(endpoint)
    await run(step_for(model, 1), ["one question"])

    made = await run(step_for(model, 1), ["another"])

    assert made.results == {(0, 0): "another"}


async def test_a_spent_budget_leaves_few_programs_half_done_and_they_go_on(run, endpoint):
    model = endpoint_for(endpoint, limits={"concurrency": 4})
    prompts = questions(100)

    paused = await run(step_for(model, 100, budget={"calls": 150}), prompts, ask_thrice)

    begun = {prompt.rstrip("+") for prompt in endpoint.prompts}
    assert (paused.halt.kind, len(endpoint.calls)) == ("budget", 150)
    assert len(begun) - len(paused.results) <= 4 + 1

    await comes_to_rest(endpoint)
    done = await run(step_for(model, 100, generation=1), prompts, ask_thrice)
    assert (len(done.results), len(endpoint.calls)) == (100, 300)


async def test_a_long_chunk_has_few_programs_live(run, endpoint):
    live, most = set(), 0

    async def counted(model, prompt, session):
        nonlocal most
        live.add(prompt)
        most = max(most, len(live))
        await ask_once(model, prompt, session)
        live.remove(prompt)

    await run(step_for(endpoint_for(endpoint), 500), questions(500), counted)

    assert (len(endpoint.calls), most) == (500, 4 * 16)


async def test_a_program_that_crashes_fails_its_step_and_frees_its_slots(run, endpoint):
    async def crashing(model, prompt, session):
        raise KeyError(await ask_once(model, prompt, session))

    model = endpoint_for(endpoint, limits={"concurrency": 2})
    with pytest.raises(KeyError):
        await run(step_for(model, 50), questions(50), crashing)

    assert len((await run(step_for(model, 50), questions(50))).results) == 50

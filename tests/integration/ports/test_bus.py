import asyncio

import pytest

from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.platform.ports.bus import MAX_MESSAGE_BYTES

PATIENT = 30
SHORT_LEASE = pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 0.2}], ids=[""])
LONG_LEASE = pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 600}], ids=[""])


@pytest.fixture
def bus(backends):
    return backends.bus


async def echo(body):
    return body


async def test_a_request_of_any_allowed_size_gets_its_reply(bus):
    async with bus.responding("evalbus.ask.Echo", echo):
        for body in (b"", "你好".encode(), b"x" * MAX_MESSAGE_BYTES):
            assert await bus.request("evalbus.ask.Echo", body, PATIENT) == body


async def test_a_request_without_a_responder_is_unavailable(bus):
    async with bus.responding("evalbus.ask.Echo", echo):
        pass
    with pytest.raises(UnavailableError, match="not running"):
        await bus.request("evalbus.ask.Echo", b"", PATIENT)


async def test_a_responder_finishes_although_its_asker_gave_up(bus):
    go_on, finished = asyncio.Event(), []

    async def slow(body):
        await go_on.wait()
        finished.append(body)
        return body

    async with bus.responding("evalbus.ask.Slow", slow):
        with pytest.raises(UnavailableError, match="in time"):
            await bus.request("evalbus.ask.Slow", b"late", 0.05)
        go_on.set()
    assert finished == [b"late"]


async def test_requests_are_answered_side_by_side_and_each_once(bus):
    everyone, seen = asyncio.Barrier(20), []

    async def meet(body):
        seen.append(body)
        await everyone.wait()
        return body

    bodies = [b"%02d" % number for number in range(20)]
    async with bus.responding("evalbus.ask.Meet", meet), bus.responding("evalbus.ask.Meet", meet):
        asked = [bus.request("evalbus.ask.Meet", body, PATIENT) for body in bodies]
        assert await asyncio.gather(*asked) == bodies
    assert sorted(seen) == bodies


async def test_leaving_waits_for_the_requests_in_hand(bus):
    arrived = asyncio.Event()

    async def slow(body):
        arrived.set()
        await asyncio.sleep(0.1)
        return body

    async with bus.responding("evalbus.ask.Slow", slow):
        reply = asyncio.create_task(bus.request("evalbus.ask.Slow", b"kept", PATIENT))
        await arrived.wait()
    assert await reply == b"kept"


@LONG_LEASE
async def test_queues_are_first_in_first_out_and_apart(bus):
    assert await bus.peek("runner") is None
    for body in (b"1", b"2", b"2"):
        await bus.enqueue("runner", body)
    assert await bus.take("scorer", 0.05) is None
    for body in (b"1", b"2", b"2"):
        assert await bus.peek("runner") == body
        assert (await bus.take("runner", PATIENT)).body == body
    assert await bus.peek("runner") is None
    assert await bus.take("runner", 0.05) is None


@LONG_LEASE
async def test_a_message_is_taken_out_of_the_middle_once(bus):
    for body in (b"1", b"2", b"3", b"4"):
        await bus.enqueue("runner", body)
    await bus.take("runner", PATIENT)
    waiting = await bus.waiting("runner")
    assert [message.body for message in waiting] == [b"2", b"3", b"4"]

    rivals = [bus.take_out("runner", waiting[1]) for _ in range(3)]
    assert sorted(await asyncio.gather(*rivals)) == [False, False, True]
    assert [(await bus.take("runner", PATIENT)).body for _ in range(2)] == [b"2", b"4"]
    assert await bus.waiting("runner") == []


@SHORT_LEASE
async def test_a_message_comes_again_until_it_is_acked(bus):
    await bus.enqueue("runner", b"step")
    await bus.take("runner", PATIENT)
    again = await bus.take("runner", PATIENT)
    assert again.body == b"step"
    await again.ack()
    assert await bus.take("runner", 0.5) is None


@pytest.mark.parametrize("setting_overrides", [{"lease_seconds": 1.5}], ids=[""])
async def test_a_kept_message_outlasts_its_lease(bus):
    await bus.enqueue("runner", b"step")
    delivery = await bus.take("runner", PATIENT)
    other_worker = asyncio.create_task(bus.take("runner", 1.8))
    while not other_worker.done():
        await delivery.keep()
        await asyncio.sleep(0.05)
    assert other_worker.result() is None


@LONG_LEASE
async def test_takes_that_time_out_or_are_cancelled_strand_no_message(bus):
    for number in range(30):
        taking = asyncio.create_task(bus.take("runner", 0.002 if number % 2 else 1))
        await asyncio.sleep(number / 10_000)
        sending = asyncio.create_task(bus.enqueue("runner", b"%d" % number))
        await asyncio.sleep(number % 3 / 2_000)
        taking.cancel()
        delivery, _ = await asyncio.gather(taking, sending, return_exceptions=True)
        if delivery is None or taking.cancelled():
            delivery = await bus.take("runner", PATIENT)
        assert delivery.body == b"%d" % number
        await delivery.ack()


async def test_a_cancellation_is_never_swallowed(bus):
    async def keep_asking():
        while True:
            await bus.request("evalbus.ask.Echo", b"", PATIENT)

    async with bus.responding("evalbus.ask.Echo", echo):
        for turn in range(200):
            asker = asyncio.create_task(keep_asking())
            await asyncio.sleep(turn / 100_000)
            asker.cancel()
            await asyncio.wait([asker], timeout=PATIENT)
            assert asker.cancelled()

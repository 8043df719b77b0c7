"""The SDK while the way to the gateway breaks."""

import asyncio
from itertools import islice

import pytest
from yarl import URL

import evalbus
from evalbus import Client
from tests.support.evals import run_eval, sdk

ROWS = [{"reference": "a", "answer": "a"}]
SPEC = {
    "models": [{"name": "old", "protocol": "offline"}],
    "tasks": [{"name": "quiz", "files": ["quiz.jsonl"], "metrics": ["accuracy"]}],
}


class Relay:
    """Passes connections on to the gateway. `cut` says which replies never arrive."""

    def __init__(self, gateway):
        self.cut = lambda reply: False
        self._gateway = URL(gateway)

    async def connect(self, reader, writer):
        replies, requests = await asyncio.open_connection(self._gateway.host, self._gateway.port)
        await asyncio.gather(
            self._copy(reader, requests, lambda request: False),
            self._copy(replies, writer, lambda reply: self.cut(reply)),
            return_exceptions=True,
        )

    def cut_once(self, marker):
        def cut(reply):
            if marker in reply:
                self.cut = lambda reply: False
            return marker in reply

        self.cut = cut

    async def _copy(self, reader, writer, cut):
        try:
            while (data := await reader.read(1 << 16)) and not cut(data):
                writer.write(data)
        finally:
            writer.close()


@pytest.fixture
async def relay(embedded_platform):
    relay = Relay(embedded_platform.url)
    async with await asyncio.start_server(relay.connect, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with Client(url, embedded_platform.admin_token, patience=2) as relay.client:
            yield relay


async def test_a_post_whose_reply_was_lost_happens_once(embedded_platform, relay):
    relay.cut_once(b"201 Created")
    made = await asyncio.to_thread(relay.client.tokens.create, "ci", "developer")
    assert (await sdk(embedded_platform, made.token).account.get()).name == "ci"


async def test_an_upload_is_sent_again_from_its_start(relay, tmp_path):
    (tmp_path / "rows.csv").write_text("input\none\ntwo\n")
    relay.cut_once(b"200 OK")
    dataset = await asyncio.to_thread(relay.client.datasets.upload, "rows", tmp_path / "rows.csv")
    assert dataset.rows == 2


async def test_a_broken_event_stream_goes_on_where_it_stopped(embedded_platform, relay):
    await run_eval(embedded_platform, SPEC, {"quiz.jsonl": ROWS})
    events = relay.client.events(after="0")
    completions = (event.subject for event in events if event.type == "run.completed")
    first = await asyncio.to_thread(next, completions)

    relay.cut_once(b"run.completed")
    later = [await run_eval(embedded_platform, SPEC, {"quiz.jsonl": ROWS}) for _ in range(2)]
    following = await asyncio.to_thread(list, islice(completions, 2))
    events.close()
    assert following == [outcome.run.id for outcome in later] and first not in following


async def test_a_gateway_that_stays_away_is_an_error(relay):
    relay.cut = lambda reply: True
    with pytest.raises(evalbus.UnavailableError, match="cannot reach evalbus"):
        await asyncio.to_thread(relay.client.account.get)

"""Prints the headline figures of every completed run, from evalbus's events on JetStream.

    python examples/subscriber.py nats://127.0.0.1:4222

It needs nats-py alone. NATS remembers how far a durable consumer has read, so runs that complete
while this is stopped are printed when it starts again.
"""

import asyncio
import json
import sys
from contextlib import suppress
from typing import Any

import nats


async def main(url: str) -> None:
    async with await nats.connect(url, max_reconnect_attempts=-1) as client:
        subscription = await client.jetstream().pull_subscribe(
            "evalbus.events.*.run.completed", durable="example-subscriber", stream="EVALBUS_EVENTS"
        )
        print("Waiting for runs to complete.", flush=True)
        # An event may come twice. A real subscriber keeps these ids with the work that it did.
        seen: set[str] = set()
        while True:
            with suppress(TimeoutError):
                [message] = await subscription.fetch(timeout=2)
                event = json.loads(message.data)
                if event["id"] not in seen:
                    show(event["data"])
                    seen.add(event["id"])
                await message.ack_sync()


def show(run: dict[str, Any]) -> None:
    for line in run["summary"]["headlines"]:
        print(run["id"], line["model"], line["task"], line["figure"], line["value"], flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

"""Prints a run's events as the read-only NATS user gets them, and what that user is refused."""

import asyncio
import json
import os
import sys

import nats

URL = "nats://nats.evalbus.svc:4222"
STREAM = "EVALBUS_EVENTS"


async def make_the_consumer():
    password = os.environ["EVALBUS_NATS_PASSWORD"]
    async with await nats.connect(URL, user="evalbus", password=password) as operator:
        await operator.jetstream().add_consumer(STREAM, durable_name="subscriber")


async def read(run):
    types, refused = [], []

    async def note(error):
        refused.append(str(error))

    client = await nats.connect(
        URL,
        user="subscriber",
        password=os.environ["SUBSCRIBER_PASSWORD"],
        inbox_prefix="_INBOX_subscriber",
        error_cb=note,
    )
    async with client:
        await client.subscribe("evalbus.>")
        await client.publish("evalbus.events.default.run.completed", b"{}")
        consumer = await client.jetstream().pull_subscribe_bind(
            "subscriber", STREAM, inbox_prefix=b"_INBOX_subscriber."
        )
        while "run.completed" not in types:
            [message] = await consumer.fetch(1, timeout=60)
            event = json.loads(message.data)
            if event["subject"] == run:
                types.append(event["type"])
            await message.ack()
    return {"types": types, "refused": refused}


if __name__ == "__main__":
    asyncio.run(make_the_consumer())
    print(json.dumps(asyncio.run(read(sys.argv[1]))))

"""A platform team's path, from a new model to a leaderboard, and its subscriber to the results."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from evalbus import ConflictError
from evalbus.launcher import launched
from tests.support.evals import client_for, finish, run_eval

SUBSCRIBER = Path(__file__).parents[2] / "examples" / "subscriber.py"


async def test_from_a_new_model_to_the_leaderboard(platform, endpoint, tmp_path):
    def add(call):
        is_sum = call.model == "adder" and call.prompt.startswith("Add: ")
        return str(sum(map(int, call.prompt.split()[1:]))) if is_sum else "0"

    endpoint.script = add
    sums = tmp_path / "sums.csv"
    sums.write_text("question,answer\n" + "".join(f"{n} 1,{n + 1}\n" for n in range(20)))
    with client_for(platform) as client:
        await asyncio.to_thread(walk, client, endpoint, sums)


def walk(client, endpoint, sums):
    for name in ("guesser", "adder"):
        assert client.models.create(endpoint.model(name, api_key="sk-hush")).api_key == "***"
    assert client.models.test("adder").answer == "0"
    client.prompts.create({"name": "add", "user": "Add: {{ input }}"})
    assert client.datasets.upload("sums", sums).rows == 20
    task = {"name": "sums", "dataset": "sums", "metrics": ["number"]}
    client.benchmarks.create({"name": "maths", "tasks": [task]})
    spec = {"benchmark": "maths", "models": ["guesser", "adder"], "prompt": {"name": "add"}}

    draft = finish(client, client.runs.create(spec).id)
    assert draft.figure("number.accuracy", "adder").value == 1
    assert list(client.benchmarks.leaderboard("maths")) == []

    assert client.benchmarks.publish("maths").status == "published"
    with pytest.raises(ConflictError):
        client.benchmarks.update("maths", {"name": "maths", "tasks": [task | {"metrics": ["f1"]}]})
    assert list(client.benchmarks.leaderboard("maths")) == []

    run = finish(client, client.runs.create(spec).id).run
    rows = client.benchmarks.leaderboard("maths")
    assert [(row.rank, row.model, row.value, row.run) for row in rows] == [
        (1, "adder", 1, run.id),
        (2, "guesser", 0, run.id),
    ]
    changes = (each for each in client.events(after="0") if each.type == "leaderboard.changed")
    assert next(changes).data.run == run.id


async def test_a_subscriber_that_was_down_during_a_run_gets_its_result(real_settings):
    task = {"name": "quiz", "files": ["quiz.jsonl"], "metrics": ["accuracy"]}
    spec = {"models": [{"name": "old", "protocol": "offline"}], "tasks": [task]}
    rows = [{"reference": "yes", "answer": answer} for answer in ("yes", "no")]
    async with launched(real_settings) as platform:
        async with subscriber(real_settings.nats_url):
            pass
        outcome = await run_eval(platform, spec, {"quiz.jsonl": rows})
        async with subscriber(real_settings.nats_url) as output:
            line = await output.readline()
    assert line.decode().split() == [outcome.run.id, "old", "quiz", "accuracy.accuracy", "0.5"]


@asynccontextmanager
async def subscriber(url):
    process = await asyncio.create_subprocess_exec(
        sys.executable, SUBSCRIBER, url, stdout=subprocess.PIPE
    )
    try:
        assert await process.stdout.readline() == b"Waiting for runs to complete.\n"
        yield process.stdout
    finally:
        process.kill()
        await process.wait()

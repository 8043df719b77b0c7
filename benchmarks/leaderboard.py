"""What a new entrant costs on a large leaderboard, against a small one."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Finding, cpu_seconds
from devstack.cluster import Cluster
from evalbus import Client

_SIZES = (10, 100)
_TASKS = 57
_SAMPLES = 100


def leaderboard(bench: Bench) -> Iterator[Finding]:
    with bench.cluster() as cluster, Client(cluster.url, cluster.admin_token) as client:
        client.datasets.upload("answers", _answers(bench.new_folder()))
        task = {"dataset": "answers", "metrics": ["accuracy"]}
        tasks = [task | {"name": f"t{number}"} for number in range(_TASKS)]
        client.benchmarks.create({"name": "board", "tasks": tasks})
        client.benchmarks.publish("board")
        costs, entered = [], 0
        for size in _SIZES:
            _cost_of_entering(cluster, client, range(entered, size - 2))
            entered = size + 1
            around = range(size - 2, entered)
            costs.append(
                median(_cost_of_entering(cluster, client, range(n, n + 1)) for n in around)
            )
    small, large = costs
    detail = f"{large:.2f} s of CPU with {_SIZES[1]} entrants, {small:.2f} s with {_SIZES[0]}"
    yield Finding("A new entrant on a large board", large / small, detail, at_most=12)


def _answers(folder: Path) -> Path:
    """A column for each entrant."""
    draw, path = random.Random(0), folder / "answers.jsonl"
    with path.open("w") as file:
        for _ in range(_SAMPLES):
            answers = {f"m{n}": draw.choice("AAB") for n in range(_SIZES[1] + 1)}
            file.write(json.dumps({"reference": "A", **answers}) + "\n")
    return path


def _cost_of_entering(cluster: Cluster, client: Client, entrants: range) -> float:
    """The CPU of all services for the first reading of the board after their runs."""
    models = [{"name": f"m{n}", "protocol": "offline", "field": f"m{n}"} for n in entrants]
    for run in [client.runs.create({"models": [each], "benchmark": "board"}) for each in models]:
        assert client.runs.wait(run.id).status == "completed"
    before = sum(map(cpu_seconds, cluster.processes))
    assert len(list(client.benchmarks.leaderboard("board"))) == entrants.stop
    return sum(map(cpu_seconds, cluster.processes)) - before

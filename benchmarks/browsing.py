"""The console's page of samples on a run of a million answers, against one of a thousand."""

import json
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import httpx

from benchmarks.bench import Bench, Finding
from devstack.cluster import Cluster

SMALL, LARGE = 1000, 1_000_000
_MODELS = ("a", "b")
_ROUNDS = 9
_PAGES = {
    "Sorted by a figure": "sort=-rouge.rouge_l",
    "Sorted by one model's figure": "sort=rouge.rouge_l&sort_model=b",
    "Filtered by a figure": "only=wrong&figure=rouge.rouge_l",
    "Filtered by a cause": "cause=unread",
    "Filtered by a cause, and sorted": "cause=unread&sort=-number.accuracy",
    "Sorted by length, so that its rows lie far apart": "sort=-length",
}
_SEARCH = "search=shelf+77"
_SEARCH_IN_VAIN = "search=nowhere"


def browsing(bench: Bench) -> Iterator[Finding]:
    with bench.cluster() as cluster, _signed_in(cluster) as console:
        first, small, large = (_run(bench, cluster, size) for size in (SMALL, SMALL, LARGE))

        def seconds(run: str, query: str, has_rows: bool = True) -> float:
            started = time.perf_counter()
            page = console.get(f"/console/w/default/runs/{run}/samples?{query}")
            assert ("data-row" in page.raise_for_status().text) == has_rows, query
            return time.perf_counter() - started

        for query in _PAGES.values():  # The gateway loads its modules and templates.
            seconds(first, query)
        for work, query in _PAGES.items():
            rounds = [(seconds(small, query), seconds(large, query)) for _ in range(1 + _ROUNDS)]
            later = [median(times) for times in zip(*rounds[1:], strict=True)]
            for when, (few, many) in (("first time", rounds[0]), ("later", later)):
                detail = f"{many * 1000:.0f} ms, and {few * 1000:.0f} ms on {SMALL:,} answers"
                yield Finding(f"{work}, {LARGE:,} answers, {when}", many / few, detail, at_most=3)
        hits, whole = seconds(large, _SEARCH), seconds(large, _SEARCH_IN_VAIN, has_rows=False)
        detail = f"{hits * 1000:.0f} ms, and {whole:.1f} s to read them all"
        yield Finding("A search's first hits, against all", hits / whole, detail, at_most=0.1)


def _signed_in(cluster: Cluster) -> httpx.Client:
    with httpx.Client(base_url=cluster.url, trust_env=False) as guest:
        csrf = re.findall(r'name="_csrf" value="(\w+)"', guest.get("/console/sign-in").text)[0]
        form = {"_csrf": csrf, "_intent": "token", "token": cluster.admin_token}
        guest.post("/console/sign-in", data=form)
        return httpx.Client(
            base_url=cluster.url, cookies=guest.cookies, timeout=120, trust_env=False
        )


def _run(bench: Bench, cluster: Cluster, answers: int) -> str:
    folder = bench.new_folder()
    rows = _rows(folder / "rows.jsonl", answers // len(_MODELS))
    spec = {
        "models": [{"name": name, "protocol": "offline", "field": name} for name in _MODELS],
        "tasks": [{"name": "t", "files": [str(rows)], "metrics": ["number", "rouge"]}],
    }
    (file := folder / "eval.json").write_text(json.dumps(spec))
    return str(json.loads(bench.command(["run", file, "--json"], cluster).output)["id"])


def _rows(path: Path, samples: int) -> Path:
    """One answer in ten has no number. A few are far longer than the others."""
    draw = random.Random(0)
    with path.open("w") as file:
        for number in range(samples):
            row = {"input": f"Shelf {number} holds six boxes of seven parts. How many parts?"}
            row |= {"reference": "42", "category": f"aisle {number % 8}"}
            for model in _MODELS:
                [said] = draw.choices(["42", "41", "many"], [6, 3, 1])
                row[model] = "Well, " * int(draw.expovariate(0.5)) + said
            file.write(json.dumps(row) + "\n")
    return path

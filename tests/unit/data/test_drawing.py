"""`sample` draws in proportion from each category, and whole clusters."""

from collections import Counter

import pytest

from evalbus_scorer.datasets import ingest
from tests.support.preparing import plan, task

ROWS = [
    {"input": str(n), "reference": "x", "category": "abbbcccccc"[n // 20], "topic": n // 5}
    for n in range(200)
]


@pytest.fixture(autouse=True)
def _many_pages(monkeypatch):
    monkeypatch.setattr(ingest, "PAGE_ROWS", 7)


async def drawn(bench, rows=ROWS, fields=None, **run):
    return (await bench.prepare_rows(rows, run=run, fields=fields or {})).samples


@pytest.mark.parametrize("seed", range(5))
async def test_each_category_gives_its_share(bench, seed):
    samples = await drawn(bench, sample=50, seed=seed)
    assert Counter(sample.category for sample in samples) == {"a": 5, "b": 15, "c": 30}
    assert [sample.position for sample in samples] == list(range(50))
    assert all(int(sample.id) == int(sample.input) + 1 for sample in samples)


async def test_the_seed_decides_and_a_larger_sample_holds_a_smaller(bench):
    async def ids(**run):
        return {sample.id for sample in await drawn(bench, **run)}

    first = await ids(sample=30)
    assert first == await ids(sample=30) != await ids(sample=30, seed=1)
    assert first < await ids(sample=31) < await ids(sample=999) == await ids()


async def test_clusters_are_drawn_whole(bench):
    samples = await drawn(bench, fields={"cluster": "topic"}, sample=48)
    assert list(Counter(sample.cluster for sample in samples).values()) == [5] * 10


async def test_small_categories_are_not_crowded_out(bench):
    rows = [row | {"category": "large" if n < 100 else str(n)} for n, row in enumerate(ROWS)]
    draws = [await drawn(bench, rows, sample=40, seed=seed) for seed in range(10)]
    large = sum(sample.category == "large" for samples in draws for sample in samples)
    assert 0.42 < large / 400 < 0.58


async def test_the_categories_may_come_from_an_adapter(bench):
    source = "def adapt_row(row):\n    return {**row, 'category': int(row['input']) % 4}"
    adapter = {"name": "a", "source": source}
    samples = (await bench.prepare_rows(ROWS, run={"sample": 20}, adapter=adapter)).samples
    assert Counter(sample.category for sample in samples) == dict.fromkeys("0123", 5)


async def test_a_limit_names_the_files_and_categories_that_it_leaves_out(bench):
    files = [await bench.upload(ROWS[:80], "one.jsonl"), await bench.upload(ROWS[80:], "two.jsonl")]
    categories, names = (await bench.prepare(plan(task(*files), limit=20))).task.notes
    assert "'b', 'c'" in categories and "`sample: 20`" in categories and "'two.jsonl'" in names

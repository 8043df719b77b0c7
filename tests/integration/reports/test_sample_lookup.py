"""The lookup that a report stores, against plain Python over the report's own lines."""

import math
import random
from statistics import fmean

import pytest

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.marking import Marker
from evalbus_shared.domain.sample_lines import SampleFilter, StoredSample
from tests.integration.reports.specs import ACCURACY, offline, run, task
from tests.integration.reports.test_samples import every_page, results_of
from tests.support.evals import run_eval
from tests.support.watching import Watch

SLIPS = """
def score(row, answer):
    slips = len(answer) % 11
    return {"count": slips, "cause": f"kind {slips % 3}"} if slips else {"count": 0}
"""
BY_SLIPS = {"label": "slips", "adapter": {"source": SLIPS}, "better": "lower", "range": [0, 10]}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("evalbus_reporter.report.gathering.pages._PAGE_BYTES", 5000)
    monkeypatch.setattr("evalbus_shared.views.lookup._FIRST_BLOCK", 8)


def rows_of(count, draw):
    def answer():
        return draw.choice(["yes", "no" * draw.randrange(9), "maybe"])

    rows = [{"input": f"q{n}", "reference": "yes", "category": f"c{n % 3}"} for n in range(count)]
    rows = [row | {"a": [answer(), answer()], "b": [answer(), answer()]} for row in rows]
    return [row | {"b": None} if number % 17 == 3 else row for number, row in enumerate(rows)]


def fitting(samples, wanted, report):
    """Pairs of a sample and an answer, marked one sample at a time."""
    for stored in samples:
        sample = StoredSample.decode(stored.model_dump_json(exclude_defaults=True))
        if wanted.figure:
            if wanted.figure not in report.task(sample.task).figures:
                continue
            Marker.of(report, wanted).mark(sample)
        for answer in sample.answers:
            is_so = {"wrong": answer.wrong, "failed": answer.failed, None: True}
            causes = {(label, why.cause) for label, why in answer.explanations.items()}
            label = wanted.figure and wanted.figure.partition(".")[0]
            if (
                is_so.get(wanted.only, sample.disagreeing)
                and wanted.model in (None, answer.model)
                and wanted.category in (None, sample.category)
                and (not wanted.cause or (label or "slips", wanted.cause) in causes)
            ):
                yield sample, answer


def key_of(answer, sort):
    value = answer.measure(sort.lstrip("-")) if sort else 0
    return math.inf if value is None else -value if sort and sort[0] == "-" else value


def mean_key_of(sample, sort, model):
    keys = [key_of(answer, sort) for answer in sample.answers if model in (None, answer.model)]
    return fmean([key for key in keys if key != math.inf] or [math.inf])


async def test_it_finds_what_reading_every_sample_would(embedded_platform):
    draw = random.Random(0)
    tasks = [task(name="plain"), task(name="both", metrics=["accuracy", BY_SLIPS])]
    spec = {"models": offline("a", "b"), "tasks": tasks, "repeats": 2, "max_errors": 1}
    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": rows_of(60, draw)})
    results = await results_of(embedded_platform, outcome)
    samples = await every_page(results.samples, SampleFilter(), 200)
    choices = {
        "model": [None, None, "b"],
        "category": [None, None, "c1"],
        "only": [None, "wrong", "wrong", "disagreeing", "failed"],
        "figure": [None, ACCURACY, "slips.count", "slips.count"],
        "cause": [None, None, None, "kind 1"],
        "sort": [None, "slips.count", "-slips.count", f"-{ACCURACY}", "length"],
    }
    sizes = []
    for _ in range(40):
        wanted = SampleFilter(**{name: draw.choice(values) for name, values in choices.items()})
        pairs = list(fitting(samples, wanted, outcome.report))
        in_order = sorted(pairs, key=lambda pair: key_of(pair[1], wanted.sort))
        by_means = sorted(pairs, key=lambda pair: mean_key_of(pair[0], wanted.sort, wanted.model))
        ids = list(dict.fromkeys((sample.task, sample.id) for sample, _ in by_means))

        lines = await every_page(results.lines, wanted, 70)
        shown = await every_page(results.samples, wanted, 25)

        found = [(line.task, line.id, line.model, line.repeat, line.wrong) for line in lines]
        assert found == [(s.task, s.id, a.model, a.repeat, a.wrong) for s, a in in_order], wanted
        assert [(each.task, each.id) for each in shown] == ids, wanted
        assert (await results.samples(wanted, None, 1)).total == len(ids), wanted
        sizes.append(len(ids))
    assert sum(size > 25 for size in sizes) > 5

    wanted = SampleFilter(only="wrong", model="a", sort="-length")
    chosen = await every_page(results.samples, wanted.model_copy(update={"sort": None}), 200)
    by_b = await every_page(lambda *page: results.samples(*page, sort_model="b"), wanted, 25)
    assert by_b == sorted(chosen, key=lambda s: mean_key_of(s, "-length", "b"))
    for sort, model, problem in ((None, "a", "needs `sort`"), ("length", "c", "one of: a, b")):
        with pytest.raises(InvalidInputError, match=f"sort_model: .*{problem}"):
            await results.samples(SampleFilter(sort=sort), None, 5, model)


async def test_the_first_page_of_an_order_or_a_filter_reads_only_its_own_samples(embedded_platform):
    rows = [{"input": "?" * 500, "reference": "yes", "a": "n" * (n * 7 % 400)} for n in range(400)]
    outcome = await run(embedded_platform, offline("a"), rows, {"metrics": ["accuracy", BY_SLIPS]})
    results = await results_of(embedded_platform, outcome)
    watch = Watch(results.blobs)
    for keys in (
        {"sort": "-length"},
        {"sort": "slips.count", "cause": "kind 2"},
        {"only": "wrong", "figure": "slips.count"},
        {"cause": "kind 1"},
    ):
        watch.operations.clear()
        page = await results.samples(SampleFilter(**keys), None, 3)
        read = [each for each in watch.operations if each.target.endswith(".jsonl")]
        assert (len(page.items), page.total > 50, 0 < len(read) <= 4) == (3, True, True), keys

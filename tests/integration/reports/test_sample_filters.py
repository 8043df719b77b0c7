"""Filters, paging and exports over stored pages, against plain Python over the same lines."""

import csv
import io
import random
from dataclasses import dataclass
from statistics import fmean

import openpyxl
import pyarrow.parquet
import pytest

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.report import SampleIndex
from evalbus_shared.domain.sample_lines import SampleFilter, SampleResult
from evalbus_shared.platform.store import storage
from evalbus_shared.views import exports, reader
from evalbus_shared.views.reader import Results
from evalbus_shared.views.selection import pack
from tests.integration.reports.specs import ACCURACY, offline, quiz, run
from tests.integration.reports.test_samples import every_page, results_of
from tests.support.watching import Watch

SAMPLES, PER_PAGE = 120, 10
WORDS = ["Straße", "北京大学", 'a "b"\n', "50%.*", "plain"]


def sample(number, draw):
    def answer(model):
        score = draw.choice([0, 0.5, 1, None])
        if score is None:
            return {"model": model, "error": "HTTP 500"}
        cause = None if score else draw.choice(["unread", "syntax error"])
        return {
            "model": model,
            "answer": draw.choice(WORDS) + "." * draw.randrange(5),
            "scores": {"accuracy": {"accuracy": score}},
            "wrong": not score,
            "usage": {"latency": draw.choice([None, draw.random()])},
            "explanations": {"accuracy": {"read": "=1+1", "cause": cause, "reason": "unread"}},
        }

    text = f"question {number}; {draw.choice(WORDS)}"
    return SampleResult(
        task="quiz",
        id=str(number),
        position=number,
        input=text if number % 2 else [{"role": "user", "content": text}],
        answers=[answer("a"), answer("b")],
        row={"model": "=x", "whole": number, "part": number or 0.5, "flag": True, "big": 2**70}
        | ({"mixed": [1, "one", {"k": 1}][number % 3]} if number > 100 else {}),
    )


@dataclass
class Stored:
    results: Results
    lines: list
    watch: Watch

    async def pages_read(self, reading):
        self.watch.operations.clear()
        page = await reading
        return page, sum("/page-" in each.target for each in self.watch.operations)

    async def exported(self, form, **wanted):
        blocks = exports.export(self.results, SampleFilter(**wanted), form)
        return [block async for block in blocks]


@pytest.fixture
async def stored(embedded_platform, endpoint):
    """A real report, with other samples in small pages and, as from release 2, no lookup."""
    outcome = await run(embedded_platform, [*offline("a"), endpoint.model("b")], quiz(2, a=bool))
    results, draw = await results_of(embedded_platform, outcome), random.Random(0)
    samples = [sample(number, draw) for number in range(SAMPLES)]
    pages = {f"{outcome.run.id}/page-{start}": start for start in range(0, SAMPLES, PER_PAGE)}
    for key, start in pages.items():
        texts = (each.model_dump_json() + "\n" for each in samples[start : start + PER_PAGE])
        await results.blobs.put(key, "".join(texts).encode())

    def by_model(test):
        return {
            model: pack(sum(test(each.answers[place]) << each.position for each in samples))
            for place, model in enumerate("ab")
        }

    index = SampleIndex(
        pages=list(pages),
        starts=list(pages.values()),
        tasks={"quiz": pack(2**SAMPLES - 1)},
        categories={},
        disagreeing=pack(0),
        answered=by_model(lambda answer: True),
        wrong=by_model(lambda answer: answer.wrong),
        failed=by_model(lambda answer: answer.failed),
    )
    results.files.samples = await storage.write(results.blobs, "index/", index)
    lines = [line async for line in results.all_lines(SampleFilter())]
    return Stored(results, lines, Watch(results.blobs))


def expected(lines, model=None, only=None, cause=None, search=None, sort=None, figure=None):
    def fits(line):
        asked = line.input if isinstance(line.input, str) else line.input[0]["content"]
        return (
            model in (None, line.model)
            and (only is None or line.wrong)
            and (not cause or cause in [each.cause for each in line.explanations.values()])
            and any((search or "").casefold() in t.casefold() for t in (asked, line.answer or ""))
        )

    found = list(filter(fits, lines))
    return in_order(found, sort, lambda line: value_of(line, sort))


def expected_ids(lines, **keys):
    """A sample goes by the mean of its answers, or of one model's, whether they fit or not."""
    fitting = {line.id for line in expected(lines, **keys)}
    ids = [each for each in dict.fromkeys(line.id for line in lines) if each in fitting]

    def mean_of(sample):
        own = [line for line in lines if line.id == sample and keys["model"] in (None, line.model)]
        values = [value for line in own if (value := value_of(line, keys["sort"])) is not None]
        return fmean(values) if values else None

    return in_order(ids, keys["sort"], mean_of)


def value_of(line, sort):
    length = None if line.answer is None else len(line.answer)
    measures = {"latency": line.usage and line.usage.latency, "length": length}
    return (measures | line.flat_scores()).get(sort.lstrip("-"))


def in_order(found, sort, value):
    if not sort:
        return found
    valued = [each for each in found if value(each) is not None]
    rest = [each for each in found if value(each) is None]
    return sorted(valued, key=value, reverse=sort.startswith("-")) + rest


async def test_filters_combine_with_each_other_and_with_paging(stored, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_PAGE_BYTES", 20_000)
    draw, results = random.Random(1), stored.results
    choices = {
        "model": [None, "b"],
        "only": [None, None, "wrong"],
        "figure": [None, ACCURACY],
        "cause": [None, None, "unread", "syntax error", "none had this"],
        "search": [None, None, "STRASSE", "京大", '"B"\n', "%.*", "user", "QUESTION 11"],
        "sort": [
            None,
            None,
            *(s + key for s in ("", "-") for key in (ACCURACY, "latency", "length")),
        ],
    }
    sizes = []
    for _ in range(40):
        keys = {name: draw.choice(values) for name, values in choices.items()}
        wanted, lines = SampleFilter(**keys), expected(stored.lines, **keys)
        ids = expected_ids(stored.lines, **keys)

        assert await every_page(results.lines, wanted, 25) == lines, keys
        assert [line async for line in results.all_lines(wanted)] == lines, keys
        assert [each.id for each in await every_page(results.samples, wanted, 25)] == ids, keys
        first = await results.samples(wanted, None, 25)
        is_unknown = wanted.search and first.next
        assert first.total == (None if is_unknown else len(ids)), keys
        sizes.append(len(lines))
    assert sum(size > 25 for size in sizes) > 5

    with pytest.raises(InvalidInputError, match=r"sort: .* did you mean 'accuracy\.accuracy'"):
        await results.lines(SampleFilter(sort="-accuracy.acuracy"), None, 5)


async def test_no_page_reads_more_than_it_must(stored, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_PAGE_BYTES", 5000)
    results = stored.results
    for read in (results.lines, results.samples):
        page, count = await stored.pages_read(read(SampleFilter(search="question 1;"), None, 50))
        assert ({each.id for each in page.items}, count) == ({"1"}, 1)
        for wanted in (SampleFilter(sort="-length"), SampleFilter(cause="unread")):
            first = await read(wanted, None, 2)
            second, count = await stored.pages_read(read(wanted, first.next, 2))
            assert (len(second.items), count <= 3) == (2, True)

    _, count = await stored.pages_read(stored.exported("jsonl", sort="latency"))
    assert count == SAMPLES // PER_PAGE


async def test_exports_have_the_row_and_the_explanations(stored, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH_BYTES", 20_000)
    monkeypatch.setattr(exports, "_ROW_GROUP_BYTES", 10_000)
    lines = expected(stored.lines, sort="-length")

    blocks = await stored.exported("parquet", sort="-length")
    table = pyarrow.parquet.read_table(io.BytesIO(b"".join(blocks)))
    assert len(blocks) > 2
    types = {field.name: str(field.type) for field in table.schema if field.name[:4] == "row."}
    assert types == {
        **{"row.model": "string", "row.whole": "int64", "row.part": "double"},
        **{"row.flag": "bool", "row.big": "string", "row.mixed": "string"},
    }
    assert set(table["row.mixed"].to_pylist()) == {None, "1", "one", '{"k": 1}'}
    for name in ("model", "row.model", "row.whole", ACCURACY, "explanations.accuracy.cause"):
        assert table[name].to_pylist() == [line.record().get(name) for line in lines]
    nothing = b"".join(await stored.exported("parquet", cause="none had this"))
    assert pyarrow.parquet.read_table(io.BytesIO(nothing)).shape == (0, table.num_columns)

    text = b"".join(await stored.exported("csv", cause="unread")).decode("utf-8-sig")
    rows = csv.DictReader(io.StringIO(text, newline=""))
    assert {(r["row.model"], r["explanations.accuracy.read"]) for r in rows} == {("'=x", "'=1+1")}
    book = openpyxl.load_workbook(io.BytesIO(b"".join(await stored.exported("xlsx"))))
    cells = [cell for row in book.active.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells if cell.value in ("=x", "=1+1")} == {"s"}

    monkeypatch.setattr(exports, "_MOST_DETAILS", 8)
    narrow = pyarrow.parquet.read_table(io.BytesIO(b"".join(await stored.exported("parquet"))))
    assert narrow["more"].to_pylist()[-1] == '{"row.mixed": {"k": 1}}'

"""A run's samples as JSON Lines, CSV, xlsx or Parquet, streamed. Users' text stays text."""

import asyncio
import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import JsonValue

from evalbus_shared.domain import exact_json
from evalbus_shared.domain.comparing import ChangedSample
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.outputs import Rating
from evalbus_shared.domain.sample_lines import (
    Columns,
    Explanation,
    SampleFilter,
    SampleMatch,
    StoredAnswer,
    StoredLine,
    detail_columns,
    main_columns,
)
from evalbus_shared.domain.structs import whole_json
from evalbus_shared.views.reader import Results
from evalbus_shared.views.selection import Selection

with lazy_imports():
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter
    from xlsxwriter import Workbook

ExportFormat = Literal["jsonl", "csv", "xlsx", "parquet"]
Cell = str | float | None

MEDIA_TYPES: dict[ExportFormat, str] = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}

_BLOCK_BYTES = 2**20
_SHEET_ROWS = 1_048_576  # Excel's limit. It also cuts a cell at 32,767 characters.
_LOOKS_LIKE_A_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_ROW_GROUP_BYTES = 2**23
_MOST_DETAILS = 2000  # columns for `row` and `explanations`
_MORE_DETAILS = "more"  # one JSON object with those that got no column

# A column has the type that all its values have. In one of type `str`, other values become JSON.
ColumnType = type[str | float | int | bool]
_FIRST_COLUMNS: dict[str, ColumnType] = {
    **{"model": str, "task": str, "id": str, "repeat": int, "category": str},
    **{"input": str, "reference": str, "answer": str, "error": str},
}
_USAGE_COLUMNS: dict[str, ColumnType] = {
    "latency": float,
    "first_token": float,
    "input_tokens": int,
    "output_tokens": int,
}
_COLUMNS_OF_A_CHANGE = (
    *("task", "id", "category", "figure", "change", "input", "reference"),
    *("model", "answer", "score", "other_model", "other_answer", "other_score"),
    *("cause", "reason"),
)


@dataclass(frozen=True)
class _Table:
    columns: dict[str, ColumnType]
    batches: AsyncIterator[list[Columns]]

    async def cells(self) -> AsyncIterator[list[list[Cell]]]:
        """For a spreadsheet. The first row is the header."""
        rows: list[list[Cell]] = [[*self.columns]]
        async for batch in self.batches:
            yield rows + [[_cell(row.get(name)) for name in self.columns] for row in batch]
            rows = []


async def export(
    results: Results, wanted: SampleFilter, form: ExportFormat
) -> AsyncIterator[bytes]:
    """A bad filter is refused before the first block, so take that before sending headers."""
    if form == "jsonl":
        batches = results.line_batches(wanted)
        blocks = _jsonl([line.fields() for line in batch] async for batch in batches)
    else:
        blocks = _written(await _table_of_lines(results, wanted), form)
    async for block in blocks:
        yield block


def export_changes(
    batches: AsyncIterator[list[ChangedSample]], form: ExportFormat
) -> AsyncIterator[bytes]:
    """The samples on which two runs differ, each with both answers."""
    if form == "jsonl":
        return _jsonl(batches)
    columns: dict[str, ColumnType] = dict.fromkeys(_COLUMNS_OF_A_CHANGE, str)
    columns |= {"score": float, "other_score": float}

    def row_of(sample: ChangedSample) -> Columns:
        """The cause and the reason are those of the worse answer."""
        answers, text = sample.answers, sample.answer
        if sample.change == "better":
            answers, text = sample.other_answers, sample.other_answer
        given = next((each.explanations for each in answers if each.answer == text), {})
        why = given.get(label_of(sample.figure), Explanation())
        return sample.model_dump(include={*columns}) | {"cause": why.cause, "reason": why.reason}

    return _written(_Table(columns, ([*map(row_of, batch)] async for batch in batches)), form)


def _written(table: _Table, form: ExportFormat) -> AsyncIterator[bytes]:
    return {"csv": _csv, "xlsx": _xlsx, "parquet": _parquet}[form](table)


async def _jsonl(batches: AsyncIterator[Sequence[object]]) -> AsyncIterator[bytes]:
    async for batch in batches:
        text = b"".join(whole_json(line) + b"\n" for line in batch)
        # Many readers, Python's splitlines among them, would end a line at these.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), b"\\u%04x" % ord(separator))
        yield text


async def _csv(table: _Table) -> AsyncIterator[bytes]:
    encoding = "utf-8-sig"  # Without a byte order mark, Excel garbles Chinese.
    async for rows in table.cells():
        text = io.StringIO()
        csv.writer(text).writerows(map(_defused, row) for row in rows)
        yield text.getvalue().encode(encoding)
        encoding = "utf-8"


def _defused(cell: Cell) -> Cell:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = cell and isinstance(cell, str) and _LOOKS_LIKE_A_FORMULA.match(cell)
    return f"'{cell}" if is_formula and not _PLAIN_NUMBER.fullmatch(str(cell)) else cell


async def _xlsx(table: _Table) -> AsyncIterator[bytes]:
    with TemporaryDirectory(prefix="evalbus-export-") as folder:
        workbook = _Workbook(Path(folder))
        async for rows in table.cells():
            await asyncio.to_thread(workbook.add, rows)
        with (await asyncio.to_thread(workbook.close)).open("rb") as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                yield block


class _Workbook:
    """Keeps its rows on disk, and goes on in a new sheet, under the same header, when one fills."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "samples.xlsx"
        options = {"constant_memory": True, "tmpdir": str(folder), "use_zip64": True}
        self._book = Workbook(self._path, options)
        self._sheet = self._book.add_worksheet()
        self._header: list[Cell] = []
        self._rows = 0

    def add(self, rows: list[list[Cell]]) -> None:
        self._header = self._header or rows[0]
        for row in rows:
            if self._rows == _SHEET_ROWS:
                self._sheet, self._rows = self._book.add_worksheet(), 0
                self._write(self._header)
            self._write(row)

    def close(self) -> Path:
        self._book.close()
        return self._path

    def _write(self, row: list[Cell]) -> None:
        for column, cell in enumerate(row):
            if isinstance(cell, str):
                self._write_text(column, cell)
            elif cell is not None:
                self._sheet.write_number(self._rows, column, cell)
        self._rows += 1

    def _write_text(self, column: int, text: str) -> None:
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter takes such a string for its own markup, and would not escape it.
            self._sheet.write_rich_string(self._rows, column, text[0], text[1], text[2:32_767])
        else:
            self._sheet.write_string(self._rows, column, text)


async def _parquet(table: _Table) -> AsyncIterator[bytes]:
    """Each row group is sent as soon as it is full."""
    types = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
    schema = pa.schema({name: types[kind] for name, kind in table.columns.items()})
    sink, group, size = _Sink(), [], 0
    with ParquetWriter(sink, schema) as writer:
        async for batch in table.batches:
            columns = {
                name: [_as_text(row.get(name)) if kind is str else row.get(name) for row in batch]
                for name, kind in table.columns.items()
            }
            group.append(pa.RecordBatch.from_pydict(columns, schema))
            size += group[-1].nbytes
            if size > _ROW_GROUP_BYTES:
                await asyncio.to_thread(writer.write_table, pa.Table.from_batches(group))
                group, size = [], 0
                yield sink.take()
        await asyncio.to_thread(writer.write_table, pa.Table.from_batches(group, schema))
    yield sink.take()


class _Sink(io.BytesIO):
    """Arrow counts the bytes that it has written, so they can be taken away as they come."""

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


async def _table_of_lines(results: Results, wanted: SampleFilter) -> _Table:
    report = await results.report()
    figures, is_reviewed = report.figure_names(), any(task.review for task in report.tasks)
    # An export by cause has the same columns whichever the cause, also when no answer has it.
    any_cause = wanted.model_copy(update={"cause": None, "sort": None})
    await results.select(wanted)  # A mistake in it is refused before anything is sent.
    details, has_more = await _find_details(await results.select(any_cause), figures)
    columns = _FIRST_COLUMNS | dict.fromkeys(figures, float) | {"score_errors": str, "judge": str}
    columns |= {"ratings": str, "overruled": str} if is_reviewed else {}
    columns |= _USAGE_COLUMNS | {"truncated": bool} | details
    if has_more:
        columns[_MORE_DETAILS] = str

    def row_of(line: StoredLine) -> Columns:
        fields, answer = line.fields(), line.answer
        details = detail_columns(fields["explanations"], fields["against"], fields["row"], figures)
        row = main_columns(fields) | answer.flat_scores() | details
        errors = [f"{metric}: {failure}" for metric, failure in answer.score_errors.items()]
        said = [*answer.judge_reasons, *map(_in_words, fields["matches"]), *_verdicts(answer)]
        row["score_errors"], row["judge"] = "\n".join(errors), "\n".join(said)
        if is_reviewed:
            row["ratings"], row["overruled"] = _rated(answer.ratings), _rated(answer.overruled)
        if has_more:
            row[_MORE_DETAILS] = {
                name: cell for name, cell in details.items() if name not in columns
            }
        return row

    return _Table(columns, ([*map(row_of, batch)] async for batch in results.line_batches(wanted)))


async def _find_details(
    selection: Selection, figures: list[str]
) -> tuple[dict[str, ColumnType], bool]:
    """The columns of the samples' rows and explanations, and whether there are too many.

    A header comes before any row, so this takes a quick pass of its own.
    """
    seen: dict[str, set[type]] = defaultdict(set)
    has_more = False
    async for _, text in selection.texts():
        sample = exact_json.loads(text)
        for answer in sample["answers"]:
            row = answer.get("row") or sample.get("row", {})
            whys, against = (answer.get(key, {}) for key in ("explanations", "against"))
            for name, value in detail_columns(whys, against, row, figures).items():
                if name in seen or len(seen) < _MOST_DETAILS:
                    seen[name].add(_type_of(value))
                else:
                    has_more = True
    explanations_first = sorted(seen, key=lambda name: name.lstrip("_").startswith("row."))
    return {name: _common_type(seen[name]) for name in explanations_first}, has_more


def _type_of(value: JsonValue) -> type:
    """A number that a float might round counts as text."""
    return str if isinstance(value, int | float) and abs(value) >= 2**53 else type(value)


def _common_type(types: set[type]) -> ColumnType:
    types = types - {type(None)}
    kinds: tuple[ColumnType, ...] = (bool, int, float)
    if types == {int, float}:
        return float
    return next((kind for kind in kinds if types == {kind}), str)


def _cell(value: JsonValue) -> Cell:
    """A spreadsheet would round a whole number of more than 15 digits, so that becomes text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float) and abs(value) < 1e15:
        return value
    return _as_text(value)


def _as_text(value: JsonValue) -> str | None:
    return (
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


def _in_words(match: SampleMatch) -> str:
    outcomes = {"a": f"{match.a} wins", "b": f"{match.b} wins", "tie": "tie", None: match.error}
    return "\n".join([f"{match.a} vs {match.b}: {outcomes[match.winner]}", *match.reasons])


def _rated(ratings: list[Rating]) -> str:
    """A line for each reviewer, such as `ana: clear 4, polite 5. Too long`."""
    lines = []
    for rating in ratings:
        scores = ", ".join(f"{name} {score:g}" for name, score in rating.scores.items())
        lines.append(f"{rating.reviewer}: {'. '.join(filter(None, (scores, rating.note)))}")
    return "\n".join(lines)


def _verdicts(answer: StoredAnswer) -> Iterator[str]:
    for verdict in answer.verdicts or []:
        claims = (f"{'✓' if claim.supported else '✗'} {claim.text}" for claim in verdict.claims)
        if said := "\n".join([*verdict.reasons, *claims]):
            yield f"{verdict.label} ({verdict.judge}): {said}"

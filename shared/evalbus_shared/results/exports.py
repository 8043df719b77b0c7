"""A run's samples as JSON Lines, CSV or xlsx, streamed. Users' text stays text in each."""

import asyncio
import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel, JsonValue

from evalbus_shared.contracts.comparing import ChangedSample
from evalbus_shared.contracts.outputs import Usage
from evalbus_shared.contracts.report import Report
from evalbus_shared.contracts.sample_lines import SampleFilter, SampleLine, SampleMatch
from evalbus_shared.results.reader import Results

ExportFormat = Literal["jsonl", "csv", "xlsx"]
Cell = str | float | None

MEDIA_TYPES: dict[ExportFormat, str] = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_BLOCK_BYTES = 2**20
_SHEET_ROWS = 1_048_576  # Excel's limit. It also cuts a cell at 32,767 characters.
_LOOKS_LIKE_A_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_FIRST_COLUMNS = ("model", "task", "id", "repeat", "category", "input", "reference", "answer")
_USAGE_COLUMNS = ("latency", "first_token", "input_tokens", "output_tokens")
_COLUMNS_OF_A_CHANGE = (
    *("task", "id", "category", "figure", "change", "input", "reference"),
    *("model", "answer", "score", "other_model", "other_answer", "other_score"),
)

Rows = AsyncIterator[list[list[Cell]]]


def export(results: Results, wanted: SampleFilter, form: ExportFormat) -> AsyncIterator[bytes]:
    """A bad filter is refused before the first block, so take that before sending headers."""
    if form == "jsonl":
        return _jsonl(results.line_batches(wanted))
    return {"csv": _csv, "xlsx": _xlsx}[form](_table(results, wanted))


def export_changes(
    batches: AsyncIterator[list[ChangedSample]], form: ExportFormat
) -> AsyncIterator[bytes]:
    """The samples on which two runs differ, each with both answers."""
    if form == "jsonl":
        return _jsonl(batches)
    return {"csv": _csv, "xlsx": _xlsx}[form](_table_of_changes(batches))


async def _jsonl(batches: AsyncIterator[Sequence[BaseModel]]) -> AsyncIterator[bytes]:
    async for batch in batches:
        text = "".join(f"{line.model_dump_json()}\n" for line in batch)
        # Many readers, Python's splitlines among them, would end a line at these.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        yield text.encode()


async def _csv(table: Rows) -> AsyncIterator[bytes]:
    encoding = "utf-8-sig"  # Without a byte order mark, Excel garbles Chinese.
    async for rows in table:
        text = io.StringIO()
        csv.writer(text).writerows(map(_defused, row) for row in rows)
        yield text.getvalue().encode(encoding)
        encoding = "utf-8"


def _defused(cell: Cell) -> Cell:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if _LOOKS_LIKE_A_FORMULA.match(cell) else cell


async def _xlsx(table: Rows) -> AsyncIterator[bytes]:
    with TemporaryDirectory(prefix="evalbus-export-") as folder:
        workbook = _Workbook(Path(folder))
        async for rows in table:
            await asyncio.to_thread(workbook.add, rows)
        with (await asyncio.to_thread(workbook.close)).open("rb") as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                yield block


class _Workbook:
    """Keeps its rows on disk, and goes on in a new sheet, under the same header, when one fills."""

    def __init__(self, folder: Path) -> None:
        from xlsxwriter import Workbook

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


async def _table(results: Results, wanted: SampleFilter) -> Rows:
    """Rows in batches. The first row is the header."""
    figures = _figure_names(await results.report())
    last_columns = ["score_errors", "judge", *_USAGE_COLUMNS, "truncated"]
    rows: list[list[Cell]] = [[*_FIRST_COLUMNS, "error", *figures, *last_columns]]
    async for batch in results.line_batches(wanted):
        yield rows + [_row(line, figures) for line in batch]
        rows = []


async def _table_of_changes(batches: AsyncIterator[list[ChangedSample]]) -> Rows:
    rows: list[list[Cell]] = [[*_COLUMNS_OF_A_CHANGE]]
    async for batch in batches:
        yield rows + [[_cell(getattr(each, c)) for c in _COLUMNS_OF_A_CHANGE] for each in batch]
        rows = []


def _figure_names(report: Report) -> list[str]:
    return list(dict.fromkeys(name for task in report.tasks for name in task.figures))


def _row(line: SampleLine, figures: list[str]) -> list[Cell]:
    scores, usage = line.flat_scores(), line.usage or Usage()
    return [
        *(_cell(getattr(line, column)) for column in _FIRST_COLUMNS),
        line.error,
        *(scores.get(figure) for figure in figures),
        "\n".join(f"{metric}: {failure}" for metric, failure in line.score_errors.items()),
        "\n".join([*line.judge_reasons, *map(_in_words, line.matches), *_verdicts(line)]),
        *(getattr(usage, column) for column in _USAGE_COLUMNS),
        _cell(line.truncated),
    ]


def _cell(value: JsonValue) -> Cell:
    """A spreadsheet would round a whole number of more than 15 digits, so that becomes text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return value
    return json.dumps(value, ensure_ascii=False)


def _in_words(match: SampleMatch) -> str:
    outcomes = {"a": f"{match.a} wins", "b": f"{match.b} wins", "tie": "tie", None: match.error}
    return "\n".join([f"{match.a} vs {match.b}: {outcomes[match.winner]}", *match.reasons])


def _verdicts(line: SampleLine) -> Iterator[str]:
    for verdict in line.verdicts or []:
        claims = (f"{'✓' if claim.supported else '✗'} {claim.text}" for claim in verdict.claims)
        if said := "\n".join([*verdict.reasons, *claims]):
            yield f"{verdict.label} ({verdict.judge}): {said}"

"""CSV and TSV. Cells stay text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from evalbus_scorer.datasets.rows import Rows, Source, UnreadableError
from evalbus_scorer.datasets.tables import Record, name_cells, opening
from evalbus_shared.domain.datasets import MAX_ROW_BYTES
from evalbus_shared.domain.messages import say

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")  # str.splitlines would also cut at U+2028

csv.field_size_limit(MAX_ROW_BYTES)


def read_delimited(separators: str, source: Source) -> Rows:
    """Of the separators that fit equally well, the first is taken."""
    text = source.text()
    if "\0" in text:
        line = 1 + text.count("\n", 0, text.index("\0"))
        raise UnreadableError(say("file.nul"), line)
    separator = max(separators, key=partial(_fit, text))
    # Spreadsheets quote their TSV, and most programs do not: there a quote is only a character.
    quoted = separator != "\t" or _is_well_quoted(text, separator)
    spaced = _is_spaced(text, separator)
    return name_cells(_records(text, separator, quoted=quoted, spaced=spaced), source)


def _opening(text: str, separator: str) -> list[Record]:
    with suppress(UnreadableError):
        return opening(_records(text, separator, strict=False))
    return []


def _fit(text: str, separator: str) -> tuple[int, int]:
    """The right separator gives a header of known names, and rows as wide as the header."""
    records = _opening(text, separator)
    if not records:
        return 0, 0
    width = len(records[0].cells)
    return records[0].usual_names, sum(len(record.cells) == width > 1 for record in records)


def _is_spaced(text: str, separator: str) -> bool:
    """Whether the file is typed as `a, b, c`."""
    headers = [record.cells[1:] for record in _opening(text, separator)[:1]]
    return any(names and all(name.startswith(" ") for name in names) for names in headers)


def _is_well_quoted(text: str, separator: str) -> bool:
    try:
        for _ in _records(text, separator):
            pass
    except UnreadableError:
        return False
    return True


def _records(
    text: str, separator: str, *, quoted: bool = True, spaced: bool = False, strict: bool = True
) -> Iterator[Record]:
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=spaced,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cause = say("file.unclosed_quote")
        raise UnreadableError(
            say("file.row_too_large") if "limit" in str(error) else cause, line
        ) from None

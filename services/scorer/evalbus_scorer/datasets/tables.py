"""From a grid of text, be it CSV or a sheet, to rows: find the header and name the cells."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from evalbus_scorer.datasets.columns import USUAL_COLUMNS
from evalbus_scorer.datasets.rows import Rows, Source, UnreadableError
from evalbus_shared.domain.messages import say

_RECORDS_SEARCHED = 20
_USUAL_NAMES = frozenset(chain.from_iterable(USUAL_COLUMNS.values()))


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def width(self) -> int:
        """An index column counts, although pandas leaves its name empty."""
        return self.filled + (self.filled > 1 and not self.cells[0].strip())

    @property
    def usual_names(self) -> int:
        return sum(cell.strip().casefold() in _USUAL_NAMES for cell in self.cells)


def opening(records: Iterable[Record]) -> list[Record]:
    """The header and the first few records under it, without the title lines above."""
    first = list(islice(filter(_has_text, records), _RECORDS_SEARCHED))
    return first[_header_place(first) :]


def _header_place(records: list[Record]) -> int:
    """A title is narrower than the header, and most titles are one cell."""
    widest = 0
    for place, record in enumerate(records):
        is_plainly_a_header = record.usual_names > 1 and record is not records[-1]
        if is_plainly_a_header or (record.usual_names and record.width > widest):
            return place
        widest = max(widest, record.width)
    return next((place for place, record in enumerate(records) if record.filled > 1), 0)


def name_cells(records: Iterable[Record], source: Source) -> Rows:
    rest = filter(_has_text, records)
    first = _under_given_header(rest, source) if source.columns else opening(rest)
    if not first:
        return
    header = first[0]
    names = _column_names(header)
    named_by = (
        say("file.given_columns")
        if source.columns
        else say("file.header_on_line", line=header.line)
    )
    for record in chain(first[1:], rest):
        if _is_a_seam(record, header):
            continue
        if any(cell.strip() for cell in record.cells[len(names) :]):
            cause = say(
                "file.too_many_cells", cells=len(record.cells), header=named_by, names=len(names)
            )
            raise UnreadableError(cause, record.line)
        pairs = enumerate(zip_longest(names, record.cells[: len(names)], fillvalue=""), start=1)
        yield (
            record.line,
            {name or f"column_{n}": cell for n, (name, cell) in pairs if name or cell},
        )


def _under_given_header(records: Iterator[Record], source: Source) -> list[Record]:
    """The file's `columns` as a header, and the first few records."""
    first = list(islice(records, _RECORDS_SEARCHED))
    widest = max((len(record.cells) for record in first), default=len(source.columns))
    if widest < len(source.columns):
        raise UnreadableError(say("file.too_many_names", names=len(source.columns), cells=widest))
    header = Record(0, source.columns)
    if first and first[0].usual_names > 1 and not _is_a_seam(first[0], header):
        source.notes.append(say("file.header_as_row", line=first[0].line, name=source.name))
    return [header, *first]


def _is_a_seam(record: Record, header: Record) -> bool:
    """Pasted text repeats the header where two files meet, or ends with a chat's code fence."""
    first, *rest = record.cells
    return [first.removeprefix("\ufeff"), *rest] in (header.cells, ["```"])


def _column_names(header: Record) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            cause = say("file.repeated_header", name=name[:50], count=count)
            raise UnreadableError(cause, header.line)
    return names


def _has_text(record: Record) -> bool:
    return any(map(str.strip, record.cells))

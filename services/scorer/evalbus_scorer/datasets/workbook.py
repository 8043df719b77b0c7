"""xlsx workbooks. Cells become text, as they are in CSV.

A sheet is loaded as a full rectangle, so it is read in a process whose memory is capped.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from evalbus_scorer.datasets.rows import Rows, Source, UnreadableError
from evalbus_scorer.datasets.tables import Record, name_cells, opening
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say

with lazy_imports():
    import python_calamine as calamine


_MAX_UNPACKED_BYTES = 2**30
_MOST_NAMED = 10
_NOT_A_ZIP = (BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError)


def read_xlsx(source: Source) -> Rows:
    try:
        _refuse_oversized(source.path)
        with source.path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        is_shown = {
            s.name: s.visible == calamine.SheetVisibleEnum.Visible for s in book.sheets_metadata
        }
        shown = map(book.get_sheet_by_name, filter(is_shown.get, is_shown))
        sheet, filled = _data_sheet(shown, bool(source.columns))
    except (calamine.CalamineError, *_NOT_A_ZIP) as error:
        if "Cell limit exceeded" in str(error):
            raise MemoryError from None
        raise UnreadableError(say("file.bad_workbook")) from None
    unread = [name for name in is_shown if name in filled or not is_shown[name]]
    if sheet and (others := [name for name in unread if name != sheet.name][:_MOST_NAMED]):
        note = say("file.other_sheets", name=source.name, sheet=sheet.name, others=others)
        source.notes.append(note)
    return name_cells(_records(sheet) if sheet else [], source)


def _refuse_oversized(path: Path) -> None:
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise UnreadableError(say("file.workbook_too_large"))


def _data_sheet(
    sheets: Iterator["calamine.CalamineSheet"], headerless: bool
) -> tuple["calamine.CalamineSheet | None", list[str]]:
    """The sheet that looks most like a dataset, and the names of all that hold something."""
    best, best_rank = None, 0
    rivals: list[str] = []
    filled: list[str] = []
    for sheet in sheets:
        records = opening(_records(sheet))
        if records:
            filled.append(sheet.name)
        rank = bool(records) if headerless else _rank(records)
        if rank > best_rank:
            best, best_rank, rivals = sheet, rank, []
        if rank and rank == best_rank:
            rivals.append(sheet.name)
    if len(rivals) > 1:
        raise UnreadableError(say("file.several_sheets", names=rivals[:_MOST_NAMED]))
    return best, filled


def _rank(records: list[Record]) -> int:
    if len(records) < 2:
        return 0
    header = records[0]
    return 1 + (header.filled > 1) + 2 * (header.usual_names > 0)


def _records(sheet: "calamine.CalamineSheet") -> Iterator[Record]:
    if sheet.start is None:
        return
    merges: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        merges.setdefault(top, []).append((column - sheet.start[1], bottom))
    carried: dict[int, tuple[str, int]] = {}
    for row, values in enumerate(sheet.iter_rows()):
        cells = [_as_text(value) for value in values]
        # A cell that is merged down over several rows belongs to each of them.
        if any(cells):
            for column, (text, bottom) in carried.items():
                cells[column] = text if row <= bottom else cells[column]
        for column, bottom in merges.get(row, []):
            if 0 <= column < len(cells):
                carried[column] = (cells[column], bottom)
        yield Record(row + 1, cells)


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 1e21
        return f"{value:.0f}" if is_whole else f"{value:.15g}"  # a spreadsheet shows 15 digits
    return str(value)

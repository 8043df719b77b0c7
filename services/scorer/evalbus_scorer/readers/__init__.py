"""Datasets as people save them. Each reader turns a file into numbered rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalbus_scorer.readers.delimited import read_csv, read_tsv
from evalbus_scorer.readers.json_files import read_json, read_json_lines
from evalbus_scorer.readers.rows import Rows
from evalbus_scorer.readers.workbook import read_xlsx
from evalbus_shared.errors import InvalidInputError

_MIB = 2**20


@dataclass(frozen=True)
class Format:
    read: Callable[[Path], Rows]
    most_bytes: int = 100 * _MIB


_JSON_LINES = Format(read_json_lines, most_bytes=2048 * _MIB)
_FORMATS = {
    ".jsonl": _JSON_LINES,
    ".ndjson": _JSON_LINES,
    ".json": Format(read_json),
    ".csv": Format(read_csv),
    ".tsv": Format(read_tsv),
    ".xlsx": Format(read_xlsx),
}


def format_of(name: str) -> Format:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix not in _FORMATS:
        raise InvalidInputError(f"{name}: the name must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[suffix]

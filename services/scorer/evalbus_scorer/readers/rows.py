"""What the readers have in common: a row, its limits, and the error that refuses a file."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

MAX_ROW_BYTES = 4 * 2**20
MAX_DEPTH = 64

ROW_TOO_LARGE = "the row is larger than 4 MiB"
ROW_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} levels deep"

_ANY_TEXT = 100  # Code and formulas look garbled to the library's usual threshold.
_ENCODINGS = ["utf_8", "utf_16", "gb2312", "gb18030", "cp1252"]
# The library ranks by language, which says little of a few Chinese words among English ones.
# Other text seldom passes as one of these by chance, so they go first.
_STRICT_ENCODINGS = ["utf_8", "gb2312"]

Cells = dict[str, JsonValue]
Rows = Iterator[tuple[int, Cells]]


class UnreadableError(Exception):
    """Why a file is refused, and on which line if one is to blame."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    match = min(
        from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=_ANY_TEXT),
        key=lambda match: [name not in match.could_be_from_charset for name in _STRICT_ENCODINGS],
        default=None,
    )
    if match is None:
        raise UnreadableError("this is not text in UTF-8, UTF-16, GBK or Windows-1252")
    # GB2312 is the common part of GBK, but Python gives its · and — other code points.
    text = match.raw.decode("gb18030") if match.encoding == "gb2312" else str(match)
    return text.removeprefix("\ufeff")


def is_deeper(value: JsonValue, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_deeper(child, levels - 1) for child in children)

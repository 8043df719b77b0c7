"""What the readers have in common: a row, its limits, and the error that refuses a file."""

from collections.abc import Iterator

from pydantic import JsonValue

MIB = 2**20
MAX_ROW_BYTES = 4 * MIB
MAX_DEPTH = 64

ROW_TOO_LARGE = "the row is larger than 4 MiB"
ROW_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} levels deep"

Cells = dict[str, JsonValue]
Rows = Iterator[tuple[int, Cells]]


class UnreadableError(Exception):
    """Why a file is refused, and on which line if one is to blame."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line


class OversizedError(Exception):
    """The file is past its limit, as it is or once unpacked."""


def refuse_past(most_bytes: int, size: int) -> None:
    if size > most_bytes:
        limit = f"{most_bytes // MIB:,} MiB" if most_bytes >= MIB else f"{most_bytes:,} bytes"
        raise OversizedError(f"it holds more than {limit}, the limit for such a file; split it")


def is_deeper(value: JsonValue, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_deeper(child, levels - 1) for child in children)

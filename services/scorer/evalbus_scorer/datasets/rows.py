"""What the readers have in common: a row, its limits, and the error that refuses a file."""

from collections.abc import Iterator

from pydantic import JsonValue

from evalbus_shared.domain.messages import say

MIB = 2**20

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
        limit = (
            say("file.mebibytes", count=most_bytes // MIB)
            if most_bytes >= MIB
            else say("file.bytes", count=most_bytes)
        )
        raise OversizedError(say("file.too_large", limit=limit))

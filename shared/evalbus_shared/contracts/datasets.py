"""Uploaded files, once they are validated and cut into pages of rows."""

from typing import ClassVar

from pydantic import JsonValue

from evalbus_shared.contracts.base import Message, Request, Stored


class Row(Message):
    line: int
    cells: dict[str, JsonValue]


class RowPage(Stored):
    rows: list[Row]


class DatasetFile(Message):
    """A file that never changes. Its original and its pages are under `prefix`."""

    name: str
    sha256: str
    size: int
    columns: list[str]
    prefix: str
    page_rows: list[int]

    @property
    def rows(self) -> int:
        return sum(self.page_rows)

    def page_key(self, page: int) -> str:
        return f"{self.prefix}rows/{page:07}.json"


class IngestFile(Request[DatasetFile]):
    """Asks the scorer to validate the blob at `{prefix}original` and write its pages."""

    timeout: ClassVar[float] = 1800

    name: str
    prefix: str

"""The stored pages of some files, read as one sequence of rows."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from evalbus_shared.background import patiently
from evalbus_shared.contracts.datasets import DatasetFile, Row, RowPage
from evalbus_shared.ports.blobs import Blobs


@dataclass(frozen=True)
class Page:
    """It is parsed only by `rows`, so that this can happen off the event loop."""

    file: DatasetFile
    start: int
    count: int
    data: bytes

    def rows(self) -> list[Row]:
        return RowPage.model_validate_json(self.data).rows[: self.count]


async def pages_of(
    blobs: Blobs, files: list[DatasetFile], limit: int | None, first: int = 0
) -> AsyncIterator[Page]:
    """The pages that hold the rows from `first` up to `limit`."""
    start = 0
    for file in files:
        for number, size in enumerate(file.page_rows):
            count = size if limit is None else min(size, limit - start)
            if count <= 0:
                return
            if start + count > first:
                data = await patiently(partial(blobs.get, file.page_key(number)))
                yield Page(file, start, count, data)
            start += size

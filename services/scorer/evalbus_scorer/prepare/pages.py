"""The stored pages of some files, read as one sequence of rows."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from evalbus_shared.domain.datasets import DatasetFile, Row, RowPage
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.background import retry_while_unavailable


@dataclass(frozen=True)
class Page:
    """It is parsed only by `rows`, so that this can happen off the event loop.

    Rows are numbered from 0 through the task. When only some are drawn, `positions` has the
    position that each of those gets as a sample.
    """

    file: DatasetFile
    start: int
    count: int
    data: bytes
    positions: dict[int, int] | None = None

    def rows(self) -> list[tuple[int, Row]]:
        rows = enumerate(RowPage.model_validate_json(self.data).rows[: self.count], self.start)
        return [each for each in rows if self.positions is None or each[0] in self.positions]

    def position_of(self, number: int) -> int:
        return number if self.positions is None else self.positions[number]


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
                data = await retry_while_unavailable(partial(blobs.get, file.page_key(number)))
                yield Page(file, start, count, data)
            start += size

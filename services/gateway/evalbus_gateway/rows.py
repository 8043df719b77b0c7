"""A page of a dataset's rows, read from only the blobs that hold them."""

from collections.abc import Iterator

from evalbus_shared.contracts.api import DatasetRow
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.datasets import DatasetFile, RowPage
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.store import storage

# Stored pages are capped in bytes, so this bounds a reply however long the rows are.
_MOST_STORED_PAGES = 8


async def read_rows(
    blobs: Blobs, files: list[DatasetFile], start: int, limit: int
) -> Page[DatasetRow]:
    """`start` counts from 0 through all the files, as does the page's `next`."""
    rows: list[DatasetRow] = []
    for read, (file, page, skip) in enumerate(_pages_from(files, start)):
        if len(rows) == limit or read == _MOST_STORED_PAGES:
            break
        stored = await storage.read(blobs, file.page_key(page), RowPage)
        for row in stored.rows[skip : skip + limit - len(rows)]:
            rows.append(DatasetRow(file=file.name, line=row.line, cells=row.cells))
    end = start + len(rows)
    return Page(items=rows, next=str(end) if end < sum(file.rows for file in files) else None)


def _pages_from(files: list[DatasetFile], start: int) -> Iterator[tuple[DatasetFile, int, int]]:
    """Each stored page from the one that has row `start`, and how many of its rows to skip."""
    for file in files:
        for page, rows in enumerate(file.page_rows):
            if start < rows:
                yield file, page, start
            start = max(0, start - rows)

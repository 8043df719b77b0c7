"""A dataset's rows, read from only the blobs that hold them, and the images in them."""

import asyncio
from base64 import b64decode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from zipfile import ZipFile

from evalbus_gateway.call import Download
from evalbus_gateway.streaming import whole
from evalbus_shared.domain.api import DatasetRow
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.datasets import DatasetFile, Row, RowPage, is_image_archive
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text import images
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.store import storage
from evalbus_shared.platform.store.archives import open_blob, read_image

# Stored pages are capped in bytes, so this bounds a reply however long the rows are.
_MOST_STORED_PAGES = 8
_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_START_CHARACTERS = 16
# A reader waits for the blob store, which needs the loop's own threads to be free.
_READERS = ThreadPoolExecutor(2, thread_name_prefix="evalbus-images")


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


@dataclass(frozen=True)
class RowImage:
    """It has a `path` in an archive, or else its bytes in `base64`."""

    column: str
    path: str = ""
    base64: str = ""


def images_of(row: Row, files: list[DatasetFile]) -> list[RowImage]:
    """No task says yet which column has them, so they are known by their look.

    One on the web is left out, since the gateway fetches no address that a row names.
    """
    has_archive = any(is_image_archive(file.name) for file in files)
    found = []
    for column, cell in row.cells.items():
        for text in images.images_listed_in(cell):
            inline, path = images.inline(text), images.as_path(text)
            encoded = inline.base64 if inline else text
            if images.media_type_of(_decoded(encoded[:_START_CHARACTERS])):
                found.append(RowImage(column, base64=encoded))
            elif has_archive and path and path.lower().endswith(_ENDINGS):
                found.append(RowImage(column, path=path))
    return found


async def download_image(blobs: Blobs, image: RowImage, files: list[DatasetFile]) -> Download:
    data = await _from_archives(blobs, image.path, files) if image.path else _decoded(image.base64)
    media_type = images.media_type_of(data)
    if media_type is None:
        raise NotFoundError(say("library.no_image"), "number")
    return Download(media_type, whole(data))


async def _from_archives(blobs: Blobs, path: str, files: list[DatasetFile]) -> bytes:
    loop = asyncio.get_running_loop()

    def read(file: DatasetFile) -> bytes | None:
        with open_blob(blobs, file.original_key, file.size, loop) as blob, ZipFile(blob) as archive:
            return read_image(archive, path)

    for file in files:
        if is_image_archive(file.name) and (
            data := await loop.run_in_executor(_READERS, read, file)
        ):
            return data
    return b""


def _decoded(text: str) -> bytes:
    try:
        return b64decode(text)
    except ValueError:
        return b""

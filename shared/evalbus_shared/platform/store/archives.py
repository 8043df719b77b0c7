"""Reads one image out of a dataset's .zip file, be that on disk or still a blob."""

import asyncio
import io
import zlib
from typing import Any
from zipfile import BadZipFile, ZipFile

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text.images import MAX_IMAGE_BYTES
from evalbus_shared.platform.ports.blobs import Blobs

# The last two are for a password and for a method of packing that Python lacks.
DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, NotImplementedError)
_READ_AHEAD_BYTES = 1 << 16
_PATIENCE_SECONDS = 60  # A loop that has stopped would never answer.


def read_image(archive: ZipFile, path: str) -> bytes | None:
    """None if the archive has no such file."""
    try:
        if archive.getinfo(path).file_size > MAX_IMAGE_BYTES:
            raise InvalidInputError(say("file.image_too_large", path=path[:200]))
        with archive.open(path) as file:
            return file.read(MAX_IMAGE_BYTES)
    except KeyError:
        return None
    except DAMAGE as error:
        raise InvalidInputError(
            say("file.cannot_unpack", path=path[:200], cause=str(error)[:200])
        ) from None


def open_blob(
    blobs: Blobs, key: str, size: int, loop: asyncio.AbstractEventLoop
) -> io.BufferedReader:
    """A file that fetches only the parts that are read. It blocks, so it is for another thread."""
    return io.BufferedReader(_BlobFile(blobs, key, size, loop), _READ_AHEAD_BYTES)


class _BlobFile(io.RawIOBase):
    def __init__(self, blobs: Blobs, key: str, size: int, loop: asyncio.AbstractEventLoop) -> None:
        self._blobs = blobs
        self._key = key
        self._size = size
        self._loop = loop
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        reading = self._blobs.get_part(self._key, self._position, length)
        part = asyncio.run_coroutine_threadsafe(reading, self._loop).result(_PATIENCE_SECONDS)
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

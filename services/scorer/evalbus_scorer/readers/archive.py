"""A .zip file of the images that a dataset's rows name by their paths. It is never unpacked."""

import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from evalbus_scorer.readers.rows import UnreadableError, refuse_past
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.text.images import MAX_IMAGE_BYTES, media_type_of

# The last two are for a password and for a method of packing that Python lacks.
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, NotImplementedError)
_START_BYTES = 12


def check_archive(path: Path, most_bytes: int) -> None:
    try:
        with ZipFile(path) as archive:
            refuse_past(most_bytes, sum(member.file_size for member in archive.infolist()))
            starts = (archive.open(member).read(_START_BYTES) for member in archive.infolist())
            has_an_image = any(map(media_type_of, starts))
    except _DAMAGE as error:
        raise UnreadableError(f"it cannot be read as a .zip file: {str(error)[:200]}") from None
    if not has_an_image:
        raise UnreadableError("a .zip file is for images, and this has none; unpack it")


def read_image(archive: ZipFile, path: str) -> bytes | None:
    """None if the archive has no such file."""
    try:
        if archive.getinfo(path).file_size > MAX_IMAGE_BYTES:
            raise InvalidInputError(f"the image '{path[:200]}' is larger than 20 MiB")
        with archive.open(path) as file:
            return file.read(MAX_IMAGE_BYTES)
    except KeyError:
        return None
    except _DAMAGE as error:
        raise InvalidInputError(f"cannot unpack '{path[:200]}': {str(error)[:200]}") from None

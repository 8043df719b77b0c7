"""A .zip file of the images that a dataset's rows name by their paths. It is never unpacked."""

import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from evalbus_scorer.readers.rows import UnreadableError, refuse_past
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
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
        raise UnreadableError(say("file.bad_zip", cause=str(error)[:200])) from None
    if not has_an_image:
        raise UnreadableError(say("file.zip_without_images"))


def read_image(archive: ZipFile, path: str) -> bytes | None:
    """None if the archive has no such file."""
    try:
        if archive.getinfo(path).file_size > MAX_IMAGE_BYTES:
            raise InvalidInputError(say("file.image_too_large", path=path[:200]))
        with archive.open(path) as file:
            return file.read(MAX_IMAGE_BYTES)
    except KeyError:
        return None
    except _DAMAGE as error:
        raise InvalidInputError(
            say("file.cannot_unpack", path=path[:200], cause=str(error)[:200])
        ) from None

"""A .zip file of the images that a dataset's rows name by their paths. It is never unpacked."""

from pathlib import Path
from zipfile import ZipFile

from evalbus_scorer.datasets.rows import UnreadableError, refuse_past
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text.images import media_type_of
from evalbus_shared.platform.store.archives import DAMAGE

_START_BYTES = 12


def check_archive(path: Path, most_bytes: int) -> None:
    try:
        with ZipFile(path) as archive:
            refuse_past(most_bytes, sum(member.file_size for member in archive.infolist()))
            starts = (archive.open(member).read(_START_BYTES) for member in archive.infolist())
            has_an_image = any(map(media_type_of, starts))
    except DAMAGE as error:
        raise UnreadableError(say("file.bad_zip", cause=str(error)[:200])) from None
    if not has_an_image:
        raise UnreadableError(say("file.zip_without_images"))

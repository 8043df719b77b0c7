"""Packs the images that a local dataset names by their paths, so that they can be uploaded."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from evalbus_shared.domain.api import DatasetRow
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.text import images
from evalbus_shared.domain.text.jsonpaths import NoMatchError, lookup


class ImageArchive:
    """A dataset may come from anyone, so it can name only images, and only within `folders`."""

    def __init__(self, column: str, folders: Iterable[Path]) -> None:
        self._column = column
        self._folders = [folder.resolve() for folder in folders]
        self.files: dict[str, Path] = {}

    def add_images_of(self, row: DatasetRow, beside: Path) -> None:
        """A missing one is left for the server to refuse, if its row is asked at all."""
        listed: list[str] = []
        with suppress(NoMatchError):
            listed = images.images_listed_in(lookup(row.cells, self._column))
        for name in filter(None, map(images.as_path, listed)):
            if (path := _existing(beside.parent / name)) and (why := self._refusal(name, path)):
                raise InvalidInputError(f"{beside}, line {row.line}: '{name}' {why}")
            if path:
                self.files[name] = path

    def write(self, target: Path) -> None:
        """The same images give the same bytes, and so the same dataset."""
        with ZipFile(target, "w") as archive:
            for name, path in sorted(self.files.items()):
                archive.writestr(ZipInfo(name), path.read_bytes())

    def _refusal(self, name: str, path: Path) -> str | None:
        if name in self.files:
            return None if self.files[name] == path else "is another image beside another file"
        if not any(map(path.is_relative_to, self._folders)):
            return "is outside the folders of the dataset and of the eval file; move it there"
        if path.stat().st_size > images.MAX_IMAGE_BYTES:
            return "is larger than 20 MiB"
        try:
            return None if images.media_type_of(path.read_bytes()) else images.NOT_AN_IMAGE
        except OSError as error:
            return f"cannot be read: {error.strerror}"


def _existing(path: Path) -> Path | None:
    with suppress(OSError, ValueError):  # It may be base64, and too long for a name.
        return path.resolve() if path.is_file() else None
    return None

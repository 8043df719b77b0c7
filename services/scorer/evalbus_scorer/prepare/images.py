"""Takes a row's images out of it, so that they travel by reference. It blocks."""

from base64 import b64decode
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from zipfile import ZipFile

from pydantic import JsonValue

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text import images
from evalbus_shared.platform.store.archives import read_image

_MOST_IMAGES = 100
_MAX_SAMPLE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ImageFolders:
    """The dataset's `archives` as local files, and the folder for the images that are `taken`."""

    archives: list[Path]
    taken: Path


class ImageTaker:
    def __init__(self, folders: ImageFolders, stack: ExitStack) -> None:
        self._taken = folders.taken
        self._archives = [stack.enter_context(ZipFile(path)) for path in folders.archives]

    def take(self, cell: JsonValue) -> list[str]:
        """A stand-in for each image. One on the web keeps its URL, for the endpoint to fetch."""
        listed = images.images_listed_in(cell)
        if len(listed) > _MOST_IMAGES:
            raise InvalidInputError(say("row.too_many_images", limit=_MOST_IMAGES))
        urls, size = [], 0
        for image in listed:
            if image.startswith(("http://", "https://")):
                urls.append(image)
                continue
            data = self._bytes_of(image)
            if (size := size + len(data)) > _MAX_SAMPLE_BYTES:
                raise InvalidInputError(say("row.images_too_large"))
            urls.append(self._keep(image, data))
        return urls

    def _bytes_of(self, image: str) -> bytes:
        path = images.as_path(image)
        for archive in self._archives:
            if path and (data := read_image(archive, path)) is not None:
                return data
        with suppress(ValueError):
            inline = images.inline(image)
            data = b64decode(inline.base64 if inline else image)
            if inline or images.media_type_of(data):
                return data
        if path is None:
            return b""
        raise InvalidInputError(say("row.no_image", image=image[:200]))

    def _keep(self, image: str, data: bytes) -> str:
        media_type = images.media_type_of(data)
        if media_type is None:
            raise InvalidInputError(say("row.not_an_image", image=image[:50]))
        name = sha256(data).hexdigest()[:32]
        (self._taken / name).write_bytes(data)
        return images.stand_in(media_type, name)

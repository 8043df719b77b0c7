"""The images of cases. A case only names them, and the gateway serves them from the run's blobs."""

from base64 import b64decode
from collections.abc import Iterable
from hashlib import sha256

from evalbus_shared.contracts.review import ShownImage
from evalbus_shared.runtime.step import Step
from evalbus_shared.store.images import image_key
from evalbus_shared.text.images import STAND_IN, inline


class Album:
    """Holds the images that were written into messages, until they are stored like the rows'."""

    def __init__(self) -> None:
        self._unstored: dict[str, bytes] = {}

    def add_all(self, urls: Iterable[str]) -> list[ShownImage]:
        return [self._add(url) for url in urls]

    async def store(self, step: Step) -> None:
        while self._unstored:
            name, data = self._unstored.popitem()
            await step.blobs.put(image_key(step.prefix, name), data)

    def _add(self, url: str) -> ShownImage:
        if (image := inline(url)) is None:
            return ShownImage(url=url)
        if image.base64.startswith(STAND_IN):
            return ShownImage(name=image.base64.removeprefix(STAND_IN))
        try:
            data = b64decode(image.base64)
        except ValueError:
            return ShownImage(url=url[:100])
        name = sha256(data).hexdigest()[:32]
        self._unstored[name] = data
        return ShownImage(name=name)

"""Images as people are shown them: by a name, under which the gateway serves their bytes."""

from base64 import b64decode
from collections.abc import Iterable, Sequence
from hashlib import sha256

from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.review import ShownImage, ShownLine
from evalbus_shared.domain.text.dialogue import lines_of
from evalbus_shared.domain.text.images import STAND_IN, images_in, inline, url_in


class Album:
    """A row's own images are the run's blobs. Those written into messages gather in `unstored`."""

    def __init__(self) -> None:
        self.unstored: dict[str, bytes] = {}

    def add_all(self, urls: Iterable[str]) -> list[ShownImage]:
        return [self._add(url) for url in urls]

    def lines(self, messages: Sequence[ChatMessage]) -> list[ShownLine]:
        lines = []
        for message, line in zip(messages, lines_of(messages), strict=True):
            images = self.add_all(filter(None, map(url_in, images_in([message]))))
            lines.append(ShownLine(**dict(line), images=images))
        return lines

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
        self.unstored[name] = data
        return ShownImage(name=name)

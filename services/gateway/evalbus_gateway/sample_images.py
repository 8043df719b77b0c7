"""A sample's input as people read it, and the images in it."""

from typing import Annotated

from pydantic import Field

from evalbus_gateway.call import Download
from evalbus_gateway.streaming import whole
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import ShownLine
from evalbus_shared.domain.sample_lines import Question
from evalbus_shared.domain.text.album import Album
from evalbus_shared.domain.text.images import media_type_of
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.store.images import image_key

ImageName = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The image's `name`.")]


def input_lines(question: Question) -> list[ShownLine]:
    """Empty unless the input is a list of messages."""
    return Album().lines(_messages_of(question))


async def download(blobs: Blobs, run_prefix: str, question: Question, name: str) -> Download:
    album = Album()
    album.lines(_messages_of(question))
    data = album.unstored.get(name, b"")
    if name in [image.name for image in question.images or []]:
        data = await blobs.get(image_key(run_prefix, name))
    if (media_type := media_type_of(data)) is None:
        raise NotFoundError(say("request.no_image"), "name")
    return Download(media_type, whole(data))


def _messages_of(question: Question) -> list[ChatMessage]:
    messages = question.input if isinstance(question.input, list) else []
    return [ChatMessage.model_validate(each) for each in messages]

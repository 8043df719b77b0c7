"""A run's images, which are blobs until the moment that a request needs them."""

from base64 import b64encode
from collections.abc import Iterable
from functools import partial

from evalbus_shared.domain.text.images import STAND_IN, stored_name
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.background import retry_while_unavailable


def image_key(run_prefix: str, name: str) -> str:
    return f"{run_prefix}images/{name}"


async def with_images(body: bytes, urls: Iterable[str], blobs: Blobs, run_prefix: str) -> bytes:
    """The body with the bytes of each image in place of its stand-in."""
    for name in filter(None, map(stored_name, urls)):
        if (stand_in := f"{STAND_IN}{name}".encode()) in body:
            data = await retry_while_unavailable(partial(blobs.get, image_key(run_prefix, name)))
            body = body.replace(stand_in, b64encode(data))
    return body

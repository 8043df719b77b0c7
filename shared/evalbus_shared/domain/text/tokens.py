"""A guess at how many tokens a text or a request has, for when no endpoint has told."""

import re

BYTES_PER_TOKEN = 4
TOKENS_PER_IMAGE = 1000  # Providers charge from some 85 to 1,600, whatever the file's size.

_INLINE_IMAGE = re.compile(rb'(?:;base64,|"data": ?")[\w+/=-]{40,}')


def estimated_tokens(data: bytes) -> int:
    text, images = _INLINE_IMAGE.subn(b"", data)
    return len(text) // BYTES_PER_TOKEN + 1 + images * TOKENS_PER_IMAGE

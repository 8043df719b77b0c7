"""Makes each call that it is sent, a line at a time, with whichever SDK it is run on."""

import json
import sys
from collections.abc import Iterator

from pydantic_core import PydanticSerializationError, to_json

import evalbus


def result_of(url, token, path):
    """`path` has names of attributes, and pairs of a call's arguments and keywords."""
    with evalbus.Client(url, token) as client:
        found = client
        for step in path:
            found = getattr(found, step) if isinstance(step, str) else found(*step[0], **step[1])
        if isinstance(found, Iterator):
            return to_json({"items": list(found)})
        try:
            return to_json({"value": found})
        except PydanticSerializationError:  # a part of the SDK, such as a review
            return b"{}"


if __name__ == "__main__":
    for line in sys.stdin:
        print(result_of(*json.loads(line)).decode(), flush=True)

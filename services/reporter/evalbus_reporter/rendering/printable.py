"""Users' text, made fit for XML."""

import json
import re

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def printable(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

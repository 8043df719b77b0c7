"""Finds the program in a reply: in fenced blocks, among prose, or as a function's bare body."""

import re
from textwrap import indent
from typing import NamedTuple

from evalbus_scorer.metrics.text import lazy_pattern

DEFINED = lazy_pattern(r"^(?:async +)?(?:def|class) +(\w+)", re.MULTILINE)

_FENCE = lazy_pattern(r"(?P<indent>[ \t]*+)(?:```|~~~)[`~]*+[ \t]*+(?P<language>[\w+#-]*+)")
_FENCE_AFTER_TEXT = lazy_pattern(r"(?<=[^\s`]) ?(```\w{0,20})[ \r]?$", re.MULTILINE)
_PYTHON = ("", "python", "python3", "py")
_FIRST_CODE = lazy_pattern(r"^(?:(?:async|def|class|import|from) |[@#]|\w++ ?=)", re.MULTILINE)
_STATEMENT = lazy_pattern(r"^(?=[^\s)\]}#])", re.MULTILINE)
_DEFINITIONS = ("async ", "def ", "class ", "import ", "from ", "@")
# What a base model goes on to write once the function is finished.
_RUN_ON = lazy_pattern(r"^(?:print\(|assert |if __name__|```)", re.MULTILINE)
_INDENT = "    "


class Program(NamedTuple):
    """`preludes` have what `source` may need, such as imports and helpers."""

    preludes: list[str]
    source: str


def program_in(reply: str, stub: str, wanted: set[str]) -> Program:
    """A solution defines one of the `wanted` names. `stub` is the row's start of it, if any."""
    reply = _FENCE_AFTER_TEXT.sub(r"\n\1", reply)
    blocks = _fenced_blocks(reply)
    unfenced = reply.partition("\n```")[0]
    can_go_on = bool(wanted & {*DEFINED.findall(stub)})
    goes_on = can_go_on and _starts_indented(reply) and not _FENCE.match(reply.lstrip("\n"))
    for source in [] if goes_on else [*reversed(blocks), _without_opening_prose(unfenced)]:
        if wanted & (own := {*DEFINED.findall(source)}):
            others = [_definitions_in(block, own) for block in blocks if block is not source]
            return Program([stub, *others], source)
    source = blocks[0] if blocks and not goes_on else reply
    if not (can_go_on and source.strip()):
        return Program([stub], source)
    body = _RUN_ON.split(_indented(source.lstrip("\n")), maxsplit=1)[0]
    return Program([], f"{stub.rstrip()}\n{body}")


def _fenced_blocks(reply: str) -> list[str]:
    """Those in Python. One that is never closed runs to the end."""
    blocks: list[tuple[str, list[str]]] = []
    opening = None
    for line in reply.split("\n"):
        fence = _FENCE.match(line)
        if fence and opening is None:
            opening = fence
            blocks.append((fence["language"].lower(), []))
        elif fence and opening and len(fence["indent"]) <= len(opening["indent"]):
            opening = None
        elif opening:
            blocks[-1][1].append(line.removeprefix(opening["indent"]))
    return ["\n".join(lines) for language, lines in blocks if language in _PYTHON]


def _without_opening_prose(text: str) -> str:
    first = _FIRST_CODE.search(text)
    return text[first.start() :] if first else text


def _definitions_in(block: str, replaced: set[str]) -> str:
    """Its examples of use are left out: they may fail, or wait for input."""
    parts = (part for part in _STATEMENT.split(block) if part.startswith(_DEFINITIONS))
    return "".join(part for part in parts if replaced.isdisjoint(DEFINED.findall(part)))


def _starts_indented(source: str) -> bool:
    return source.lstrip("\n").startswith((_INDENT, "\t"))


def _indented(body: str) -> str:
    """A model may leave out the indentation, and a server may strip that of the first line."""
    if _starts_indented(body):
        return body
    first, *rest = [line for line in body.split("\n") if line.strip()]
    opens_a_block = first.rstrip().endswith(":")
    least = _INDENT * 2 if opens_a_block else _INDENT
    was_stripped = bool(rest) and rest[0].startswith(least) and all(map(_starts_indented, rest))
    return _INDENT + body.lstrip() if was_stripped else indent(body, _INDENT)

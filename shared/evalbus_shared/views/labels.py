"""Short labels for models, where a plot or a badge has no room for their names."""

import re
from collections.abc import Sequence
from itertools import accumulate
from unicodedata import east_asian_width

_MOST_LETTERS = 32
_PIECE = re.compile(r"[\w.=]+|\W")


def labels_of(names: Sequence[str], room: int = _MOST_LETTERS) -> dict[str, str]:
    """By name. Long names lose what they all share first, as a sweep's do, and then their middle.

    Those that would still look alike are numbered in the names' order.
    """
    shown = list(names)
    if len(names) > 1 and max(map(letters_in, names)) > room:
        shown = _without_the_shared_ends(names)
    shown = [_clipped(label, room) for label in shown]
    return {
        name: f"#{number} {label}" if shown.count(label) > 1 else label
        for number, (name, label) in enumerate(zip(names, shown, strict=True), start=1)
    }


def letters_in(text: str) -> int:
    """A Chinese character takes the room of two."""
    return sum(map(_width, text))


def _width(letter: str) -> int:
    return 2 if east_asian_width(letter) in "WF" else 1


def _without_the_shared_ends(names: Sequence[str]) -> list[str]:
    """Whole words go, and each name keeps at least one."""
    pieces = [_PIECE.findall(name) for name in names]
    spare = min(map(len, pieces)) - 1
    head = min(_shared_start(pieces), spare)
    tail = min(_shared_start([each[::-1] for each in pieces]), spare - head)
    if tail == 1:  # An ellipsis in place of a closing bracket would suggest more digits.
        tail = 0
    before, after = "…" * bool(head), "…" * bool(tail)
    return [before + "".join(each[head : len(each) - tail]) + after for each in pieces]


def _shared_start(lists: list[list[str]]) -> int:
    differing = (n for n, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1)
    return next(differing, min(map(len, lists)))


def _clipped(label: str, room: int) -> str:
    """It loses its middle, since versions differ at the end."""
    if letters_in(label) <= room:
        return label
    head = sum(taken <= room / 2 for taken in accumulate(map(_width, label)))
    tail = sum(taken < room / 2 for taken in accumulate(map(_width, reversed(label))))
    return f"{label[:head]}…{label[-tail:]}"

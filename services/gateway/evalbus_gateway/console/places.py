"""Places in a tree of values, written as `tasks[0].judge.mode`."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say

Tree = dict[str, Any]
Place = tuple[str | int | None, ...]

_NAME = re.compile(r"[^.\[\]]{1,200}(\.[^.\[\]]{1,200}|\[[0-9]{0,6}\]){0,12}")
_PART = re.compile(r"\[([0-9]{0,6})\]|([^.\[\]]+)")


class ControlError(InvalidInputError):
    """Its `field` is a place in a form, which may differ from the same thing's place in a spec."""


class _Rows(dict[int, Any]):
    """A list while it is being read. Its numbers have gaps where rows were removed."""


class Pairs(list[Any]):
    """A mapping whose keys the user chooses, as the rows of `key` and `value` that were posted."""


def parts_of(place: str) -> list[str | int | None]:
    """A key, a row's number, or None for a new last row."""
    return [key or (int(number) if number else None) for number, key in _PART.findall(place)]


def name_of(place: Place) -> str:
    parts = (f".{part}" if isinstance(part, str) else f"[{part}]" for part in place)
    return "".join(parts).removeprefix(".")


def inner(owner: str, key: str) -> str:
    """The place of one of its keys. The whole tree is the owner ""."""
    return f"{owner}.{key}".removeprefix(".")


def children(node: Tree | list[Any]) -> Iterable[tuple[str | int, Any]]:
    return node.items() if isinstance(node, dict) else enumerate(node)


def leaves(node: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(node, dict | list):
        for part, child in children(node):
            yield from leaves(child, (*place, part))
    else:
        yield place, node


def put(tree: Tree, place: str, value: Any) -> None:
    if not _NAME.fullmatch(place):
        raise InvalidInputError(say("library.no_such_field"), place[:200])
    parts = parts_of(place)
    node: Any = tree
    for part, below in pairwise(parts):
        slot = _slot(node, part, place)
        node = node.setdefault(slot, {} if isinstance(below, str) else _Rows())
    node[_slot(node, parts[-1], place)] = value


def _slot(node: Any, part: str | int | None, place: str) -> str | int:
    if type(node) is not (dict if isinstance(part, str) else _Rows):
        raise InvalidInputError(say("library.fields_clash"), place)
    return next(reversed(node), -1) + 1 if part is None else part


def with_lists(node: Any) -> Any:
    if isinstance(node, _Rows):
        rows = [with_lists(row) for row in node.values()]
        return Pairs(rows) if all(map(_is_a_pair, rows)) else rows
    if isinstance(node, dict):
        return {key: with_lists(value) for key, value in node.items()}
    return node


def _is_a_pair(row: object) -> bool:
    return isinstance(row, dict) and row.keys() <= {"key", "value"}


def as_list(node: object) -> list[Any]:
    """A list's items, or a row of `key` and `value` for each entry of a mapping."""
    if isinstance(node, dict):
        return [{"key": key, "value": value} for key, value in node.items()]
    return node if isinstance(node, list) else []

"""Keeps a list within one message."""

from collections.abc import AsyncIterable, Callable
from typing import TypeVar

from pydantic import BaseModel

from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.bus import MAX_MESSAGE_BYTES

ItemT = TypeVar("ItemT", bound=BaseModel)

MAX_PAGE_BYTES = MAX_MESSAGE_BYTES * 9 // 10
_MOST_DIGITS = 18


def number_in(cursor: str | None) -> int:
    """Of a list whose cursor is a count or an id. It is 0 for the first page."""
    text = cursor or "0"
    if not (text.isdecimal() and len(text) <= _MOST_DIGITS):
        raise InvalidInputError(say("progress.bad_cursor"), "cursor")
    return int(text)


def fitting(items: list[ItemT], most_bytes: int = MAX_PAGE_BYTES) -> list[ItemT]:
    """The first items that fit, and at least one."""
    size = 0
    for count, item in enumerate(items):
        size += len(item.model_dump_json().encode())
        if count and size > most_bytes:
            return items[:count]
    return items


def fit_page(items: list[ItemT], has_more: bool, cursor_of: Callable[[ItemT], str]) -> Page[ItemT]:
    shown = fitting(items)
    has_more |= len(shown) < len(items)
    return Page(items=shown, next=cursor_of(shown[-1]) if has_more and shown else None)


async def take_page(found: AsyncIterable[tuple[str, ItemT]], limit: int) -> Page[ItemT]:
    """Each item comes with the cursor that goes on after it. Only one too many is read."""
    items: list[ItemT] = []
    size, last = 0, None
    async for cursor, item in found:
        size += len(item.model_dump_json().encode())
        if items and (len(items) == limit or size > MAX_PAGE_BYTES):
            return Page(items=items, next=last)
        items.append(item)
        last = cursor
    return Page(items=items)

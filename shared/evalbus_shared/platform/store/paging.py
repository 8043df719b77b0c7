"""Keeps a list within one message."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from evalbus_shared.domain.base import Page
from evalbus_shared.platform.ports.bus import MAX_MESSAGE_BYTES

ItemT = TypeVar("ItemT", bound=BaseModel)

MAX_PAGE_BYTES = MAX_MESSAGE_BYTES * 9 // 10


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

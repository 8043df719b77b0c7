"""Keeps a page of a list within one message."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from evalbus_shared.contracts.base import Page
from evalbus_shared.ports.bus import MAX_MESSAGE_BYTES

ItemT = TypeVar("ItemT", bound=BaseModel)


def fit_page(items: list[ItemT], has_more: bool, cursor_of: Callable[[ItemT], str]) -> Page[ItemT]:
    size = 0
    for count, item in enumerate(items):
        size += len(item.model_dump_json().encode())
        if count and size > MAX_MESSAGE_BYTES * 0.9:
            items, has_more = items[:count], True
            break
    return Page(items=items, next=cursor_of(items[-1]) if has_more and items else None)

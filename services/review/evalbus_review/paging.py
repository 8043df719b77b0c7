"""Pages of cases that fit in one message."""

from collections.abc import AsyncIterator
from typing import TypeVar

from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import ShownCase

CaseT = TypeVar("CaseT", bound=ShownCase)

_PAGE_BYTES = 900_000


def read_cursor(cursor: str | None) -> int | None:
    """A cursor is the id of the page's first case."""
    if not cursor:
        return None
    if not (cursor.isdecimal() and len(cursor) < 20):
        raise InvalidInputError(say("review.bad_cursor"), "cursor")
    return int(cursor)


async def take_page(cases: AsyncIterator[CaseT], limit: int) -> Page[CaseT]:
    items: list[CaseT] = []
    size = 0
    async for case in cases:
        size += len(case.model_dump_json().encode())
        if items and (len(items) >= limit or size > _PAGE_BYTES):
            return Page(items=items, next=str(case.id))
        items.append(case)
    return Page(items=items)

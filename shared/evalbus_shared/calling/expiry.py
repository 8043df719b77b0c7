"""Documents about calls are tagged with the day of their last change, and expire by it."""

import time

from pydantic import Field

from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

_BATCH = 20  # a page of the journal may have megabytes


def today() -> int:
    return int(time.time() // 86_400)


class Dated(Document):
    day: int = Field(default_factory=today, description="Days since 1970.")

    def tags(self) -> tuple[str, ...]:
        return (_tag(self.day),)


class _Bookmark(Document):
    collection: str
    day: int = Field(description="The first day that may still have documents.")

    def key(self) -> str:
        return self.collection


async def expire(documents: Documents, collection: str, keep_days: int, day: int) -> None:
    """Delete what last changed more than `keep_days` before `day`."""
    first_kept = day - keep_days
    await _delete_before(documents, collection, "", first_kept, day)

    def advance(bookmark: _Bookmark) -> None:
        bookmark.day = max(bookmark.day, first_kept)

    await _bookmarks(documents).update(collection, advance)


async def expire_within(
    documents: Documents, collection: str, prefix: str, first_kept: int
) -> None:
    """Delete what has that prefix and last changed before a day, ahead of the whole collection."""
    await _delete_before(documents, collection, prefix, first_kept, today())


async def _delete_before(
    documents: Documents, collection: str, prefix: str, first_kept: int, day: int
) -> None:
    start = _Bookmark(collection=collection, day=day - 1)
    first_day = await _bookmarks(documents).update(collection, lambda mark: mark.day, lambda: start)
    for expired_day in range(first_day, first_kept):
        selection = Selection(prefix, _tag(expired_day))
        while records := await documents.scan(collection, selection, _BATCH):
            await documents.delete(collection, [record.key for record in records])


def _bookmarks(documents: Documents) -> Collection[_Bookmark]:
    return Collection(documents, "call_expiry", _Bookmark)


def _tag(day: int) -> str:
    return f"day:{day}"

"""Documents about calls are tagged with the day of their last change, and expire by it."""

import time

from pydantic import Field

from evalbus_shared.ports.documents import Documents, Selection
from evalbus_shared.store.collection import Collection, Document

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
    bookmarks = Collection(documents, "call_expiry", _Bookmark)
    start = _Bookmark(collection=collection, day=day - 1)
    first_day = await bookmarks.update(collection, lambda bookmark: bookmark.day, lambda: start)
    first_kept = day - keep_days
    for expired_day in range(first_day, first_kept):
        selection = Selection(tag=_tag(expired_day))
        while records := await documents.scan(collection, selection, _BATCH):
            await documents.delete(collection, [record.key for record in records])

    def advance(bookmark: _Bookmark) -> None:
        bookmark.day = max(bookmark.day, first_kept)

    await bookmarks.update(collection, advance)


def _tag(day: int) -> str:
    return f"day:{day}"

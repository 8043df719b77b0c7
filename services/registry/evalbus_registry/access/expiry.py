"""Documents that are of use only for a while."""

from datetime import datetime
from typing import TypeVar

from evalbus_shared.domain.base import now
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.store.collection import Collection, Document


def has_passed(time: datetime | None) -> bool:
    return time is not None and time <= now()


class Expiring(Document):
    expires_at: datetime

    @property
    def is_expired(self) -> bool:
        return has_passed(self.expires_at)


ExpiringT = TypeVar("ExpiringT", bound=Expiring)


async def drop_expired(collection: Collection[ExpiringT]) -> None:
    """Only frees the space. Readers check the time themselves."""
    async for document in collection.scan(Selection()):
        if document.is_expired:
            await collection.delete(document.key())

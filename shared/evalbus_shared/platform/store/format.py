"""The store's format. One record has it, and no service touches a store of another format."""

import asyncio
from datetime import datetime

from pydantic import Field

from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document
from evalbus_shared.platform.store.ownership import OF_WORKSPACES

FORMAT = 3
MIGRATIONS = "migrations"  # the collection of the record, and of an upgrade's undo log

_KEY = "format"


class StoreFormat(Document):
    """The other fields say how far the registry has got with an upgrade to that format."""

    format: int = FORMAT
    is_upgrading: bool = False
    migration: int = Field(0, description="How many are done.")
    after: str | None = Field(None, description="The last key that the next one has done.")
    commits: int = 0
    holder: str = Field("", description="The registry that is upgrading.")
    held_until: datetime | None = None

    def key(self) -> str:
        return _KEY


def format_records(documents: Documents) -> Collection[StoreFormat]:
    return Collection(documents, MIGRATIONS, StoreFormat)


async def read_format(documents: Documents) -> StoreFormat | None:
    """None for a new store, and for one from before the record. It refuses a newer format."""
    stored = await format_records(documents).get(_KEY)
    if stored and stored.format > FORMAT:
        raise ConflictError(say("common.newer_format", format=stored.format, newest=FORMAT))
    return stored


async def needs_upgrade(documents: Documents) -> bool:
    if stored := await read_format(documents):
        return stored.is_upgrading
    firsts = (documents.scan(collection, Selection(), 1) for collection in OF_WORKSPACES)
    return any(await asyncio.gather(*firsts))

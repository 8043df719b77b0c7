"""The named things of one kind in each workspace."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from evalbus_shared.domain.errors import ConflictError, InvalidInputError, NotFoundError
from evalbus_shared.domain.kinds import SaveEntry
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.revisions import check_revision
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

_NAMES_TO_SUGGEST_FROM = 200


class Entry(Document):
    workspace: str
    name: str

    def key(self) -> str:
        return f"{self.workspace}/{self.name}"

    def as_spec(self) -> BaseModel:
        """As its author wrote it, with secrets masked."""
        raise NotImplementedError

    def check_revision(self, seen: str | None) -> None:
        spec = self.as_spec()
        check_revision(seen, spec, type(spec))


EntryT = TypeVar("EntryT", bound=Entry)
ResultT = TypeVar("ResultT")


def use_tag(kind: str, name: str) -> str:
    """Marks a run or a published benchmark that depends on this thing."""
    return f"uses:{kind}:{name}"


def noun(kind: str) -> str:
    """The kind as a word of a message."""
    return say(f"catalogue.{kind}")


class NamedCollection(Generic[EntryT]):
    def __init__(self, documents: Documents, kind: str, shape: type[EntryT]) -> None:
        self.kind = kind
        self.shape = shape
        self.collection = Collection(documents, f"{kind}s", shape)

    async def find(self, workspace: str, name: str) -> EntryT | None:
        return await self.collection.get(f"{workspace}/{name}")

    async def get(self, workspace: str, name: str) -> EntryT:
        entry = await self.find(workspace, name)
        if entry is None:
            raise self._missing(name)
        return entry

    async def resolve(self, workspace: str, name: str, place: str) -> EntryT:
        """A name inside something that a user sent, where a wrong one is bad input."""
        entry = await self.find(workspace, name)
        if entry is not None:
            return entry
        known = await self.collection.page(Selection(f"{workspace}/"), _NAMES_TO_SUGGEST_FROM)
        hint = suggest(name, (each.name for each in known.items))
        raise InvalidInputError(
            say("catalogue.not_registered", kind=noun(self.kind), name=name, hint=hint), place
        )

    async def save(self, entry: EntryT, request: SaveEntry[Any, Any]) -> None:
        def overwrite(stored: EntryT) -> None:
            stored.check_revision(request.revision)
            for field, value in entry:
                setattr(stored, field, value)

        if request.replace:
            await self.update(entry.workspace, entry.name, overwrite)
        elif not await self.collection.add(entry):
            raise self.taken(entry.name)

    async def update(
        self, workspace: str, name: str, change: Callable[[EntryT], ResultT]
    ) -> ResultT:
        try:
            return await self.collection.update(f"{workspace}/{name}", change)
        except NotFoundError:
            raise self._missing(name) from None

    def all_in(self, workspace: str) -> AsyncIterator[EntryT]:
        return self.collection.scan(Selection(f"{workspace}/"))

    async def previous(self, name: str, request: SaveEntry[Any, Any]) -> EntryT | None:
        """What a save would replace. Refuses a save that cannot succeed, before it has effects."""
        if request.replace:
            entry = await self.get(request.workspace, name)
            entry.check_revision(request.revision)
            return entry
        if await self.find(request.workspace, name):
            raise self.taken(name)
        return None

    def taken(self, name: str) -> ConflictError:
        return ConflictError(say("catalogue.taken", kind=noun(self.kind), name=name), "name")

    def _missing(self, name: str) -> NotFoundError:
        return NotFoundError(say("catalogue.missing", kind=noun(self.kind), name=name))

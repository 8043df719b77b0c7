"""Typed access to one collection of documents."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from evalbus_shared.contracts.base import Page, Stored
from evalbus_shared.errors import NotFoundError
from evalbus_shared.ports.documents import Documents, Record, Selection


class Document(Stored):
    def key(self) -> str:
        raise NotImplementedError

    def as_json(self) -> str:
        return self.model_dump_json()

    def tags(self) -> tuple[str, ...]:
        """What it can be found by, besides its key."""
        return ()


DocumentT = TypeVar("DocumentT", bound=Document)
ResultT = TypeVar("ResultT")


class Collection(Generic[DocumentT]):
    def __init__(self, documents: Documents, name: str, shape: type[DocumentT]) -> None:
        self._documents = documents
        self._name = name
        self._shape = shape

    async def get(self, key: str) -> DocumentT | None:
        found = await self.get_many([key])
        return found[0] if found else None

    async def get_many(self, keys: Sequence[str]) -> list[DocumentT]:
        return [self._decode(record) for record in await self._documents.get(self._name, keys)]

    async def add(self, document: DocumentT) -> bool:
        """False when the key is taken."""
        return await self.add_many([document]) == 1

    async def add_many(self, documents: Sequence[DocumentT]) -> int:
        return await self._documents.insert(self._name, [_encode(each) for each in documents])

    async def update(
        self,
        key: str,
        change: Callable[[DocumentT], ResultT],
        missing: Callable[[], DocumentT] | None = None,
    ) -> ResultT:
        """Let `change` edit the document in place, store it, and return what `change` returned.

        `change` runs again whenever another writer got in first, so it does no I/O. If there is no
        such document it starts from `missing()`, or raises `NotFoundError`.
        """
        while True:
            records = await self._documents.get(self._name, [key])
            if records:
                document = self._decode(records[0])
                result = change(document)
                changed = _encode(document, records[0].revision + 1)
                if changed.body == records[0].body:
                    return result
                if await self._documents.replace(self._name, changed):
                    return result
            elif missing is None:
                raise NotFoundError(f"'{key}' is not among the {self._name}")
            else:
                document = missing()
                result = change(document)
                if await self.add(document):
                    return result

    async def page(self, selection: Selection, limit: int) -> Page[DocumentT]:
        """`next` is the key to go on `after`, or None on the last page."""
        records = await self._documents.scan(self._name, selection, limit + 1)
        items = [self._decode(record) for record in records[:limit]]
        return Page(items=items, next=records[limit - 1].key if len(records) > limit else None)

    async def scan(self, selection: Selection, batch: int = 500) -> AsyncIterator[DocumentT]:
        while True:
            page = await self.page(selection, batch)
            for document in page.items:
                yield document
            if page.next is None:
                return
            selection = replace(selection, after=page.next)

    async def delete(self, *keys: str) -> None:
        await self._documents.delete(self._name, keys)

    async def delete_prefix(self, prefix: str) -> None:
        await self._documents.delete_prefix(self._name, prefix)

    def _decode(self, record: Record) -> DocumentT:
        return self._shape.model_validate_json(record.body)


def _encode(document: Document, revision: int = 1) -> Record:
    return Record(document.key(), document.as_json(), document.tags(), revision)

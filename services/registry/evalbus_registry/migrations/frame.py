"""What a migration is, and what it reads and writes the store through.

`each_run` and `each_document` call a plain function with stored JSON, which it edits in place.
What it changes through `OldStore` is first copied to an undo log. After a crash the unfinished
piece is rolled back, so the function never meets its own output and need not be safe to repeat.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import structlog
from pydantic_core import from_json, to_json

from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.ports.documents import Documents, Record, Selection
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.store import storage
from evalbus_shared.platform.store.format import MIGRATIONS

Json = dict[str, Any]

# Among the runs, and before them all, is the record that stops releases 1 and 2 as they start.
GUARD_KEY = "!format"
ALL_RUNS = Selection(after=GUARD_KEY)

_BATCH = 20  # A page of the journal may have megabytes.
_UNDO, _BLOB, _ABSENT = "undo/", "blob", ""

log = structlog.get_logger()


@dataclass
class OldDocument:
    """An edit may change any of these. Without a `key`, the document is deleted."""

    key: str | None
    content: Json
    tags: tuple[str, ...] = ()


class OldStore:
    """The documents and blobs as JSON, for one piece of an upgrade. Reads see earlier writes."""

    def __init__(self, backends: Backends, piece: int) -> None:
        self.has_changed = False
        self.backends = backends
        self.blobs = backends.blobs
        self._documents = backends.documents
        self._undo = f"{_UNDO}{piece}/"

    async def document(self, collection: str, key: str) -> Json | None:
        found = await self._documents.get(collection, [key])
        return _opened(found[0]).content if found else None

    async def documents(self, collection: str, prefix: str = "") -> AsyncIterator[Json]:
        async for records in batches(self._documents, collection, Selection(prefix)):
            for record in records:
                yield from_json(record.body)

    async def edit_documents(
        self, collection: str, prefix: str, edit: Callable[[OldDocument], None]
    ) -> None:
        """One that gets a new key replaces any that has it, and is not edited again."""
        moved: set[str | None] = set()
        async for records in batches(self._documents, collection, Selection(prefix)):
            for record in (each for each in records if each.key not in moved):
                edit(document := _opened(record))
                await self.save(collection, record, document)
                if document.key != record.key:
                    moved.add(document.key)

    async def add_document(self, collection: str, document: OldDocument) -> None:
        """It replaces any that has its key."""
        assert document.key is not None
        found = await self._documents.get(collection, [document.key])
        await self._remember(collection, found[0] if found else Record(document.key, _ABSENT))
        await _overwrite(self._documents, collection, _closed(document.key, document))

    async def save(self, collection: str, record: Record, document: OldDocument) -> None:
        """Stores what an edit has made of the record."""
        if document == _opened(record):
            return
        await self._remember(collection, record)
        if document.key == record.key:
            changed = replace(_closed(record.key, document), revision=record.revision + 1)
            if not await self._documents.replace(collection, changed):
                await _overwrite(self._documents, collection, changed)
            return
        await self._documents.delete(collection, [record.key])
        if document.key is not None:
            await self.add_document(collection, document)

    async def blob_keys(self, prefix: str) -> list[str]:
        return [blob.key async for blob in self.blobs.scan(prefix)]

    async def read_blob(self, key: str) -> Any:
        return await read_json(self.blobs, key)

    async def read_blobs(self, prefix: str) -> AsyncIterator[tuple[str, Json]]:
        async for each in readable(self.blobs, await self.blob_keys(prefix)):
            yield each

    async def write_blob(self, key: str, content: Json | bytes) -> None:
        """A blob keeps its key, which is the hash of what it was, since documents name it."""
        await self._remember_blob(key)
        await self.blobs.put(key, content if isinstance(content, bytes) else to_json(content))

    async def edit_records(self, key: str, edit: Callable[[Json], None]) -> None:
        """For a blob with a record on each line. One line is in memory at a time."""
        with scratch_folder() as scratch:
            old, new = scratch / "old", scratch / "new"
            await self.blobs.download(key, old)
            if await asyncio.to_thread(edit_lines, old, new, partial(edit_record, edit)):
                await self._remember_blob(key)
                await self.blobs.upload(key, new)

    async def roll_back(self) -> None:
        """Puts back all that this piece has changed."""
        async for records in batches(self._documents, MIGRATIONS, Selection(self._undo)):
            for saved in records:
                collection, _, key = saved.key.removeprefix(self._undo).partition("/")
                if collection == _BLOB and saved.body == _ABSENT:
                    await self.blobs.delete(key)
                elif collection == _BLOB:
                    await self._copy_blob(saved.body, key)
                elif saved.body == _ABSENT:
                    await self._documents.delete(collection, [key])
                else:
                    await _overwrite(self._documents, collection, replace(saved, key=key))

    async def forget_undo_logs(self) -> None:
        await self._documents.delete_prefix(MIGRATIONS, _UNDO)
        await self.blobs.delete_prefix(_UNDO)

    async def _remember(self, collection: str, record: Record) -> None:
        """Only the first copy of a document is taken, since its key is then in use."""
        self.has_changed = True
        saved = replace(record, key=f"{self._undo}{collection}/{record.key}")
        await self._documents.insert(MIGRATIONS, [saved])

    async def _remember_blob(self, key: str) -> None:
        self.has_changed = True
        if await self._documents.get(MIGRATIONS, [f"{self._undo}{_BLOB}/{key}"]):
            return
        copy = self._undo + sha256(key.encode()).hexdigest()
        try:
            await self._copy_blob(key, copy)
        except NotFoundError:
            copy = _ABSENT
        await self._remember(_BLOB, Record(key, copy))

    async def _copy_blob(self, source: str, target: str) -> None:
        with scratch_folder() as scratch:
            await self.blobs.download(source, scratch / "blob")
            await self.blobs.upload(target, scratch / "blob")


@dataclass
class OldRun:
    """`state` is the run's document, which is stored when the migration returns."""

    store: OldStore
    key: str  # WORKSPACE/ID, which with a slash starts the keys of its other documents
    state: Json

    @property
    def prefix(self) -> str:
        """Of its blobs."""
        return storage.run_prefix(*self.key.split("/"))

    async def plans(self) -> dict[str, Json]:
        return await plans_of(self.store.blobs, self.key, self.state["plan"])


@dataclass(frozen=True)
class Sweep:
    """A migration that goes through a collection, `batch` records at once to a piece."""

    collection: str
    upgrade: Callable[[OldStore, Record], Awaitable[None]]
    batch: int = _BATCH
    after: str | None = None


# A function has no undo log. After a crash it is called again, so it must be safe to repeat.
Migration = Sweep | Callable[[Backends], Awaitable[None]]


def each_run(*upgrades: Callable[[OldRun], Awaitable[None]]) -> Migration:
    async def upgrade_run(store: OldStore, record: Record) -> None:
        document = _opened(record)
        for upgrade in upgrades:
            with passing_over_damage():
                await upgrade(OldRun(store, record.key, document.content))
        await store.save("runs", record, document)

    return Sweep("runs", upgrade_run, batch=1, after=GUARD_KEY)


def each_document(collection: str, upgrade: Callable[[Json], None]) -> Migration:
    async def upgrade_document(store: OldStore, record: Record) -> None:
        document = _opened(record)
        upgrade(document.content)
        await store.save(collection, record, document)

    return Sweep(collection, upgrade_document)


@contextmanager
def passing_over_damage() -> Iterator[None]:
    """One lost blob must keep shut neither the store nor the rest of its run."""
    try:
        yield
    except NotFoundError as error:
        log.warning("a blob is lost or damaged, and is not upgraded", cause=str(error))


async def read_json(blobs: Blobs, key: str) -> Any:
    """One that is cut short is as good as lost."""
    content = await blobs.get(key)
    try:
        return from_json(content)
    except ValueError as error:
        raise NotFoundError(say("common.at", place=key, problem=str(error))) from None


async def readable(blobs: Blobs, keys: Iterable[str]) -> AsyncIterator[tuple[str, Json]]:
    for key in keys:
        with passing_over_damage():
            yield key, await read_json(blobs, key)


async def plans_of(blobs: Blobs, run: str, present: str) -> dict[str, Json]:
    """By key. A run has a plan for each resume and rescore, and the present one is first."""
    stored = blobs.scan(f"{storage.run_prefix(*run.split('/'))}plan/")
    keys = dict.fromkeys([present, *[blob.key async for blob in stored]])
    return {key: plan async for key, plan in readable(blobs, keys)}


async def batches(
    documents: Documents, collection: str, selection: Selection, size: int = _BATCH
) -> AsyncIterator[list[Record]]:
    while records := await documents.scan(collection, selection, size):
        yield records
        selection = replace(selection, after=records[-1].key)


def edit_lines(source: Path, target: Path, edit: Callable[[bytes], bytes]) -> bool:
    """True if that changes any."""
    is_changed = False
    with source.open("rb") as old, target.open("wb") as new:
        for line in old:
            new.write(edited := edit(line))
            is_changed |= edited != line
    return is_changed


def edit_record(edit: Callable[[Json], None], line: bytes) -> bytes:
    record = line.rstrip(b",\n")
    try:
        content = from_json(record)
    except ValueError:  # a line that opens or closes the list of records
        return line
    edit(content)
    return line if content == from_json(record) else to_json(content) + line[len(record) :]


def _opened(record: Record) -> OldDocument:
    return OldDocument(record.key, from_json(record.body), record.tags)


def _closed(key: str, document: OldDocument) -> Record:
    return Record(key, to_json(document.content).decode(), document.tags)


async def _overwrite(documents: Documents, collection: str, record: Record) -> None:
    if found := await documents.get(collection, [record.key]):
        await documents.replace(collection, replace(record, revision=found[0].revision + 1))
    else:
        await documents.insert(collection, [record])

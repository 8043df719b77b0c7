"""Finished calls, saved several times a second so that a crash repeats almost none of them."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from typing import NamedTuple

from evalbus_shared.calling.expiry import Dated
from evalbus_shared.calling.records import CallRecord
from evalbus_shared.calling.reuse import ReusableAnswers
from evalbus_shared.calling.session import CallResult
from evalbus_shared.contracts.steps import Stage
from evalbus_shared.ports.documents import Documents, Selection
from evalbus_shared.runtime.step import Step
from evalbus_shared.store.collection import Collection

JOURNAL = "call_journal"
FLUSH_SECONDS = 0.1

_MOST_LAG_SECONDS = 0.4
_PAGE_BYTES = 2**20
_ENTRY_BYTES = 1000  # at most, beside the reply itself


class Section(NamedTuple):
    """Where one step's calls are kept. All generations of the step share the prefix."""

    prefix: str
    generation: int

    @classmethod
    def of(cls, step: Step) -> "Section":
        ticket = step.ticket
        # A rescore may have another judge or rubric, so it must not find the old verdicts.
        scoring = step.assignment.scoring if step.id.stage is Stage.JUDGE else 0
        return cls(f"{ticket.workspace}/{ticket.run}/{step.id}@{scoring}/", ticket.generation)


class JournalEntry(NamedTuple):
    """A finished call. Its record is made when it is saved, which is quicker in a batch."""

    section: Section
    key: str
    request: str
    result: CallResult
    size: int
    reuse_key: str | None
    ended_at: float


class _Page(Dated):
    id: str
    generation: int
    outcomes: dict[str, CallRecord] = {}

    def key(self) -> str:
        return self.id

    def as_json(self) -> str:
        return self.model_dump_json(exclude_none=True)


def request_hash(body: bytes) -> str:
    return blake2b(body, digest_size=8).hexdigest()


class Journal:
    def __init__(self, documents: Documents) -> None:
        self.reusable = ReusableAnswers(documents)
        self._pages = Collection(documents, JOURNAL, _Page)
        self._unsaved: list[JournalEntry] = []
        self._saved = 0
        self._flushing = asyncio.Lock()

    @property
    def is_behind(self) -> bool:
        """If so no call should start, since a crash now would repeat too many."""
        unsaved = self._unsaved
        return bool(unsaved) and time.monotonic() - unsaved[0].ended_at > _MOST_LAG_SECONDS

    def add(self, entry: JournalEntry) -> None:
        self._unsaved.append(entry)

    async def flush(self) -> None:
        """Saves what has been added so far. Those who wait together share one write."""
        wanted = self._saved + len(self._unsaved)
        async with self._flushing:
            if self._saved < wanted:
                entries = self._unsaved.copy()
                recorded = [(each, CallRecord.of(each.result, each.request)) for each in entries]
                await self._pages.add_many(list(_paginate(recorded)))
                await self.reusable.keep({e.reuse_key: made for e, made in recorded if e.reuse_key})
                del self._unsaved[: len(entries)]
                self._saved += len(entries)

    async def recall(self, section: Section) -> "Recalled":
        """A failure counts only in its own generation, since a later one is there to retry it."""
        successes: dict[tuple[str, str | None], CallRecord] = {}
        failures: dict[tuple[str, str | None], CallRecord] = {}
        async for page in self._pages.scan(Selection(section.prefix)):
            for key, record in page.outcomes.items():
                if record.error is None:
                    successes[key, record.request] = record
                elif page.generation == section.generation:
                    failures[key, record.request] = record
        return Recalled(failures | successes)

    async def drop(self, section: Section) -> None:
        await self._pages.delete_prefix(section.prefix)


class Recalled(NamedTuple):
    """A step's records, by key and by the hash of their request. Release 1 kept no hash."""

    records: dict[tuple[str, str | None], CallRecord]

    def take(self, key: str, request: str) -> CallRecord | None:
        return self.records.pop((key, request), None) or self.records.pop((key, None), None)


def _paginate(recorded: list[tuple[JournalEntry, CallRecord]]) -> Iterator[_Page]:
    by_section: dict[Section, list[tuple[JournalEntry, CallRecord]]] = defaultdict(list)
    for entry, record in recorded:
        by_section[entry.section].append((entry, record))
    for section, unpaged in by_section.items():
        while unpaged:
            page = _Page(id=section.prefix + secrets.token_hex(8), generation=section.generation)
            size = 0
            while unpaged and size < _PAGE_BYTES:
                entry, record = unpaged.pop()
                page.outcomes[entry.key] = record
                repeats_the_reply = record.captured or record.provider_state
                size += len(record.model_dump_json()) if repeats_the_reply else entry.size
                size += _ENTRY_BYTES
            yield page

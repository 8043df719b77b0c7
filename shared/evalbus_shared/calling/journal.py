"""Finished calls, saved several times a second so that a crash repeats almost none of them."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import orjson

from evalbus_shared.calling.calls import Outcome
from evalbus_shared.calling.credentials import Target
from evalbus_shared.calling.expiry import Dated
from evalbus_shared.contracts.outputs import Usage
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Stage
from evalbus_shared.ports.documents import Documents, Selection
from evalbus_shared.runtime.step import Step
from evalbus_shared.store.collection import Collection

JOURNAL = "call_journal"
REUSABLE = "call_answers"
FLUSH_SECONDS = 0.1

_MOST_LAG_SECONDS = 0.4
_PAGE_BYTES = 2**20
_ENTRY_BYTES = 1000  # at most, beside the reply itself


class Shelf(NamedTuple):
    """Where one step's calls are kept. All generations of the step share the prefix."""

    prefix: str
    generation: int

    @classmethod
    def of(cls, step: Step) -> "Shelf":
        ticket = step.ticket
        # A rescore may have another judge or rubric, so it must not find the old verdicts.
        scoring = step.assignment.scoring if step.id.stage is Stage.JUDGE else 0
        return cls(f"{ticket.workspace}/{ticket.run}/{step.id}@{scoring}/", ticket.generation)


class Entry(NamedTuple):
    shelf: Shelf
    key: str
    outcome: Outcome
    size: int
    reuse_key: str | None
    ended_at: float


class _Page(Dated):
    id: str
    generation: int
    outcomes: dict[str, Outcome] = {}

    def key(self) -> str:
        return self.id


class _Reusable(Dated):
    id: str
    outcome: Outcome

    def key(self) -> str:
        return self.id


def reuse_key(workspace: str, endpoint: Endpoint, target: Target, body: bytes, repeat: int) -> str:
    """The headers count too: many applications behind one URL differ only in their key."""
    request = [endpoint.model, endpoint.answer_path, str(target.url), target.headers, repeat]
    digest = sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS) + body)
    return f"{workspace}/{digest.hexdigest()}"


class Journal:
    def __init__(self, documents: Documents) -> None:
        self._pages = Collection(documents, JOURNAL, _Page)
        self._reusable = Collection(documents, REUSABLE, _Reusable)
        self._unsaved: list[Entry] = []
        self._flushing = asyncio.Lock()

    @property
    def is_behind(self) -> bool:
        """If so no call should start, since a crash now would repeat too many."""
        unsaved = self._unsaved
        return bool(unsaved) and time.monotonic() - unsaved[0].ended_at > _MOST_LAG_SECONDS

    def record(self, entry: Entry) -> None:
        self._unsaved.append(entry)

    async def flush(self) -> None:
        async with self._flushing:
            entries = self._unsaved.copy()
            if entries:
                await self._pages.add_many(list(_paginate(entries)))
            if reusable := list(_reusable(entries)):
                await self._reusable.add_many(reusable)
            del self._unsaved[: len(entries)]

    async def recall(self, shelf: Shelf) -> dict[str, Outcome]:
        """A failure counts only in its own generation, since a later one is there to retry it."""
        successes: dict[str, Outcome] = {}
        failures: dict[str, Outcome] = {}
        async for page in self._pages.scan(Selection(shelf.prefix)):
            for key, outcome in page.outcomes.items():
                if outcome.error is None:
                    successes[key] = outcome
                elif page.generation == shelf.generation:
                    failures[key] = outcome
        return failures | successes

    async def find_reusable(self, reuse_keys: Sequence[str]) -> dict[str, Outcome]:
        free = Usage(input_tokens=0, output_tokens=0, reused=True)
        found = await self._reusable.get_many(reuse_keys)
        return {each.id: each.outcome.model_copy(update={"usage": free}) for each in found}

    async def drop(self, shelf: Shelf) -> None:
        await self._pages.delete_prefix(shelf.prefix)


def _paginate(entries: list[Entry]) -> Iterator[_Page]:
    by_shelf: dict[Shelf, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_shelf[entry.shelf].append(entry)
    for shelf, shelved in by_shelf.items():
        while shelved:
            page = _Page(id=shelf.prefix + secrets.token_hex(8), generation=shelf.generation)
            size = 0
            while shelved and size < _PAGE_BYTES:
                entry = shelved.pop()
                page.outcomes[entry.key] = entry.outcome
                size += entry.size + _ENTRY_BYTES
            yield page


def _reusable(entries: list[Entry]) -> Iterator[_Reusable]:
    for entry in entries:
        if entry.reuse_key and entry.outcome.error is None:
            yield _Reusable(id=entry.reuse_key, outcome=entry.outcome)

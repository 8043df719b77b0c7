"""A model's offline answers in a scratch SQLite file, so that a join of any size fits in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from evalbus_scorer.scratch import scratch_database
from evalbus_shared.errors import InvalidInputError


class OfflineAnswer(NamedTuple):
    """`key` is a sample's id or position. `place` says where the answer was, for messages."""

    key: str
    value: JsonValue
    place: str


@dataclass(frozen=True)
class AnswerTable:
    """It holds only a path, so that it can be handed to another process."""

    path: Path
    by_id: bool

    def add(self, answers: Iterable[OfflineAnswer]) -> None:
        with self.opened() as database:
            for key, value, place in answers:
                try:
                    database.execute(
                        "INSERT INTO answers VALUES (?, ?, NULL)", (key, to_json(value))
                    )
                except sqlite3.IntegrityError:
                    detail = f"{place}: the id '{key[:100]}' has two answers; keep one of them"
                    raise InvalidInputError(detail) from None

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        with scratch_database(self.path) as database:
            database.execute("CREATE TABLE IF NOT EXISTS answers (key PRIMARY KEY, value, taker)")
            yield database

    def take(self, database: sqlite3.Connection, position: int, row_id: str | None) -> JsonValue:
        """A sample's answer, or null. Two rows with one id cannot both have it."""
        key = row_id if self.by_id else str(position)
        found = database.execute(
            "SELECT value, taker FROM answers WHERE key = ?", (key,)
        ).fetchone()
        if found is None:
            return None
        if found[1] not in (None, position):
            raise InvalidInputError(
                f"an earlier row has the id '{str(key)[:100]}' too, so offline answers cannot be "
                "joined on it; give each row its own id"
            )
        if self.by_id:
            database.execute("UPDATE answers SET taker = ? WHERE key = ?", (position, key))
        value: JsonValue = from_json(found[0])
        return value

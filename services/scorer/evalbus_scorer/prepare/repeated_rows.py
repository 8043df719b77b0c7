"""Rows that hold their own answers and share an id, such as a log of four tries at each task."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import groupby
from pathlib import Path

from pydantic_core import to_json

from evalbus_scorer.prepare.answer_table import too_many_answers
from evalbus_scorer.prepare.chunks import MAX_CHUNK_BYTES
from evalbus_shared.domain.base import compact_json
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.samples import Sample
from evalbus_shared.platform.process.scratch import scratch_database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS samples (position INTEGER PRIMARY KEY, identity UNIQUE);
CREATE TABLE IF NOT EXISTS tries (position, sample);
CREATE INDEX IF NOT EXISTS by_position ON tries (position);
"""


def identity_of(sample: Sample) -> str:
    """Two files may each number their rows from 1, so an id alone does not make two rows one."""
    return blake2b(to_json([sample.id, sample.input, sample.reference]), digest_size=16).hexdigest()


@dataclass
class RepeatedRows:
    """Makes one sample of such rows, on disk. `models` are those with an answer in each row."""

    path: Path
    models: list[str]
    repeats: int
    has_repeats: bool = False
    short: int = 0  # samples with fewer rows than repeats
    _dealt: int = 0

    def add(self, samples: list[bytes]) -> None:
        with scratch_database(self.path) as database:
            database.executescript(_SCHEMA)
            for data in samples:
                position = self._position_of(database, Sample.model_validate_json(data))
                database.execute("INSERT INTO tries VALUES (?, ?)", (position, data))

    def deal(self) -> list[bytes]:
        """The next few samples, or none at the end."""
        hand: list[bytes] = []
        size = 0
        with scratch_database(self.path) as database:
            for tries in self._undealt(database):
                hand.append(compact_json(self._merged(tries)))
                self._dealt += 1
                if (size := size + len(hand[-1])) > MAX_CHUNK_BYTES:
                    break
        return hand

    def _position_of(self, database: sqlite3.Connection, sample: Sample) -> int | None:
        """Counted from 1, in the order of each sample's first row."""
        identity = [identity_of(sample)]
        query = "SELECT position FROM samples WHERE identity = ?"
        if found := database.execute(query, identity).fetchone():
            self.has_repeats = True
            return int(found[0])
        return database.execute("INSERT INTO samples VALUES (NULL, ?)", identity).lastrowid

    def _undealt(self, database: sqlite3.Connection) -> Iterator[list[Sample]]:
        query = "SELECT position, sample FROM tries WHERE position > ? ORDER BY position, rowid"
        for _, rows in groupby(database.execute(query, (self._dealt,)), key=lambda row: row[0]):
            tries: list[Sample] = []
            for _, data in rows:
                if len(tries) == self.repeats:
                    raise InvalidInputError(too_many_answers(tries[0].id, self.repeats))
                tries.append(Sample.model_validate_json(data))
            yield tries

    def _merged(self, tries: list[Sample]) -> Sample:
        sample = tries[0]
        sample.position = self._dealt
        sample.repeat_rows = [each.row for each in tries[1:]]
        if self.models and self.has_repeats:
            for model in self.models:
                sample.offline_repeats[model] = [each.offline.get(model) for each in tries]
                if model in sample.offline_captured:
                    captured = (each.captured_with(model, 0) for each in tries)
                    sample.offline_captured[model] = [each or {} for each in captured]
            if len(tries) < self.repeats:
                self.short += 1
        return sample

"""A model's offline answers in a scratch SQLite file, so that a join of any size fits in memory."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from evalbus_scorer.prepare.selection import Selection
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import code_of, restored, say, values_of
from evalbus_shared.domain.outputs import Captured
from evalbus_shared.domain.plan import Plan, PlannedModel, PlannedTask
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.scratch import scratch_database

JoinKey = Literal["position", "serial", "id", "column"]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS answers (key, repeat, answer, taker, PRIMARY KEY (key, repeat))
"""


class OfflineAnswer(NamedTuple):
    """`place` says where the answer was, for messages.

    `ids` and `input` are what its line says of the row that it answers, by which a join by position
    is checked. `input_column` is set when that input is from a column of another name.
    """

    value: JsonValue
    place: str
    ids: dict[str, str]
    input: str = ""
    input_column: str | None = None
    captured: Captured | None = None
    raised: tuple[str, str] | None = None  # a function's exception: its type and its words
    decoded: str | None = None  # a provider's reply, as the JSON of an `Answer`
    beside: dict[str, JsonValue] | None = None  # the cells of its line that may be its labels

    def written(self) -> bytes:
        return to_json((self, code_of(self.place), values_of(self.place)))

    @classmethod
    def read(cls, written: bytes) -> "OfflineAnswer":
        (value, place, *others), code, values = from_json(written)
        return cls(value, restored(place, code, values), *others)


class Entry(NamedTuple):
    """Without a `repeat`, the answer is the next one of its key."""

    key: str
    answer: OfflineAnswer
    repeat: int | None = None


@dataclass
class AnswerTable:
    """It holds only a path, so that it can be handed to another process.

    `has_repeats` says that each repeat has an answer of its own. Otherwise one serves them all.
    `places` are where its files have the answers. At `shared_places`, the source may have
    nothing but a copy of the task's own column.
    """

    path: Path
    joined_on: JoinKey
    repeats: int
    has_repeats: bool = False
    column: str | None = None  # the task's, when they are joined on one that is not its `id`
    has_serials: bool = False  # as the keys of the rows that have no id
    places: list[str] = field(default_factory=list)
    shared_places: list[str] = field(default_factory=list)

    def add(self, entries: Iterable[Entry]) -> None:
        with self.opened() as database:
            for key, answer, repeat in entries:
                if not _insert(database, key, repeat or 0, answer):
                    _insert(database, key, self._next_repeat(database, key, answer), answer)
                    self.has_repeats = True

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        with scratch_database(self.path) as database:
            database.execute(_SCHEMA)
            yield database

    def take(
        self, database: sqlite3.Connection, key: str | None, taker: str
    ) -> dict[int, OfflineAnswer]:
        """A sample's answers, by repeat. Two samples with one id cannot both have them."""
        query = "SELECT repeat, answer, taker FROM answers WHERE key = ? ORDER BY repeat"
        found = database.execute(query, (key,)).fetchall()
        if found and self.joined_on != "position":
            if found[0][2] not in (None, taker):
                raise InvalidInputError(say("offline.repeated_id", id=str(key)[:100]))
            database.execute("UPDATE answers SET taker = ? WHERE key = ?", (taker, key))
        return {repeat: OfflineAnswer.read(answer) for repeat, answer, _ in found}

    def left_over(self) -> tuple[int, str]:
        """How many answers have an id that no sample took, and where the first of them is."""
        if self.joined_on == "position":
            return 0, ""
        with self.opened() as database:
            query = "SELECT COUNT(*), answer, MIN(rowid) FROM answers WHERE taker IS NULL"
            count, first, _ = database.execute(query).fetchone()
        return count, OfflineAnswer.read(first).place if count else ""

    def _next_repeat(self, database: sqlite3.Connection, key: str, answer: OfflineAnswer) -> int:
        query = "SELECT COUNT(*) FROM answers WHERE key = ?"
        count: int = database.execute(query, (key,)).fetchone()[0]
        if count >= self.repeats:
            problem = too_many_answers(key, self.repeats)
            raise InvalidInputError(say("common.at", place=answer.place, problem=problem))
        return count


def too_many_answers(sample: str, repeats: int) -> str:
    if repeats == 1:
        return say("offline.two_answers", id=sample[:100])
    return say("offline.too_many_answers", id=sample[:100], repeats=repeats)


def _insert(database: sqlite3.Connection, key: str, repeat: int, answer: OfflineAnswer) -> bool:
    statement = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, NULL)"
    return database.execute(statement, (key, repeat, answer.written())).rowcount == 1


@dataclass(frozen=True)
class AnswerLoader:
    """Fills the table for one model and task. `has_ids` says whether the rows have ids."""

    blobs: Blobs
    plan: Plan
    model: PlannedModel
    task: PlannedTask
    has_ids: bool
    path: Path
    notes: list[str]

    async def _rows_answered_by(self, source: str, answers: int) -> Sequence[int]:
        """Their numbers. Answers in order are for all the rows, or for those that are kept."""
        if answers == self.task.rows or not self.task.may_leave_rows_out:
            self._require_equal_counts(source, answers, self.task.rows)
            return range(answers)
        rows = Selection(self.blobs, self.task)
        numbers = await rows.numbers(self.plan.limit if answers == self.plan.limit else None)
        rows.refuse_mistakes()
        self._require_equal_counts(source, answers, len(numbers))
        return numbers

    def _require_equal_counts(self, source: str, answers: int, rows: int) -> None:
        if answers not in (rows, min(rows, self.plan.limit or rows)):
            raise InvalidInputError(
                say(
                    "offline.counts_differ",
                    source=source,
                    answers=answers,
                    rows=rows,
                    task=self.task.name,
                )
            )

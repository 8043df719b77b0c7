"""A step's answers or a judge's scores, of which only those in use are in memory.

Their size is not known when chunks are cut. So their blob, which is one JSON document, has a line
for each record, and is read from a file.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from evalbus_shared.domain.base import compact_json
from evalbus_shared.domain.outputs import Answer, Failure, RecordId, Score
from evalbus_shared.platform.store.spool import BUFFER_BYTES, Spool

RecordT = TypeVar("RecordT", Answer, Score)

BATCH_BYTES = 4 * 2**20

_ID = re.compile(rb'\{"position":(\d+)(?:,"repeat":(\d+))?')


class Records(Mapping[RecordId, RecordT], Generic[RecordT]):
    """A record is serialised once, when it is added. Leaving closes the file."""

    _field: ClassVar[str]

    def __init__(self, path: Path | None = None) -> None:
        """It starts with the records of the blob at `path`, and may append to that file."""
        self._lines: Spool[RecordId] = Spool()
        self._errors: dict[RecordId, Failure] = {}
        self._unchecked: set[RecordId] = set()
        if path:
            self._load(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.close()

    def __setitem__(self, id: RecordId, record: RecordT) -> None:
        self._lines[id] = self._line(id, record)
        self._note_error(id, record)

    def errors(self) -> dict[RecordId, Failure]:
        for id in list(self._unchecked):
            self._note_error(id, self[id])
        return self._errors

    def size_of(self, id: RecordId) -> int:
        return self._lines.size_of(id) if id in self._lines else 0

    def batches(self, ids: Iterable[RecordId]) -> Iterator[list[RecordT]]:
        batch: list[RecordT] = []
        size = 0
        for id in ids:
            batch.append(self[id])
            if (size := size + self._lines.size_of(id)) >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def save(self, path: Path, ids: Iterable[RecordId]) -> None:
        with path.open("wb", BUFFER_BYTES) as file:
            file.write(f'{{"{self._field}":['.encode())
            for number, id in enumerate(ids):
                file.write((b",\n" if number else b"\n") + self._lines[id])
            file.write(b"\n]}")

    def __contains__(self, id: object) -> bool:
        return id in self._lines

    def __iter__(self) -> Iterator[RecordId]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    @abstractmethod
    def _line(self, id: RecordId, record: RecordT) -> bytes:
        """A JSON object that starts with the id."""

    def _note_error(self, id: RecordId, record: RecordT) -> None:
        self._unchecked.discard(id)
        if record.error:
            self._errors[id] = record.error
        else:
            self._errors.pop(id, None)

    def _load(self, path: Path) -> None:
        file = path.open("r+b", BUFFER_BYTES)
        opening = file.readline()
        spans, start = {}, len(opening)
        for line in file:
            if found := _ID.match(line):
                spans[RecordId(int(found[1]), int(found[2] or 0))] = start, len(line.rstrip(b",\n"))
            start += len(line)
        self._lines.adopt(file, spans)
        self._unchecked = set(spans)


class Answers(Records[Answer]):
    _field = "answers"

    def add(self, answer: Answer) -> None:
        """It replaces any with the same id."""
        self[RecordId.of(answer)] = answer

    def __getitem__(self, id: RecordId) -> Answer:
        return Answer.model_validate_json(self._lines[id])

    def _line(self, id: RecordId, record: Answer) -> bytes:
        return compact_json(record)


class Scores(Records[Score]):
    _field = "scores"

    def __getitem__(self, id: RecordId) -> Score:
        return _scores().validate_json(self._lines[id])

    def _line(self, id: RecordId, record: Score) -> bytes:
        fields = _scores().dump_python(record, mode="json", exclude_defaults=True)
        return to_json(id._asdict() | fields)


@cache
def _scores() -> TypeAdapter[Score]:
    return TypeAdapter(Score)

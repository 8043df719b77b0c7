"""Writes the samples as pages in dataset order, with the index that finds them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from evalbus_reporter.report.gathering.digest import Marks
from evalbus_reporter.stats.base import Integers, Mask
from evalbus_shared.domain.report import SampleIndex
from evalbus_shared.views.selection import pack

_PAGE_BYTES = 2**19


class TaskPages:
    """Lines wait in a file, since a run with `stop` has them in shuffled order."""

    def __init__(self, scratch: IO[bytes], samples: int, models: list[str]) -> None:
        self._file = scratch
        self._starts = np.full(samples, -1, np.int64)
        self.disagreeing = np.zeros(samples, bool)
        self.answered = {model: np.zeros(samples, bool) for model in models}
        self.wrong = {model: np.zeros(samples, bool) for model in models}
        self.failed = {model: np.zeros(samples, bool) for model in models}

    @property
    def present(self) -> Mask:
        return self._starts >= 0

    def add(self, marks: Marks, lines: Path) -> None:
        start, starts = self._file.tell(), []
        with lines.open("rb") as file:
            for line in file:
                starts.append(start)
                start += self._file.write(line)
        self._starts[marks.listed] = starts
        self.disagreeing[marks.disagreeing] = True
        for model in self.answered:
            self.answered[model][marks.answered.get(model, [])] = True
            self.wrong[model][marks.wrong.get(model, [])] = True
            self.failed[model][marks.failed.get(model, [])] = True

    def pages(self) -> Iterator[tuple[bytes, int]]:
        """Each page, and how many samples it has."""
        page, count = bytearray(), 0
        for start in self._starts[self.present].tolist():
            self._file.seek(start)
            page += self._file.readline()
            count += 1
            if len(page) >= _PAGE_BYTES:
                yield bytes(page), count
                page, count = bytearray(), 0
        if count:
            yield bytes(page), count


class IndexBuilder:
    """Holds each set of samples as the bits of one integer."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._starts: list[int] = []
        self._samples = 0
        self._sets: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))

    def add_task(self, name: str, pages: TaskPages, categories: dict[str, Integers]) -> None:
        """Before the task's own pages."""
        present = pages.present
        self._add("tasks", name, present[present])
        self._add("disagreeing", "", pages.disagreeing[present])
        for model in pages.answered:
            self._add("answered", model, pages.answered[model][present])
            self._add("wrong", model, pages.wrong[model][present])
            self._add("failed", model, pages.failed[model][present])
        for category, positions in categories.items():
            members = np.zeros_like(present)
            members[positions] = True
            self._add("categories", category, members[present])

    def add_page(self, key: str, samples: int) -> None:
        self._keys.append(key)
        self._starts.append(self._samples)
        self._samples += samples

    def index(self) -> SampleIndex:
        return SampleIndex(
            pages=self._keys,
            starts=self._starts,
            tasks=self._packed("tasks"),
            categories=self._packed("categories"),
            disagreeing=self._packed("disagreeing")[""],
            answered=self._packed("answered"),
            wrong=self._packed("wrong"),
            failed=self._packed("failed"),
        )

    def _add(self, kind: str, name: str, members: Mask) -> None:
        bits = int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")
        self._sets[kind][name] |= bits << self._samples

    def _packed(self, kind: str) -> dict[str, str]:
        return {name: pack(bits) for name, bits in self._sets[kind].items()}

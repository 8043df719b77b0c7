"""Writes the samples as pages in dataset order, with the index that finds them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfileobj
from typing import IO

import numpy as np

from evalbus_reporter.stats.base import Integers, Mask
from evalbus_shared.domain.report import LookupParts, SampleIndex
from evalbus_shared.domain.sample_lines import StoredSample
from evalbus_shared.views.lookup_writing import Facts
from evalbus_shared.views.selection import pack

_PAGE_BYTES = 2**19
_BY_MODEL = ("answered", "wrong", "failed", "mislabelled")


@dataclass
class Lines:
    """A chunk's, in a file, and what the filters must know of them."""

    path: Path
    facts: Facts

    def add(self, samples: list[StoredSample]) -> None:
        with self.path.open("ab" if self.facts.positions else "wb", _PAGE_BYTES) as file:
            self.facts.add(samples, [file.write(sample.encode() + b"\n") for sample in samples])


class TaskPages:
    """Lines wait in a file, since a run with `stop` has them in shuffled order."""

    def __init__(self, scratch: IO[bytes], samples: int, models: list[str]) -> None:
        self._file = scratch
        self._starts = np.zeros(samples, np.int64)
        self._sizes = np.zeros(samples, np.int64)
        self._paged = 0  # the position of the first line that is on no page
        self.disagreeing = np.zeros(samples, bool)
        self.models = models
        self.by_model = {kind: np.zeros((samples, len(models)), bool) for kind in _BY_MODEL}

    @property
    def present(self) -> Mask:
        return self._sizes > 0

    def add(self, lines: Lines) -> None:
        facts = lines.facts
        positions, sizes = np.array(facts.positions, np.int64), np.array(facts.sizes, np.int64)
        self._starts[positions] = self._file.seek(0, 2) + sizes.cumsum() - sizes
        self._sizes[positions] = sizes
        with lines.path.open("rb") as file:
            copyfileobj(file, self._file)
        self.disagreeing[facts.answers_that_are("disagreeing")[0]] = True
        for kind, members in self.by_model.items():
            members[facts.answers_that_are(kind)] = True

    def pages(self, end: int | None = None) -> Iterator[tuple[bytes, int]]:
        """Each further page, and how many samples it has. With an `end`, the full ones up to it."""
        positions = self._paged + np.flatnonzero(self._sizes[self._paged : end])
        totals, first = self._sizes[positions].cumsum(), 0
        while first < len(positions):
            before = totals[first - 1] if first else 0
            last = int(np.searchsorted(totals, before + _PAGE_BYTES))
            if last == len(positions) and end is not None:
                return
            page, first = positions[first : last + 1], last + 1
            self._paged = int(page[-1]) + 1
            yield self._read(page), len(page)

    def _read(self, positions: Integers) -> bytes:
        """Lines that follow each other in the file are read together."""
        starts = self._starts[positions]
        ends = starts + self._sizes[positions]
        is_apart = starts[1:] != ends[:-1]
        pieces = []
        for start, end in zip(
            starts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]], strict=True
        ):
            self._file.seek(start)
            pieces.append(self._file.read(end - start))
        return b"".join(pieces)


class IndexBuilder:
    """Holds each set of samples as the bits of one integer."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._starts: list[int] = []
        self._samples = self._before_task = 0
        self._sets: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))

    def add_task(self, name: str, pages: TaskPages, categories: dict[str, Integers]) -> None:
        """After the task's own pages."""
        present = pages.present
        self._add("tasks", name, present[present])
        self._add("disagreeing", "", pages.disagreeing[present])
        for kind, by_model in pages.by_model.items():
            for number, model in enumerate(pages.models):
                self._add(kind, model, by_model[present, number])
        for category, positions in categories.items():
            members = np.zeros_like(present)
            members[positions] = True
            self._add("categories", category, members[present])
        self._before_task = self._samples

    def add_page(self, key: str, samples: int) -> None:
        self._keys.append(key)
        self._starts.append(self._samples)
        self._samples += samples

    def index(self, lookup: str, parts: LookupParts) -> SampleIndex:
        return SampleIndex(
            pages=self._keys,
            starts=self._starts,
            tasks=self._packed("tasks"),
            categories=self._packed("categories"),
            disagreeing=self._packed("disagreeing")[""],
            answered=self._packed("answered"),
            wrong=self._packed("wrong"),
            failed=self._packed("failed"),
            mislabelled=self._packed("mislabelled"),
            lookup=lookup,
            parts=parts,
        )

    def _add(self, kind: str, name: str, members: Mask) -> None:
        bits = int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")
        self._sets[kind][name] |= bits << self._before_task

    def _packed(self, kind: str) -> dict[str, str]:
        return {name: pack(bits) for name, bits in self._sets[kind].items()}

"""Numbers about samples, kept on disk so that memory holds only the figure in hand."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import IO

import numpy as np

from evalbus_reporter.stats.base import Floats, Integers


class NumberStore:
    """Under each key, any number of entries: a sample's position and a fixed number of values."""

    def __init__(self, file: IO[bytes], samples: int) -> None:
        self._file = file
        self._samples = samples
        self._extents: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def add(self, key: Hashable, entries: Sequence[float]) -> None:
        self._extents[key].append((self._file.seek(0, 2), self._file.write(array("d", entries))))

    def values(self, key: Hashable) -> Floats:
        return np.concatenate([np.empty(0), *(values[:, 0] for _, values in self._read(key, 1))])

    def entries(self, key: Hashable) -> Integers:
        """Of whole numbers: a row for each, with the position and the value."""
        rows = (np.column_stack(each).astype(np.int64) for each in self._read(key, 1))
        return np.concatenate([np.empty((0, 2), np.int64), *rows])

    def sums(self, key: Hashable) -> tuple[Floats, Floats]:
        """For each sample, the sum of its values and how many it has."""
        totals, counts = np.zeros(self._samples), np.zeros(self._samples)
        for positions, values in self._read(key, 1):
            np.add.at(totals, positions, values[:, 0])
            np.add.at(counts, positions, 1.0)
        return totals, counts

    def counts(self, key: Hashable) -> Floats:
        return self.sums(key)[1]

    def row_sums(self, key: Hashable, width: int) -> Floats:
        """For whole numbers, which single precision holds exactly in half the memory."""
        totals = np.zeros((self._samples, width), np.float32)
        for positions, values in self._read(key, width):
            np.add.at(totals, positions, values.astype(np.float32))
        return totals  # type: ignore[return-value]

    def _read(self, key: Hashable, width: int) -> Iterator[tuple[Integers, Floats]]:
        for start, size in self._extents.get(key, []):
            self._file.seek(start)
            entries = np.frombuffer(self._file.read(size)).reshape(-1, width + 1)
            yield entries[:, 0].astype(np.int64), entries[:, 1:]

"""Samples by a label, such as their category."""

import numpy as np

from evalbus_reporter.stats.base import Integers

MOST_GROUPS = 200
# Labels that all differ are no grouping, and must not fill the memory.
_MOST_LABELS = 10_000


class Groups:
    def __init__(self, samples: int) -> None:
        self._codes = np.zeros(samples, np.int16)
        self._labels: dict[str, int] = {}

    @property
    def is_cut(self) -> bool:
        return len(self._labels) > MOST_GROUPS

    def add(self, position: int, label: str) -> None:
        if label not in self._labels and len(self._labels) < _MOST_LABELS:
            self._labels[label] = len(self._labels) + 1
        self._codes[position] = self._labels.get(label, 0)

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def positions_of(self, label: str) -> Integers:
        return np.flatnonzero(self._codes == self._labels[label])

    def positions(self) -> dict[str, Integers]:
        """The largest groups, in the order in which the dataset first has them."""
        if not self._labels:
            return {}
        sizes = np.bincount(self._codes, minlength=len(self._labels) + 1)
        largest = sorted(self._labels.items(), key=lambda item: -sizes[item[1]])[:MOST_GROUPS]
        groups = [(label, np.flatnonzero(self._codes == code)) for label, code in largest]
        return dict(sorted(groups, key=lambda group: group[1][0]))

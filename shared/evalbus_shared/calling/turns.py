"""Who gets the next free slot."""

from itertools import count
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalbus_shared.calling.batch import Batch


class Turns:
    """Workspaces take turns, and so do the runs of each. A run's earliest chunk comes first."""

    def __init__(self) -> None:
        self._last_turn: dict[str, int] = {}
        self._turns = count(1)

    def next_of(self, batches: list["Batch"]) -> "Batch":
        return batches[0] if len(batches) == 1 else min(batches, key=self._place_in_line)

    def note(self, batch: "Batch") -> None:
        self._last_turn[batch.workspace] = self._last_turn[batch.run] = next(self._turns)

    def keep_only(self, batches: list["Batch"]) -> None:
        present = {name for batch in batches for name in (batch.workspace, batch.run)}
        self._last_turn = {name: turn for name, turn in self._last_turn.items() if name in present}

    def _place_in_line(self, batch: "Batch") -> tuple[int, int, int]:
        last_turn = self._last_turn.get
        return last_turn(batch.workspace, 0), last_turn(batch.run, 0), batch.chunk

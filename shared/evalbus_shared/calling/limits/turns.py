"""Who gets the next free slot."""

from itertools import count
from typing import Protocol

from evalbus_shared.calling.limits.shares import PoolLimits
from evalbus_shared.calling.renewal import Claimant


class CallSource(Claimant, Protocol):
    """One job's calls to one endpoint, as a pool and the scheduler see them."""

    workspace: str
    run: str
    rank: int
    limits: PoolLimits
    begun: set[str]

    def is_ready(self) -> bool:
        """Whether it has a call that may start, as far as its own run goes."""

    def start_next(self) -> None: ...


class Turns:
    """Round robin over workspaces, and over the runs of each. A run's lowest rank is first."""

    def __init__(self) -> None:
        self._last_turn: dict[str, int] = {}
        self._turns = count(1)

    def next_of(self, sources: list[CallSource]) -> CallSource:
        return sources[0] if len(sources) == 1 else min(sources, key=self._place_in_line)

    def note(self, source: CallSource) -> None:
        self._last_turn[source.workspace] = self._last_turn[source.run] = next(self._turns)

    def keep_only(self, sources: list[CallSource]) -> None:
        present = {name for source in sources for name in (source.workspace, source.run)}
        self._last_turn = {name: turn for name, turn in self._last_turn.items() if name in present}

    def _place_in_line(self, source: CallSource) -> tuple[int, int, int]:
        last_turn = self._last_turn.get
        return last_turn(source.workspace, 0), last_turn(source.run, 0), source.rank

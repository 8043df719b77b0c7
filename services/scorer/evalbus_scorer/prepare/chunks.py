"""How a task's samples are ordered and cut into chunks."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from evalbus_scorer.scratch import scratch_database
from evalbus_shared.contracts.plan import Plan, PlannedTask

MAX_CHUNK_BYTES = 2_000_000

_FEWEST_CALLS, _MOST_CALLS = 16, 500
_CHUNKS_PER_TASK = 64
_LAST_CHUNKS = 8
_OFFLINE_ROWS = 2_000
_FIRST_LOOK_ROWS = 16
_GROWTH_BETWEEN_LOOKS = 1 / 8


def rows_per_chunk(plan: Plan, task: PlannedTask, total: int, so_far: int) -> int:
    """Small enough to spread calls over workers, and large enough for a step to be cheap."""
    if task.judge is None and not any(model.endpoint for model in plan.models):
        usual = _OFFLINE_ROWS // plan.repeats
    else:
        # The last chunks shrink, or one runner would finish a large one while the others idle.
        calls = min(total / _CHUNKS_PER_TASK, (total - so_far) / _LAST_CHUNKS) * plan.repeats
        usual = max(1, min(max(int(calls), _FEWEST_CALLS), _MOST_CALLS) // plan.repeats)
    if plan.stop is None:
        return usual
    return min(usual, max(_FIRST_LOOK_ROWS, int(so_far * _GROWTH_BETWEEN_LOOKS)))


async def in_chunks(
    batches: AsyncIterator[list[bytes]], plan: Plan, task: PlannedTask, total: int
) -> AsyncIterator[list[bytes]]:
    chunk: list[bytes] = []
    size = so_far = 0
    wanted = rows_per_chunk(plan, task, total, so_far)
    async for batch in batches:
        for sample in batch:
            if chunk and (len(chunk) == wanted or size + len(sample) > MAX_CHUNK_BYTES):
                yield chunk
                so_far += len(chunk)
                chunk, size, wanted = [], 0, rows_per_chunk(plan, task, total, so_far)
            chunk.append(sample)
            size += len(sample)
    if chunk:
        yield chunk


@dataclass
class Deck:
    """Shuffles on disk: each sample gets a seeded random rank, and is read back in that order."""

    path: Path
    random: Random
    _dealt: int = -1

    def add(self, samples: list[bytes]) -> None:
        with scratch_database(self.path) as database:
            database.execute("CREATE TABLE IF NOT EXISTS deck (rank INTEGER, sample)")
            database.execute("CREATE INDEX IF NOT EXISTS ranks ON deck (rank)")
            ranked = ((self.random.getrandbits(63), sample) for sample in samples)
            database.executemany("INSERT INTO deck VALUES (?, ?)", ranked)

    def deal(self) -> list[bytes]:
        """The next few samples, or none at the end."""
        hand: list[bytes] = []
        size = 0
        with scratch_database(self.path) as database:
            query = "SELECT rank, sample FROM deck WHERE rank > ? ORDER BY rank"
            for rank, sample in database.execute(query, (self._dealt,)):
                if size > MAX_CHUNK_BYTES and rank != self._dealt:
                    break
                hand.append(sample)
                size += len(sample)
                self._dealt = rank
        return hand

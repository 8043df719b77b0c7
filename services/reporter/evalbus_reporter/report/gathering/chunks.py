"""Reads everything that the steps wrote about one chunk."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, JsonValue

from evalbus_shared.domain.base import Message, Stored
from evalbus_shared.domain.outputs import Answer, RecordId, Score, ScoreChunk
from evalbus_shared.domain.steps import Output, Stage, StepId
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.store.records import BATCH_BYTES, Answers, Scores

CHUNK_STAGES = (Stage.ANSWER, Stage.SCORE, Stage.JUDGE)

Subject = tuple[int, ...]  # a model, or a compared pair
# The models that a record is about, its sample's position, and its repeat.
RecordKey = tuple[Subject, int, int]
RecordT = TypeVar("RecordT")


class SampleHead(Message):
    """A `Sample` as far as a report needs it. Checking its rows again would be slow."""

    position: int
    id: str
    input: JsonValue = None
    reference: JsonValue = None
    category: str | None = None
    check_type: str | None = None
    check: str | None = None
    rule_checked: bool = False
    cluster: str | None = None
    images: tuple[str, ...] = ()
    row: dict[str, Any] = Field(default_factory=dict)
    repeat_rows: tuple[dict[str, Any], ...] = ()
    withheld: tuple[str, ...] = ()


class _SampleHeads(Stored):
    samples: list[SampleHead]


@dataclass
class Chunk:
    """All of a chunk, or a part of one whose answers are large.

    `scores` is by scorer: a metric's label, or a judge's id.
    """

    samples: list[SampleHead] = field(default_factory=list)
    answers: dict[RecordKey, Answer] = field(default_factory=dict)
    scores: dict[str, dict[RecordKey, Score]] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ChunkFiles:
    """Not yet parsed, so that this can happen off the event loop."""

    samples: Path
    outputs: list[tuple[StepId, Path]]
    repeats: int

    def parts(self) -> Iterator[Chunk]:
        """In order, each with a bounded number of bytes."""
        samples = _SampleHeads.model_validate_json(self.samples.read_bytes()).samples
        scores: dict[str, dict[Subject, Mapping[Any, Score]]] = defaultdict(dict)
        answers: dict[Subject, Answers] = {}
        signatures: dict[str, str] = {}
        with ExitStack() as stack:
            on_disk: list[Answers | Scores] = []
            for step, path in self.outputs:
                if step.stage is Stage.SCORE:
                    scored = ScoreChunk.model_validate_json(path.read_bytes())
                    signatures |= scored.signatures
                    for label, own in scored.scores.items():
                        scores[label][step.models] = dict(zip(scored.ids, own, strict=True))
                elif step.stage is Stage.JUDGE:
                    on_disk.append(judged := stack.enter_context(Scores(path)))
                    scores[step.judge][step.models] = judged
                else:
                    answers[step.models] = stack.enter_context(Answers(path))
            for some in self._cut(samples, [*answers.values(), *on_disk]):
                ids = [RecordId(each.position, n) for each in some for n in range(self.repeats)]
                by_scorer = {scorer: _pick(own, ids) for scorer, own in scores.items()}
                yield Chunk(some, _pick(answers, ids), by_scorer, signatures)

    def _cut(
        self, samples: list[SampleHead], files: list[Answers | Scores]
    ) -> Iterator[list[SampleHead]]:
        start = size = 0
        if sum(path.stat().st_size for _, path in self.outputs) > BATCH_BYTES:
            for end, sample in enumerate(samples, start=1):
                ids = [RecordId(sample.position, repeat) for repeat in range(self.repeats)]
                size += sum(records.size_of(id) for records in files for id in ids)
                if size > BATCH_BYTES:
                    yield samples[start:end]
                    start, size = end, 0
        yield samples[start:]


def _pick(
    records: Mapping[Subject, Mapping[RecordId, RecordT]], ids: list[RecordId]
) -> dict[RecordKey, RecordT]:
    return {(models, *id): own[id] for models, own in records.items() for id in ids if id in own}


def in_fixed_order(outputs: list[Output]) -> list[Output]:
    """It keeps sums the same to the last digit, whichever step finished first."""
    wanted = (output for output in outputs if output.step.stage in CHUNK_STAGES)
    return sorted(wanted, key=lambda output: output.step.lane)


async def download_chunk(
    blobs: Blobs, samples_key: str, outputs: list[Output], repeats: int, folder: Path
) -> ChunkFiles:
    wanted = in_fixed_order(outputs)
    keys = [samples_key, *(output.key for output in wanted)]
    paths = [folder / f"input-{number}" for number in range(len(keys))]
    downloads = (partial(blobs.download, key, path) for key, path in zip(keys, paths, strict=True))
    await asyncio.gather(*map(retry_while_unavailable, downloads))
    steps = (output.step for output in wanted)
    return ChunkFiles(paths[0], list(zip(steps, paths[1:], strict=True)), repeats)

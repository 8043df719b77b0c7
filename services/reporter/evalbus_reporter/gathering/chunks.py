"""Reads everything that the steps wrote about one chunk."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from evalbus_shared.contracts.base import Message, Stored
from evalbus_shared.contracts.outputs import (
    Answer,
    RecordId,
    Score,
    ScoreChunk,
    Verdict,
)
from evalbus_shared.contracts.steps import Output, Stage, StepId
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.process.background import patiently
from evalbus_shared.store.records import BATCH_BYTES, Answers, Verdicts

CHUNK_STAGES = (Stage.ANSWER, Stage.SCORE, Stage.JUDGE)

Subject = tuple[int, ...]  # a model, or a compared pair
# The models that a record is about, its sample's position, and its repeat.
RecordKey = tuple[Subject, int, int]
RecordT = TypeVar("RecordT")
_Scores = dict[Subject, dict[RecordId, Score]]


class SampleHead(Message):
    """A `Sample` without its row and offline answers, which are slow to parse and not needed."""

    position: int
    id: str
    input: JsonValue = None
    reference: JsonValue = None
    category: str | None = None
    check_type: str | None = None
    check: str | None = None
    rule_checked: bool = False
    cluster: str | None = None
    images: list[str] = []


class _SampleHeads(Stored):
    samples: list[SampleHead]


@dataclass
class Chunk:
    """All of a chunk, or a part of one whose answers are large."""

    samples: list[SampleHead] = field(default_factory=list)
    answers: dict[RecordKey, Answer] = field(default_factory=dict)
    scores: dict[RecordKey, Score] = field(default_factory=dict)
    verdicts: dict[str, dict[RecordKey, Verdict]] = field(default_factory=dict)  # by judge's id
    signatures: dict[str, str] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)  # of each metric's figures


@dataclass(frozen=True)
class ChunkFiles:
    """Not yet parsed, so that this can happen off the event loop."""

    samples: Path
    outputs: list[tuple[StepId, Path]]
    repeats: int

    def parts(self) -> Iterator[Chunk]:
        """In order, each with a bounded number of bytes."""
        samples = _SampleHeads.model_validate_json(self.samples.read_bytes()).samples
        scores, signatures, names = self._scores()
        with ExitStack() as stack:
            answers = {m: stack.enter_context(Answers(p)) for m, p in self._of(Stage.ANSWER)}
            verdicts: dict[str, dict[Subject, Verdicts]] = defaultdict(dict)
            for step, path in self.outputs:
                if step.stage is Stage.JUDGE:
                    verdicts[step.judge][step.models] = stack.enter_context(Verdicts(path))
            judged = [each for by_subject in verdicts.values() for each in by_subject.values()]
            for some in self._cut(samples, [*answers.values(), *judged]):
                ids = [RecordId(each.position, n) for each in some for n in range(self.repeats)]
                by_judge = {judge: _pick(own, ids) for judge, own in verdicts.items()}
                given, scored = _pick(answers, ids), _pick(scores, ids)
                yield Chunk(some, given, scored, by_judge, signatures, names)

    def _scores(self) -> tuple[_Scores, dict[str, str], dict[str, list[str]]]:
        scores, signatures = {}, {}
        names: dict[str, list[str]] = defaultdict(list)
        for models, path in self._of(Stage.SCORE):
            scored = ScoreChunk.model_validate_json(path.read_bytes())
            scores[models] = {RecordId(each.position, each.repeat): each for each in scored.scores}
            signatures.update(scored.signatures)
            for label, own in scored.names.items():
                names[label] += own
        return scores, signatures, names

    def _cut(
        self, samples: list[SampleHead], files: list[Answers | Verdicts]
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

    def _of(self, stage: Stage) -> list[tuple[Subject, Path]]:
        return [(step.models, path) for step, path in self.outputs if step.stage is stage]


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
    await asyncio.gather(*map(patiently, downloads))
    steps = (output.step for output in wanted)
    return ChunkFiles(paths[0], list(zip(steps, paths[1:], strict=True)), repeats)

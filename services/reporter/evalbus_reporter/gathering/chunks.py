"""Reads everything that the steps wrote about one chunk."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from pydantic import JsonValue

from evalbus_shared.contracts.base import Message, Stored
from evalbus_shared.contracts.outputs import (
    Answer,
    AnswerChunk,
    Score,
    ScoreChunk,
    Verdict,
    VerdictChunk,
)
from evalbus_shared.contracts.steps import Output, Stage, StepId
from evalbus_shared.formats import added
from evalbus_shared.process.background import patiently
from evalbus_shared.runtime.step import Step

CHUNK_STAGES = (Stage.ANSWER, Stage.SCORE, Stage.JUDGE)

# The models that a record is about, its sample's position, and its repeat.
RecordKey = tuple[tuple[int, ...], int, int]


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
    cluster: str | None = added(None, format=2)


class _SampleHeads(Stored):
    samples: list[SampleHead]


@dataclass
class Chunk:
    samples: list[SampleHead]
    answers: dict[RecordKey, Answer] = field(default_factory=dict)
    scores: dict[RecordKey, Score] = field(default_factory=dict)
    verdicts: dict[RecordKey, Verdict] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RawChunk:
    """Still bytes, so that the parsing can happen off the event loop."""

    samples: bytes
    outputs: list[tuple[StepId, bytes]]

    def parse(self) -> Chunk:
        chunk = Chunk(_SampleHeads.model_validate_json(self.samples).samples)
        for step, data in self.outputs:
            if step.stage is Stage.ANSWER:
                answers = AnswerChunk.model_validate_json(data).answers
                chunk.answers |= {(step.models, a.position, a.repeat): a for a in answers}
            elif step.stage is Stage.SCORE:
                scored = ScoreChunk.model_validate_json(data)
                chunk.scores |= {(step.models, s.position, s.repeat): s for s in scored.scores}
                chunk.signatures |= scored.signatures
            else:
                verdicts = VerdictChunk.model_validate_json(data).verdicts
                chunk.verdicts |= {(step.models, v.position, v.repeat): v for v in verdicts}
        return chunk


async def read_chunk(step: Step, number: int, outputs: list[Output]) -> RawChunk:
    # A fixed order keeps sums the same to the last digit, whichever step finished first.
    wanted = [output for output in outputs if output.step.stage in CHUNK_STAGES]
    wanted.sort(key=lambda output: (output.step.stage, output.step.models))
    keys = [step.layout.chunk_key(number), *(output.key for output in wanted)]
    samples, *blobs = await asyncio.gather(*(patiently(partial(step.blobs.get, k)) for k in keys))
    return RawChunk(samples, [(out.step, blob) for out, blob in zip(wanted, blobs, strict=True)])

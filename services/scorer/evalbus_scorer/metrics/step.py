"""The score step: one model's answers to one chunk of samples."""

import asyncio
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalbus_scorer.metrics.execution.jobs import Sandbox, SandboxAwayError
from evalbus_scorer.metrics.overlap import common_signature
from evalbus_scorer.metrics.registry import built_in
from evalbus_scorer.metrics.scoring import Scoring, score_answers
from evalbus_shared.domain.base import now
from evalbus_shared.domain.label_columns import all_without_labels
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Score, ScoreChunk, ScoreColumns
from evalbus_shared.domain.plan import PlannedMetric, PlannedModel
from evalbus_shared.domain.samples import SampleChunk
from evalbus_shared.domain.steps import Halt, Stage, StepId, StepResult
from evalbus_shared.platform.process.activity import AsleepError
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.runtime.step import Step
from evalbus_shared.platform.security.sandbox import has_given_up
from evalbus_shared.platform.store.records import open_answers

# Below this, scoring a task takes less time than starting a process.
_HEAVY_TASK_BYTES = 16_000_000
_SANDBOX_PAUSE = timedelta(seconds=5)


class _Scored(NamedTuple):
    json: bytes
    errors: int
    first_error: str | None
    why_stuck: str | None


async def score_step(sandbox: Sandbox, step: Step) -> StepResult:
    # Bytes and paths cross to another process far more cheaply than models do.
    samples, answers = await asyncio.gather(
        retry_while_unavailable(partial(step.blobs.get, step.layout.chunk_key(step.id.chunk))),
        step.answers_of(*step.id.models),
    )
    scoring = Scoring(step.task, step.task_layout.language, sandbox)
    work = partial(_score, scoring, step.models[0], step.plan.repeats, samples, answers)
    size = len(samples) + (answers.stat().st_size if answers else 0)
    try:
        scored = await compute(work, heavy=_is_heavy(step, size))
    except SandboxAwayError as error:
        raise AsleepError(now() + _SANDBOX_PAUSE, error.detail) from None
    output = await step.write_bytes(scored.json, "json")
    result = StepResult(output=output, errors=scored.errors, first_error=scored.first_error)
    if scored.why_stuck:  # It stops the model, so that nobody pays for answers that get no score.
        answering = StepId(stage=Stage.ANSWER, chunk=step.id.chunk, models=step.id.models)
        result.halt = Halt(
            kind="endpoint", reason=scored.why_stuck, step=answering, is_scorers=True
        )
    return result


def _score(
    scoring: Scoring, model: PlannedModel, repeats: int, samples_json: bytes, path: Path | None
) -> _Scored:
    samples = all_without_labels(SampleChunk.decode(samples_json).samples, scoring.task)
    chunk = ScoreChunk(columns={metric.label: ScoreColumns() for metric in scoring.task.rules})
    with open_answers(path, samples, model, repeats) as answers:
        for batch in answers.batches(answers):
            answered = [answer for answer in batch if answer.error is None]
            numbers = [answer.number(repeats) for answer in answered]
            chunk.scored += numbers
            for label, scores in score_answers(scoring, samples, answered).items():
                _add(chunk, label, numbers, scores)
    failures = {
        number: say("common.at", place=label, problem=error)
        for label, columns in reversed(chunk.columns.items())
        for number, error in columns.errors.items()
    }
    errors = (error for columns in chunk.columns.values() for error in columns.errors.values())
    why_stuck = next((error.detail for error in errors if has_given_up(error)), None)
    first_error = failures[min(failures)] if failures else None
    return _Scored(chunk.encode(), len(failures), first_error, why_stuck)


def _add(chunk: ScoreChunk, label: str, numbers: list[int], scores: list[Score]) -> None:
    columns = chunk.columns[label]
    for number, score in zip(numbers, scores, strict=True):
        columns.add(number, score)
    used = {chunk.signatures.get(label), *(score.signature for score in scores)}
    if signatures := set(filter(None, used)):
        chunk.signatures[label] = common_signature(signatures)


def _is_heavy(step: Step, chunk_bytes: int) -> bool:
    task_bytes = chunk_bytes * len(step.task_layout.chunk_sizes) * len(step.plan.models)
    large = step.plan.is_large(step.task_layout) or task_bytes > _HEAVY_TASK_BYTES
    return large or any(map(_may_be_slow, step.task.rules))


def _may_be_slow(metric: PlannedMetric) -> bool:
    """An installed metric may do anything, and only a process can be stopped in the middle."""
    known = built_in(metric.name)
    return known.is_slow if known else metric.adapter is None

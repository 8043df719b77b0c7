"""The score step: one model's answers to one chunk of samples."""

from functools import partial
from typing import NamedTuple

from evalbus_scorer.cpu import compute
from evalbus_scorer.metrics.registry import BUILT_IN
from evalbus_scorer.scoring import score_answers
from evalbus_shared.contracts.outputs import AnswerChunk
from evalbus_shared.contracts.plan import VERIFY, PlannedMetric, PlannedTask
from evalbus_shared.contracts.samples import SampleChunk
from evalbus_shared.contracts.steps import Stage, StepResult
from evalbus_shared.process.background import patiently
from evalbus_shared.runtime.step import Step
from evalbus_shared.specs.judging import Language

# Below both, all of a task's scoring takes about as long as starting a process.
_HEAVY_ANSWERS = 10_000
_HEAVY_CHUNK_BYTES = 1_000_000


class _Scored(NamedTuple):
    json: bytes
    errors: int
    first_error: str | None


async def score_step(step: Step) -> StepResult:
    answers_key = step.input_key(Stage.ANSWER, *step.id.models)
    assert answers_key, "a score step is released only once its answers are in"
    # Bytes cross to another process far more cheaply than models do, both ways.
    samples = await patiently(partial(step.blobs.get, step.layout.chunk_key(step.id.chunk)))
    answers = await patiently(partial(step.blobs.get, answers_key))
    work = partial(_score, step.task, step.task_layout.language, samples, answers)
    scored = await compute(work, heavy=_is_heavy(step, len(samples) + len(answers)))
    output = await step.write_bytes(scored.json, "json")
    return StepResult(output=output, errors=scored.errors, first_error=scored.first_error)


def _score(task: PlannedTask, language: Language, samples: bytes, answers: bytes) -> _Scored:
    chunk = score_answers(
        task,
        language,
        SampleChunk.model_validate_json(samples).samples,
        AnswerChunk.model_validate_json(answers).answers,
    )
    failures = [score.errors for score in chunk.scores if score.errors]
    reasons = (f"{label}: {failure}" for errors in failures for label, failure in errors.items())
    return _Scored(chunk.model_dump_json().encode(), len(failures), next(reasons, None))


def _is_heavy(step: Step, chunk_bytes: int) -> bool:
    answers = step.task_layout.samples * len(step.plan.models) * step.plan.repeats
    large = answers > _HEAVY_ANSWERS or chunk_bytes > _HEAVY_CHUNK_BYTES
    return large or any(map(_may_be_slow, step.task.metrics))


def _may_be_slow(metric: PlannedMetric) -> bool:
    """Users' code can use up its time limit on every sample, and only a process can be stopped."""
    by_user = metric.name not in (*BUILT_IN, VERIFY) or metric.extract is not None
    return by_user or metric.name == "long_bench"  # which loads jieba's large dictionary

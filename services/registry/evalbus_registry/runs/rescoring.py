"""What can be told of a rescore beforehand: whether its judges fit the rows, and its calls."""

import asyncio
from collections.abc import Iterator
from math import ceil

from evalbus_registry.runs.results import AcceptedStep
from evalbus_registry.runs.state import RunContext, TaskJudge
from evalbus_shared.contracts.plan import PlannedJudge, PlannedTask
from evalbus_shared.contracts.report import Report
from evalbus_shared.contracts.runs import JudgeCalls, RescoreEstimate
from evalbus_shared.contracts.samples import Sample, SampleChunk
from evalbus_shared.contracts.steps import Stage, StepId
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results.figures import CONVERSATION
from evalbus_shared.store import storage
from evalbus_shared.text.grading import check_gradable


async def check_first_rows(blobs: Blobs, context: RunContext) -> None:
    """Refuses a new judge that could grade none of its task's first chunk."""
    for number, task, judge in _judges(context):
        if judge.grading and TaskJudge(task=number, id=judge.id) not in context.state.kept:
            key = context.layout.chunk_key(context.layout.tasks[number].first_chunk)
            samples = (await storage.read(blobs, key, SampleChunk)).samples
            await asyncio.to_thread(_check_any, context, task, judge, samples)


def _check_any(
    context: RunContext, task: PlannedTask, judge: PlannedJudge, samples: list[Sample]
) -> None:
    problems = []
    for sample in samples:
        try:
            return check_gradable(judge, sample, task, context.plan.models)
        except InvalidInputError as error:
            problems.append(f"in task '{task.name}', {error.detail}")
    raise InvalidInputError(problems[0], "tasks")


def estimate(
    context: RunContext, accepted: list[AcceptedStep], report: Report | None
) -> RescoreEstimate:
    """`context` is the run as the rescore leaves it, and `accepted` has the steps that count."""
    good = {each.ticket.step: _good_records(context, each) for each in accepted}
    judges: list[JudgeCalls] = []
    notes: list[str] = []
    for number, task, judge in _judges(context):
        is_kept = TaskJudge(task=number, id=judge.id) in context.state.kept
        calls = 0 if is_kept else _calls(context, number, judge, good, report)
        judges.append(
            JudgeCalls(
                task=task.name, label=judge.label, model=judge.name, calls=calls, kept=is_kept
            )
        )
        notes += _notes(task, judge) if calls else []
    total = sum(judge.calls for judge in judges)
    if total and any(halt.kind == "budget" for halt in context.state.halts):
        notes.append("The budget is spent, so the calls wait until the run is resumed.")
    return RescoreEstimate(calls=total, judges=judges, notes=list(dict.fromkeys(notes)))


def _judges(context: RunContext) -> Iterator[tuple[int, PlannedTask, PlannedJudge]]:
    for number, task in enumerate(context.plan.tasks):
        yield from ((number, task, judge) for judge in task.all_judges)


def _good_records(context: RunContext, accepted: AcceptedStep) -> int:
    """A judge step does not tell how many answers it had, so this is too high by the failed."""
    result = accepted.result
    whole = context.layout.size_of(accepted.ticket.step.chunk) * context.plan.repeats
    return (whole if result.records is None else result.records) - result.errors


def _calls(
    context: RunContext,
    number: int,
    judge: PlannedJudge,
    good: dict[StepId, int],
    report: Report | None,
) -> int:
    plan, chunks = context.plan, context.layout.tasks[number].chunks
    calls = 0.0
    for models in plan.seen_by(judge):
        due = 0
        for chunk in range(chunks.start, context.state.stopped_at.get(number, chunks.stop)):
            answering = (StepId(stage=Stage.ANSWER, chunk=chunk, models=(m,)) for m in models)
            answers = min(good.get(step, 0) for step in answering)
            judging = StepId(stage=Stage.JUDGE, chunk=chunk, models=models, judge=judge.id)
            due += max(answers - good.get(judging, 0), 0)
        turns = _turns(report, number, plan.models[models[0]].name) if judge.per_turn else 1
        calls += due * turns * len(models)
    return ceil(round(calls, 6)) * judge.calls_per_verdict


def _turns(report: Report | None, task: int, model: str) -> float:
    results = report.results_of(report.tasks[task].name) if report else []
    means = (each.figure(f"{CONVERSATION}.turns").value for each in results if each.model == model)
    return next(means, None) or 1


def _notes(task: PlannedTask, judge: PlannedJudge) -> Iterator[str]:
    if task.leaves_rows_to_rules(judge):
        yield "The rows that `hybrid` checks by rule are counted, though they take no call."
    if judge.method == "claims":
        yield "An answer with no claim takes one call, and not two."
    if judge.method in ("rubric", "claims"):
        yield "A verdict that cannot be read is asked for once more."

"""The look step: whether the chunks so far meet the `stop` rule."""

import asyncio

import numpy as np
from pydantic import Field

from evalbus_reporter.gathering.chunks import ChunkFiles, download_chunk
from evalbus_reporter.gathering.joining import Joiner
from evalbus_reporter.series import bounds_of
from evalbus_reporter.stats import sequential
from evalbus_reporter.stats.base import ALPHA, UNIT, Bounds, Floats
from evalbus_shared.contracts.base import Stored
from evalbus_shared.contracts.steps import Stage, StepResult
from evalbus_shared.process.scratch import scratch_folder
from evalbus_shared.results.marking import model_scores
from evalbus_shared.runtime.step import Step
from evalbus_shared.specs.evals import StopRule


class Look(Stored):
    """All that the next look needs of the chunks up to this one."""

    histograms: list[list[float]] = Field([], description="Of the difference, or of each model.")
    out_of_bounds: bool = Field(False, description="If so, the rule's promise would not hold.")
    met: bool = False


async def look(step: Step) -> StepResult:
    earlier_key = step.input_key(Stage.LOOK)
    earlier = await step.read(earlier_key, Look) if earlier_key else Look()
    samples, outputs = step.layout.chunk_key(step.id.chunk), step.assignment.inputs
    with scratch_folder() as folder:
        chunk = await download_chunk(step.blobs, samples, outputs, step.plan.repeats, folder)
        latest = await asyncio.to_thread(_look_at, step, chunk, earlier)
    return StepResult(output=await step.write(latest), stop=latest.met)


def _look_at(step: Step, chunk: ChunkFiles, earlier: Look) -> Look:
    assert step.plan.stop, "only a run with a stop rule has look steps"
    joiner = Joiner(step.plan, step.task, halts=[], cases=[])
    key, by_sample = None, []
    for part in chunk.parts():
        samples = joiner.join(part)
        if key := joiner.figures.named(step.plan.stop.figure):
            by_sample += [model_scores(sample, key) for sample in samples]
    if key is None:
        return earlier
    scores = [[each.get(model.name, np.nan) for each in by_sample] for model in step.plan.models]
    bounds = bounds_of(joiner.figures.all()[key]) or UNIT
    return next_look(earlier, np.array(scores), bounds, step.plan.stop)


def next_look(earlier: Look, scores: Floats, bounds: Bounds, rule: StopRule) -> Look:
    """`scores` has a row for each model, with NaN where a sample has no score."""
    if earlier.out_of_bounds or not bounds.hold(scores[~np.isnan(scores)]):
        return Look(out_of_bounds=True)
    if rule.width is None:
        scores, bounds = scores[:1] - scores[1:2], bounds.of_differences
    counts = np.array([sequential.histogram(row[~np.isnan(row)], bounds) for row in scores])
    if earlier.histograms:
        counts += earlier.histograms
    if rule.width is None:
        met = sequential.p_of_no_difference(counts[0]) <= ALPHA
    else:
        met = all(sequential.limits(row, bounds).span <= rule.width for row in counts)
    return Look(histograms=counts.tolist(), met=met)

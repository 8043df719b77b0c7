"""The judge step: one model's answers to a chunk, or two models' answers side by side."""

from functools import partial

from evalbus_judge.graders import Grader
from evalbus_judge.graders.per_turn import PerTurnGrader
from evalbus_judge.graders.rubric import RubricGrader
from evalbus_judge.prompts import JudgePrompt
from evalbus_shared.calling.programs import Program, run_programs
from evalbus_shared.calling.step_calls import Calling
from evalbus_shared.contracts.outputs import Answer, AnswerChunk, RecordId, Verdict, VerdictChunk
from evalbus_shared.contracts.steps import Stage, StepResult
from evalbus_shared.runtime.step import Step


async def judge_step(calling: Calling, step: Step) -> StepResult:
    judge = step.task.judge
    assert judge, "only a task with a judge has judge steps"
    prompt = JudgePrompt(judge.rubrics[step.task_layout.language], judge.mode)
    earlier = await _earlier_verdicts(step)
    settled = {id: verdict for id, verdict in earlier.items() if verdict.error is None}
    by_rubric = RubricGrader(judge.endpoint, prompt)
    grader: Grader = PerTurnGrader(by_rubric) if judge.per_turn else by_rubric
    programs = await _programs(step, grader, set(settled))
    step.done = step.layout.size_of(step.id.chunk) * step.plan.repeats - len(programs)
    graded = await run_programs(calling, step, [judge.endpoint], programs)

    latest = settled | graded.results
    verdicts = [latest[id] for id in sorted(latest)]
    errors = [str(verdict.error) for verdict in verdicts if verdict.error]
    return StepResult(
        output=await step.write(VerdictChunk(verdicts=verdicts)),
        errors=len(errors),
        first_error=errors[0] if errors else None,
        halt=graded.halt,
        records=len(verdicts) if graded.halt else None,
    )


async def _earlier_verdicts(step: Step) -> dict[RecordId, Verdict]:
    if step.assignment.previous is None:
        return {}
    previous = await step.read(step.assignment.previous, VerdictChunk)
    return {RecordId(verdict.position, verdict.repeat): verdict for verdict in previous.verdicts}


async def _programs(
    step: Step, grader: Grader, settled: set[RecordId]
) -> dict[RecordId, Program[Verdict]]:
    """A failed call is not a wrong answer, so it is not judged, and neither is its pair."""
    by_rule = any(metric.name == "hybrid" for metric in step.task.metrics)
    samples = {sample.position: sample for sample in await step.samples()}
    by_model = [await _answers_of(step, model) for model in step.id.models]
    programs: dict[RecordId, Program[Verdict]] = {}
    for id in sorted(set(by_model[0]).intersection(*by_model) - settled):
        sample = samples[id.position].for_repeat(id.repeat)
        if not (by_rule and sample.rule_checked):
            programs[id] = partial(grader, sample, [answers[id] for answers in by_model])
    return programs


async def _answers_of(step: Step, model: int) -> dict[RecordId, Answer]:
    key = step.input_key(Stage.ANSWER, model)
    assert key, "a judge step is released only once its answers are in"
    answers = (await step.read(key, AnswerChunk)).answers
    return {RecordId(each.position, each.repeat): each for each in answers if not each.error}

"""The judge step: one model's answers to a chunk, or two models' answers side by side."""

from evalbus_judge.cases import ASKS, Case
from evalbus_judge.prompts import JudgePrompt
from evalbus_shared.calling import Caller
from evalbus_shared.contracts.outputs import AnswerChunk, Verdict, VerdictChunk
from evalbus_shared.contracts.steps import Halt, Stage, StepResult
from evalbus_shared.runtime.step import Step

Key = tuple[int, int]  # a position and a repeat


async def judge_step(caller: Caller, step: Step) -> StepResult:
    kept = await _good_verdicts(step)
    cases = await _cases(step, settled={(verdict.position, verdict.repeat) for verdict in kept})
    step.done = step.layout.size_of(step.id.chunk) * step.plan.repeats - len(cases)
    halt = await _ask(caller, step, cases)

    verdicts = [*kept, *filter(None, (case.verdict() for case in cases))]
    verdicts.sort(key=lambda verdict: (verdict.position, verdict.repeat))
    errors = [str(verdict.error) for verdict in verdicts if verdict.error]
    return StepResult(
        output=await step.write(VerdictChunk(verdicts=verdicts)),
        errors=len(errors),
        first_error=errors[0] if errors else None,
        halt=halt,
        records=len(verdicts) if halt else None,
    )


async def _ask(caller: Caller, step: Step, cases: list[Case]) -> Halt | None:
    for ask in range(ASKS):
        calls = [call for case in cases for call in case.calls(ask)]
        if not calls:
            break
        made = await caller.make(step, calls)
        for case in cases:
            case.hear(ask, made.outcomes)
        if made.halt:
            return made.halt
    return None


async def _good_verdicts(step: Step) -> list[Verdict]:
    if step.assignment.previous is None:
        return []
    previous = await step.read(step.assignment.previous, VerdictChunk)
    return [verdict for verdict in previous.verdicts if verdict.error is None]


async def _cases(step: Step, settled: set[Key]) -> list[Case]:
    """A failed call is not a wrong answer, so it is not judged, and neither is its pair."""
    judge = step.task.judge
    assert judge, "only a task with a judge has judge steps"
    prompt = JudgePrompt(judge.rubrics[step.task_layout.language], judge.mode)
    by_rule = any(metric.name == "hybrid" for metric in step.task.metrics)
    samples = {sample.position: sample for sample in await step.samples()}
    answers = [await _answers_of(step, model) for model in step.id.models]

    cases = []
    for key in sorted(set(answers[0]).intersection(*answers) - settled):
        position, repeat = key
        if not (by_rule and samples[position].rule_checked):
            sample = samples[position].for_repeat(repeat)
            cases.append(Case(prompt, sample, repeat, [texts[key] for texts in answers]))
    return cases


async def _answers_of(step: Step, model: int) -> dict[Key, str]:
    key = step.input_key(Stage.ANSWER, model)
    assert key, "a judge step is released only once its answers are in"
    answers = (await step.read(key, AnswerChunk)).answers
    return {(answer.position, answer.repeat): answer.text for answer in answers if not answer.error}

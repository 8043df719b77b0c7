"""The answer step: one model's answers to one chunk."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from evalbus_runner.answers import adapted, adapter_input, live_answer, offline_answer
from evalbus_shared.calling import Call, Caller
from evalbus_shared.contracts.outputs import Answer, AnswerChunk, Failure
from evalbus_shared.contracts.plan import Adapter, Prompt
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.contracts.steps import Halt, StepResult
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.runtime.step import Step
from evalbus_shared.security import sandbox
from evalbus_shared.text import prompting


@dataclass(slots=True)
class _Wanted:
    """A sample, and those of its repeats that have no good answer yet."""

    sample: Sample
    repeats: list[int]

    def failed(self, failure: Failure) -> list[Answer]:
        position = self.sample.position
        return [Answer(position=position, repeat=repeat, error=failure) for repeat in self.repeats]


async def answer_step(caller: Caller, step: Step) -> StepResult:
    samples = await step.samples()
    answers = await _earlier_answers(step)
    good = {place for place, answer in answers.items() if answer.error is None}
    step.done = len(good)
    fresh, halt = await _get_answers(caller, step, _wanted(samples, step.plan.repeats, good))
    if adapter := step.models[0].adapter:
        fresh = await _adapt(adapter, fresh, {sample.position: sample for sample in samples})
    # An earlier failure stays on record until something replaces it.
    answers |= {(answer.position, answer.repeat): answer for answer in fresh}
    places = ((each.position, repeat) for each in samples for repeat in range(step.plan.repeats))
    in_order = [answers[place] for place in places if place in answers]
    errors = [answer.error for answer in in_order if answer.error]
    return StepResult(
        output=await step.write(AnswerChunk(answers=in_order)),
        errors=len(errors),
        first_error=str(errors[0]) if errors else None,
        halt=halt,
        records=len(in_order) if halt else None,
    )


async def _earlier_answers(step: Step) -> dict[tuple[int, int], Answer]:
    if step.assignment.previous is None:
        return {}
    previous = await step.read(step.assignment.previous, AnswerChunk)
    return {(answer.position, answer.repeat): answer for answer in previous.answers}


def _wanted(samples: list[Sample], repeats: int, good: set[tuple[int, int]]) -> list[_Wanted]:
    wanted = []
    for sample in samples:
        if missing := [n for n in range(repeats) if (sample.position, n) not in good]:
            wanted.append(_Wanted(sample, missing))
    return wanted


async def _get_answers(
    caller: Caller, step: Step, wanted: list[_Wanted]
) -> tuple[list[Answer], Halt | None]:
    model = step.models[0]
    prompt = step.plan.prompt_for(model, step.task)
    answers: list[Answer] = []
    calls: list[tuple[Sample, Call]] = []
    for each in wanted:
        if each.sample.error:
            answers += each.failed(each.sample.error)
        elif model.endpoint is None:
            answers += [offline_answer(each.sample, n, model.name) for n in each.repeats]
        else:
            try:
                calls += [(each.sample, call) for call in _calls(prompt, each)]
            except InvalidInputError as error:
                answers += each.failed(Failure(cause="cannot fill the prompt", detail=str(error)))
    step.done += len(answers)
    if not calls:
        return answers, None
    made = await caller.make(step, [call for _, call in calls])
    for sample, call in calls:
        if outcome := made.outcomes.get(call.key):
            answers.append(live_answer(sample, call.repeat, outcome))
    return answers, made.halt


def _calls(prompt: Prompt, wanted: _Wanted) -> list[Call]:
    sample = wanted.sample
    messages = prompting.render_messages(prompt, sample)
    variables = prompting.variables(sample)
    return [Call(f"{sample.position}/{n}", messages, variables, n) for n in wanted.repeats]


async def _adapt(
    adapter: Adapter, answers: list[Answer], samples: Mapping[int, Sample]
) -> list[Answer]:
    failed = [answer for answer in answers if answer.error]
    replied = [answer for answer in answers if not answer.error]
    arguments = [
        (
            adapter_input(answer),
            prompting.visible_row(samples[answer.position].for_repeat(answer.repeat)),
        )
        for answer in replied
    ]
    results = await asyncio.to_thread(sandbox.call_each, adapter.source, "adapt_answer", arguments)
    return [*failed, *map(adapted, replied, results)]

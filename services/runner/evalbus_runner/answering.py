"""The answer step: one model's answers to one chunk."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial

from evalbus_runner import answers
from evalbus_runner.solvers import Solver
from evalbus_runner.solvers.conversation import Converser
from evalbus_runner.solvers.single_answer import SingleAnswer
from evalbus_runner.tools import Toolbox
from evalbus_runner.tools.mcp_tools import mcp_tools
from evalbus_runner.tools.mocked import MockedTools
from evalbus_shared.calling.programs import CallResults, run_programs
from evalbus_shared.calling.step_calls import Calling
from evalbus_shared.contracts.outputs import Answer, AnswerChunk, RecordId
from evalbus_shared.contracts.plan import Adapter, Endpoint, PlannedEnvironment
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.contracts.steps import StepResult
from evalbus_shared.runtime.step import Step
from evalbus_shared.security import sandbox
from evalbus_shared.text.prompting import Prompter, visible_row

Answers = dict[RecordId, Answer]


async def answer_step(calling: Calling, step: Step) -> StepResult:
    repeats = range(step.plan.repeats)
    samples = {RecordId(s.position, repeat): s for s in await step.samples() for repeat in repeats}
    earlier = await _earlier_answers(step)
    unadapted = {id: reply for id, each in earlier.items() if (reply := answers.unadapted(each))}
    settled = {id for id, answer in earlier.items() if answer.error is None} | unadapted.keys()
    step.done = len(settled)

    wanted = {id: sample for id, sample in samples.items() if id not in settled}
    got = await _get_answers(calling, step, wanted, earlier)
    fresh = unadapted | got.results
    if adapter := step.models[0].adapter:
        fresh |= await _adapt(adapter, fresh, samples)

    latest = earlier | fresh  # An earlier failure stays on record until something replaces it.
    in_order = [latest[id] for id in samples if id in latest]
    errors = [answer.error for answer in in_order if answer.error]
    return StepResult(
        output=await step.write_bytes(_compact(AnswerChunk(answers=in_order)), "json"),
        errors=len(errors),
        first_error=str(errors[0]) if errors else None,
        halt=got.halt,
        records=len(in_order) if got.halt else None,
    )


def _compact(chunk: AnswerChunk) -> bytes:
    """Most fields of most answers are null, and the chunk is parsed again by every later stage."""
    return chunk.model_dump_json(exclude_none=True).encode()


async def _earlier_answers(step: Step) -> Answers:
    if step.assignment.previous is None:
        return {}
    previous = await step.read(step.assignment.previous, AnswerChunk)
    return {RecordId(answer.position, answer.repeat): answer for answer in previous.answers}


async def _get_answers(
    calling: Calling, step: Step, wanted: Mapping[RecordId, Sample], earlier: Answers
) -> CallResults[Answer]:
    model = step.models[0]
    known = {id: answers.failed(id, each.error) for id, each in wanted.items() if each.error}
    askable = {id: sample for id, sample in wanted.items() if not sample.error}
    if model.endpoint is None:
        offline = {id: answers.offline(id, sample, model) for id, sample in askable.items()}
        return CallResults(known | offline)
    step.done += len(known)
    if not askable:
        return CallResults(known)
    task, endpoint = step.task, model.endpoint
    endpoints = [endpoint, task.user.endpoint] if task.user else [endpoint]
    async with _solver_for(calling, step, endpoint, earlier) as solver:
        programs = {id: partial(solver, sample) for id, sample in askable.items()}
        called = await run_programs(calling, step, endpoints, programs, bool(task.conversation))
    live = {id: answers.live(id, solution, endpoint) for id, solution in called.results.items()}
    return CallResults(known | live, called.halt)


@asynccontextmanager
async def _solver_for(
    calling: Calling, step: Step, endpoint: Endpoint, earlier: Answers
) -> AsyncIterator[Solver]:
    prompter, plan = Prompter.of(step.plan, step.models[0], step.task), step.task.conversation
    if plan is None:
        yield SingleAnswer(endpoint, prompter)
        return
    attempts = {
        id: each.conversation.attempt + 1 for id, each in earlier.items() if each.conversation
    }
    async with _toolbox_for(calling, plan.environment) as toolbox:
        yield Converser(endpoint, prompter, plan, toolbox, attempts)


def _toolbox_for(
    calling: Calling, environment: PlannedEnvironment | None
) -> AbstractAsyncContextManager[Toolbox | None]:
    if environment and environment.server:
        return mcp_tools(calling, environment.server)
    return nullcontext(
        MockedTools(environment.adapter) if environment and environment.adapter else None
    )


async def _adapt(adapter: Adapter, fresh: Answers, samples: Mapping[RecordId, Sample]) -> Answers:
    replied = {id: answer for id, answer in fresh.items() if not answer.error}
    arguments = [
        (answers.adapter_input(answer), visible_row(samples[id].for_answer(answer)))
        for id, answer in replied.items()
    ]
    results = await asyncio.to_thread(sandbox.call_each, adapter.source, "adapt_answer", arguments)
    return dict(zip(replied, map(answers.adapted, replied.values(), results), strict=True))

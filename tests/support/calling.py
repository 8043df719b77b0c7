"""Small evals against the fake endpoint, whose default script makes every answer right."""

import asyncio

from evalbus_shared.contracts.plan import Endpoint, Plan, PlannedModel
from evalbus_shared.contracts.samples import Layout, TaskLayout
from evalbus_shared.contracts.steps import Assignment, Stage, StepId, Ticket
from evalbus_shared.runtime.step import Step
from tests.support.evals import run_eval, submit_eval

PROTOCOLS = {
    "openai": {"protocol": "openai"},
    "openai-stream": {"protocol": "openai", "stream": True},
    "tgi": {"protocol": "tgi"},
    "tgi-stream": {"protocol": "tgi", "stream": True},
    "custom": {"protocol": "custom"},
}


def questions(count, prefix="q"):
    return [f"{prefix}{number}" for number in range(count)]


def echo_eval(models, prompts, judge=None, **keys):
    """The spec and its files."""
    task = {"name": "echo", "files": ["rows.jsonl"], "metrics": ["accuracy"]}
    if judge:
        task["judge"] = {"model": judge}
    rows = [{"input": prompt, "reference": prompt} for prompt in prompts]
    models = models if isinstance(models, list) else [models]
    return {"models": models, "tasks": [task], **keys}, {"rows.jsonl": rows}


async def run_echo(platform, models, prompts, **keys):
    return await run_eval(platform, *echo_eval(models, prompts, **keys))


async def submit_echo(platform, models, prompts, **keys):
    return await submit_eval(platform, *echo_eval(models, prompts, **keys))


def echo_and_judge(call):
    return '{"score": 4}' if '"score"' in str(call.body) else call.prompt


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def held_until(is_open):
    """A script that keeps each call waiting until `is_open(call)`."""

    async def script(call):
        await until(lambda: is_open(call))
        return call.prompt

    return script


def endpoint_for(fake, protocol="openai", **keys):
    """As the registry plans it, but with the URL itself for a credential's reference."""
    url = fake.url(protocol)
    planned = {"protocol": protocol, "url": url, "model": "fake", "credential": url, "pool": "pool"}
    if protocol == "custom":
        planned |= {"body": {"query": "{{ prompt }}"}, "answer_path": "$.data.reply"}
    return Endpoint(**planned | keys)


def step_for(endpoint, size, workspace="w", run="r", generation=0, chunk=0, **plan):
    """An answer step of `size` samples."""
    step = StepId(stage=Stage.ANSWER, chunk=chunk, models=(0,))
    models = [PlannedModel(name="fake", endpoint=endpoint)]
    return Step(
        Ticket(workspace=workspace, run=run, generation=generation, step=step),
        Assignment(plan=""),
        Plan(workspace=workspace, run=run, name="test", models=models, tasks=[], **plan),
        Layout(prefix="", tasks=[TaskLayout(first_chunk=0, chunk_sizes=[size] * (chunk + 1))]),
        blobs=None,
    )

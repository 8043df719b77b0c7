"""Small evals against the fake endpoint, whose default script makes every answer right."""

import asyncio
from contextlib import asynccontextmanager

from evalbus_shared.calling.credentials import Target
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.calling.protocols.failures import CallError
from evalbus_shared.calling.transport import open_transport
from evalbus_shared.domain.chat import ChatMessage, ChatRequest
from evalbus_shared.domain.endpoints import Credential, Endpoint
from evalbus_shared.domain.plan import Plan, PlannedModel, PlannedTask
from evalbus_shared.domain.samples import Layout, TaskLayout
from evalbus_shared.domain.specs import protocols
from evalbus_shared.domain.steps import Assignment, Stage, StepId, Ticket
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.runtime.step import Step
from tests.support.evals import run_eval, submit_eval

# Every protocol in the product's table that writes text, whole and streamed.
PROTOCOLS = {
    f"{name}-stream" if streams else name: {"protocol": name, "stream": streams}
    for name in protocols.PROTOCOLS
    for streams in (False, True)
    if name != "embeddings" and not (streams and name == "custom")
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
    tasks = [PlannedTask(name="t", dataset="d@1", files=[])]
    return Step(
        Ticket(workspace=workspace, run=run, generation=generation, step=step),
        Assignment(plan=""),
        Plan(workspace=workspace, run=run, name="test", models=models, tasks=tasks, **plan),
        Layout(prefix="", tasks=[TaskLayout(first_chunk=0, chunk_sizes=[size] * (chunk + 1))]),
        blobs=None,
    )


@asynccontextmanager
async def asking(fake, **settings):
    """One try of one call, under a script. It gives the `Completion`, or else the `CallError`."""
    async with open_transport(Settings(**settings)) as transport:

        async def ask(script, messages=None, host="127.0.0.1", headers=None, proxy=None, **keys):
            fake.script = script
            protocol = protocol_for(endpoint_for(fake, **keys))
            url = protocol.endpoint.url.replace("127.0.0.1", host)
            credential = Credential(url=url, api_key="the-key", headers=headers or {}, proxy=proxy)
            request = ChatRequest(messages or [ChatMessage(role="user", content="q")])
            try:
                target = Target.of(protocol, credential)
                return (await transport.send(protocol, target, protocol.body(request))).completion
            except CallError as error:
                return error

        yield ask

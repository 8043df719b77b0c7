"""Runs an eval, given as a dict and some files, through the SDK."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from evalbus import Client, Report, Run, SampleLine

_WAIT_SECONDS = 150


@dataclass
class Outcome:
    """`report` is None, and `samples` empty, when the run ended without a report."""

    run: Run
    report: Report | None
    samples: list[SampleLine]

    def result(self, model=None, task=None):
        """The one result of that model on that task. Leave out what there is only one of."""
        assert self.report, f"the run is {self.run.status}: {self.run.failure}"
        [result] = [
            result
            for result in self.report.results
            if model in (None, result.model) and task in (None, result.task)
        ]
        return result

    def figure(self, name, model=None, task=None):
        return self.result(model, task).figure(name)


def write_eval(folder, spec, files=None):
    """Write eval.json and its files. A list becomes JSON Lines; text and bytes stay as they are."""
    folder = Path(folder)
    for name, content in {**(files or {}), "eval.json": json.dumps(spec, default=str)}.items():
        if isinstance(content, list):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "eval.json"


def client_for(platform, token=None, workspace=None):
    return Client(platform.url, token or platform.admin_token, workspace)


def submit(client, spec, files=None):
    with TemporaryDirectory() as folder:
        return client.runs.create_from_file(write_eval(folder, spec, files))


def finish(client, run_id):
    run = client.runs.wait(run_id, timeout=_WAIT_SECONDS)
    if not run.revision:
        return Outcome(run, None, [])
    return Outcome(run, client.runs.report(run_id), list(client.runs.samples(run_id)))


def run_eval_blocking(platform, spec, files=None):
    """For services that are not on this thread, such as the `cluster` fixture's."""
    with client_for(platform) as client:
        return finish(client, submit(client, spec, files).id)


async def run_eval(platform, spec, files=None):
    return await asyncio.to_thread(run_eval_blocking, platform, spec, files)


async def submit_eval(platform, spec, files=None):
    with client_for(platform) as client:
        return await asyncio.to_thread(submit, client, spec, files)


async def finish_eval(platform, run_id):
    with client_for(platform) as client:
        return await asyncio.to_thread(finish, client, run_id)


def sdk(platform, token=None, workspace=None):
    """The SDK for async tests: `await sdk(platform).runs.get(id)`. Iterators arrive as lists."""
    return _Awaitable(client_for(platform, token, workspace))


class _Awaitable:
    def __init__(self, part):
        self._part = part

    def __getattr__(self, name):
        return _Awaitable(getattr(self._part, name))

    async def __call__(self, *args, **options):
        def call():
            result = self._part(*args, **options)
            return list(result) if isinstance(result, Iterator) else result

        result = await asyncio.to_thread(call)
        return _Awaitable(result) if type(result).__module__.startswith("evalbus.sdk") else result

"""Turns tasks with a `preset` or a `hub` into tasks on datasets, which the registry knows."""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path

from evalbus_gateway.call import Call
from evalbus_gateway.uploads import add_files
from evalbus_shared import presets
from evalbus_shared.domain.catalogue import DATASETS, Dataset
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.specs.datasets import DatasetSpec, Note, ReadOptions
from evalbus_shared.domain.specs.prompts import PromptChoice
from evalbus_shared.domain.specs.tasks import ExamplesSpec, TaskSpec


async def with_presets_registered(
    call: Call, tasks: list[TaskSpec], run_prompt: PromptChoice | None = None
) -> list[TaskSpec]:
    return [
        await _registered(call, task, f"tasks[{number}]", run_prompt)
        if task.preset or task.hub
        else task
        for number, task in enumerate(tasks)
    ]


async def _registered(
    call: Call, task: TaskSpec, place: str, run_prompt: PromptChoice | None
) -> TaskSpec:
    settings = call.backends.settings
    local = await asyncio.to_thread(presets.expand_on_server, task, settings, place, run_prompt)
    parts: list[TaskSpec | ExamplesSpec] = [local, local.examples] if local.examples else [local]
    for part in parts:
        if files := [file for file in part.files if isinstance(file, presets.PresetFile)]:
            paths = [Path(file.path) for file in files]
            dataset = await _dataset_of(call, paths)
            if dataset.notes != [note.text for note in files[0].notes]:
                notes: list[Note] = [*files[0].notes]
                spec = DatasetSpec(name=dataset.name, description=dataset.description, notes=notes)
                await call.ask(DATASETS.update(spec=spec))
            part.dataset = f"{dataset.name}@{dataset.version}"
            part.files = [path.name for path in paths]
    return local


async def _dataset_of(call: Call, files: list[Path]) -> Dataset:
    """Named after its content, so that later runs share its version and can be compared."""
    checksums = [await asyncio.to_thread(_checksum, file) for file in files]
    whole = (
        checksums[0] if len(files) == 1 else hashlib.sha256(ascii(checksums).encode()).hexdigest()
    )
    dataset = Dataset(name=f"preset-{files[0].stem[:150].replace('@', '-')}-{whole[:8]}")
    with suppress(NotFoundError):
        dataset = await call.ask(DATASETS.get(name=dataset.name))
    for file, checksum in zip(files, checksums, strict=True):
        # Any developer can change a dataset, so its name alone proves nothing.
        if not any((each.name, each.sha256) == (file.name, checksum) for each in dataset.files):
            dataset = await add_files(call, dataset.name, {file.name: file}, ReadOptions())
    return dataset


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()

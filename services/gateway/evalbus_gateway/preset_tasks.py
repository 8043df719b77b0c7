"""Turning `preset:` tasks into tasks on registered datasets, the only kind the registry knows."""

import asyncio
import hashlib
from pathlib import Path

from evalbus_gateway.call import Call
from evalbus_gateway.uploads import add_file
from evalbus_shared.contracts.catalogue import Dataset, GetDataset
from evalbus_shared.errors import NotFoundError
from evalbus_shared.specs.tasks import TaskSpec


async def with_presets_registered(call: Call, tasks: list[TaskSpec]) -> list[TaskSpec]:
    return [await _registered(call, task, f"tasks[{number}]") for number, task in enumerate(tasks)]


async def _registered(call: Call, task: TaskSpec, place: str) -> TaskSpec:
    if task.preset is None:
        return task
    from evalbus_shared import presets

    preset = task.preset if isinstance(task.preset, str) else task.preset.name
    local = await asyncio.to_thread(presets.expand_on_server, task, call.backends.settings, place)
    checksums = await asyncio.to_thread(_checksums, local.files)
    dataset = await _dataset_with(call, _dataset_name(preset, checksums), checksums)
    files = [path.name for path in checksums]
    return local.model_copy(update={"dataset": f"{dataset.name}@{dataset.version}", "files": files})


async def _dataset_with(call: Call, name: str, checksums: dict[Path, str]) -> Dataset:
    """Adds only what is missing, so later runs share a version and can be compared."""
    try:
        dataset = await call.ask(GetDataset(workspace=call.workspace, name=name))
    except NotFoundError:
        dataset = Dataset(name=name)
    for path, checksum in checksums.items():
        if not any((file.name, file.sha256) == (path.name, checksum) for file in dataset.files):
            dataset = await add_file(call, name, path.name, path)
    return dataset


def _dataset_name(preset: str, checksums: dict[Path, str]) -> str:
    content = hashlib.sha256("".join(checksums.values()).encode()).hexdigest()
    return f"preset-{preset}-{content[:8]}"


def _checksums(files: list[str]) -> dict[Path, str]:
    checksums = {}
    for path in map(Path, files):
        with path.open("rb") as file:
            checksums[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums

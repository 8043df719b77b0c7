"""Turning `preset:` tasks into tasks on registered datasets, the only kind the registry knows."""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path

from evalbus_gateway.call import Call
from evalbus_gateway.uploads import add_file
from evalbus_shared import presets
from evalbus_shared.contracts.catalogue import Dataset, GetDataset, SaveDataset
from evalbus_shared.errors import NotFoundError
from evalbus_shared.specs.datasets import DatasetSpec, ReadOptions
from evalbus_shared.specs.prompts import PromptChoice
from evalbus_shared.specs.tasks import TaskSpec


async def with_presets_registered(
    call: Call, tasks: list[TaskSpec], run_prompt: PromptChoice | None = None
) -> list[TaskSpec]:
    return [
        await _registered(call, task, f"tasks[{number}]", run_prompt) if task.preset else task
        for number, task in enumerate(tasks)
    ]


async def _registered(
    call: Call, task: TaskSpec, place: str, run_prompt: PromptChoice | None
) -> TaskSpec:
    settings = call.backends.settings
    local = await asyncio.to_thread(presets.expand_on_server, task, settings, place, run_prompt)
    [rows] = local.files
    assert isinstance(rows, presets.PresetFile)
    file = Path(rows.path)
    dataset = await _dataset_of(call, file)
    if dataset.notes != rows.notes:
        spec = DatasetSpec(name=dataset.name, description=dataset.description, notes=rows.notes)
        await call.ask(SaveDataset(workspace=call.workspace, spec=spec, replace=True))
    return local.model_copy(
        update={"dataset": f"{dataset.name}@{dataset.version}", "files": [file.name]}
    )


async def _dataset_of(call: Call, file: Path) -> Dataset:
    """Named after its content, so that later runs share its version and can be compared."""
    checksum = await asyncio.to_thread(_checksum, file)
    name = f"preset-{file.stem}-{checksum[:8]}"
    with suppress(NotFoundError):
        dataset = await call.ask(GetDataset(workspace=call.workspace, name=name))
        # Any developer can change a dataset, so its name alone proves nothing.
        if any((each.name, each.sha256) == (file.name, checksum) for each in dataset.files):
            return dataset
    return await add_file(call, name, file.name, file, ReadOptions())


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()

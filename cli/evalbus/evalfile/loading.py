"""Reads an eval file, and makes every check that needs no server."""

from dataclasses import dataclass
from pathlib import Path

from evalbus.evalfile.document import Document, read_document, read_text
from evalbus.evalfile.environment import fill, fill_environment, fill_model
from evalbus_shared import presets
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.specs.base import parse, suggest
from evalbus_shared.specs.evals import EvalSpec, TaskRescore
from evalbus_shared.specs.judging import inline_judges
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.prompts import AdapterSpec, PromptChoice
from evalbus_shared.specs.tasks import MetricSpec, TaskSpec


@dataclass(frozen=True)
class EvalFile:
    """`spec` has its variables and adapters filled in, and still names local data files."""

    document: Document
    spec: EvalSpec


def load_eval_file(path: str | Path) -> EvalFile:
    document = read_document(Path(path))
    folder = document.path.parent
    with document.naming_lines():
        spec = parse(EvalSpec, document.content)
        for key, value in spec.labels.items():
            spec.labels[key] = fill(value, f"labels.{key}")
        for number, model in enumerate(spec.models):
            if isinstance(model, ModelSpec):
                complete_model(model, folder, f"models[{number}].")
        spec.tasks = complete_tasks(spec.tasks, folder, spec.prompt)
    return EvalFile(document, spec)


def complete_model(model: ModelSpec, folder: Path, prefix: str = "") -> None:
    fill_model(model, prefix)
    inline_adapter(model.adapter, folder, f"{prefix}adapter.")


def complete_tasks(
    tasks: list[TaskSpec], folder: Path, run_prompt: PromptChoice | None = None
) -> list[TaskSpec]:
    completed = []
    for number, task in enumerate(tasks):
        place = f"tasks[{number}]"
        inline_adapter(task.adapter, folder, f"{place}.adapter.")
        complete_scoring(task, folder, place)
        _complete_conversation(task, folder, place)
        completed.append(presets.expand(task, base=folder, place=place, run_prompt=run_prompt))
    return completed


def complete_scoring(task: TaskSpec | TaskRescore, folder: Path, place: str) -> None:
    for number, metric in enumerate(task.metrics or []):
        if isinstance(metric, MetricSpec):
            inline_adapter(metric.adapter, folder, f"{place}.metrics[{number}].adapter.")
    for key, model in inline_judges(task.judge, task.judges or []):
        complete_model(model, folder, f"{place}.{key}.")


def _complete_conversation(task: TaskSpec, folder: Path, place: str) -> None:
    if task.user and isinstance(task.user.model, ModelSpec):
        complete_model(task.user.model, folder, f"{place}.user.model.")
    if environment := task.environment:
        prefix = f"{place}.environment."
        inline_adapter(environment.adapter, folder, f"{prefix}adapter.")
        fill_environment(environment, prefix)


def inline_adapter(adapter: AdapterSpec | None, folder: Path, prefix: str = "") -> None:
    if adapter is None or adapter.file is None:
        return
    place = f"{prefix}file"
    if adapter.source is not None:
        raise InvalidInputError("give either `file` or `source`", place)
    path = find_file(folder, adapter.file, place)
    try:
        source = read_text(path)
        named = parse(AdapterSpec, {"name": adapter.name or path.stem, "source": source})
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error.detail}", place) from None
    adapter.name, adapter.source, adapter.file = named.name, named.source, None


def find_file(folder: Path, name: str, place: str) -> Path:
    """A file that an eval file in this folder names."""
    path = folder / name
    try:
        if path.is_dir():
            raise InvalidInputError(f"{path} is a folder; name the files in it", place)
        path.open("rb").close()
    except FileNotFoundError:
        neighbours = [each.name for each in path.parent.glob("*") if each.is_file()]
        hint = suggest(path.name, neighbours) if neighbours else "paths start at the eval file"
        raise InvalidInputError(f"there is no file {path}; {hint}", place) from None
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}", place) from None
    except ValueError:
        raise InvalidInputError("this is not a file's name", place) from None
    return path

"""Turns an eval file's local data into datasets on the server.

A dataset is named by its content. So a repeated run uploads nothing, an interrupted upload is
finished by the next one, and runs on the same files are runs on the same dataset.
"""

from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path

from evalbus.evalfile.loading import EvalFile, find_file
from evalbus.sdk.catalogue import Datasets
from evalbus_shared.contracts.catalogue import Dataset
from evalbus_shared.errors import InvalidInputError, NotFoundError, TooLargeError
from evalbus_shared.specs.evals import EvalSpec
from evalbus_shared.specs.models import ModelSpec, RegisteredAnswers
from evalbus_shared.specs.tasks import TaskSpec


@dataclass(frozen=True)
class _LocalFile:
    path: Path
    place: str
    name: str
    sha256: str


def with_uploaded_data(file: EvalFile, datasets: Datasets) -> EvalSpec:
    """The spec with datasets in place of local files, as the HTTP API takes it."""
    spec = file.spec.model_copy(deep=True)
    uploader = Uploader(datasets, file.document.path.parent)
    with file.document.naming_lines():
        uploader.upload_tasks(spec.tasks)
        for number, model in enumerate(spec.models):
            if isinstance(model, ModelSpec):
                uploader.upload_answers(model, f"models[{number}].")
    return spec


class Uploader:
    def __init__(self, datasets: Datasets, folder: Path) -> None:
        self._datasets = datasets
        self._folder = folder
        self._hashes: dict[Path, str] = {}

    def upload_tasks(self, tasks: list[TaskSpec]) -> None:
        for number, task in enumerate(tasks):
            if task.dataset is None:
                places = (f"tasks[{number}].files[{each}]" for each in range(len(task.files)))
                files = self._find(dict(zip(places, task.files, strict=True)))
                task.dataset = self._upload(files)
                task.files = [file.name for file in files]

    def upload_answers(self, model: ModelSpec, prefix: str = "") -> None:
        place = f"{prefix}answers"
        if isinstance(model.answers, dict):
            for task, source in model.answers.items():
                model.answers[task] = self._registered(source, f"{place}.{task}")
        elif model.answers is not None:
            model.answers = self._registered(model.answers, place)

    def _registered(self, source: str | RegisteredAnswers, place: str) -> RegisteredAnswers:
        if isinstance(source, RegisteredAnswers):
            return source
        return RegisteredAnswers(dataset=self._upload(self._find({place: source})))

    def _find(self, written: dict[str, str]) -> list[_LocalFile]:
        files: list[_LocalFile] = []
        for place, name in written.items():
            path = find_file(self._folder, name, place)
            if any(path.samefile(file.path) for file in files):
                raise InvalidInputError(f"{path} is listed twice", place)
            name = _free_name(path, taken={file.name for file in files})
            files.append(_LocalFile(path, place, name, self._hash(path)))
        return files

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            with path.open("rb") as file:
                self._hashes[path] = file_digest(file, "sha256").hexdigest()
        return self._hashes[path]

    def _upload(self, files: list[_LocalFile]) -> str:
        """NAME@VERSION of the dataset that has these files."""
        try:
            dataset = self._datasets.get(_dataset_name(files))
        except NotFoundError:
            dataset = Dataset(name=_dataset_name(files))
        for file in files:
            if not _holds(dataset, file):
                dataset = self._upload_file(dataset.name, file)
        return f"{dataset.name}@{dataset.version}"

    def _upload_file(self, name: str, file: _LocalFile) -> Dataset:
        try:
            return self._datasets.upload(name, file.path, file.name)
        except (InvalidInputError, TooLargeError) as error:
            raise type(error)(_about_own_file(str(error), file), file.place) from None


def _holds(dataset: Dataset, file: _LocalFile) -> bool:
    return any((each.name, each.sha256) == (file.name, file.sha256) for each in dataset.files)


def _about_own_file(message: str, file: _LocalFile) -> str:
    if file.name in message:
        return message.replace(file.name, str(file.path), 1)
    return f"{file.path}: {message}"


def _dataset_name(files: list[_LocalFile]) -> str:
    content = "".join(f"{file.name}\n{file.sha256}\n" for file in files)
    stem = Path(files[0].name).stem[:40].replace("@", "-")
    return f"{stem}-{sha256(content.encode()).hexdigest()[:16]}"


def _free_name(path: Path, taken: set[str]) -> str:
    """The file's own name. For a second `test.jsonl`, that of its folder comes first."""
    name = path.name
    while _printable(name) in taken:
        name = f"{path.parent.name}-{name}"
    return _printable(name)


def _printable(name: str) -> str:
    return "".join(each if each.isprintable() else "_" for each in name).lstrip(". ")

"""Answers requests about datasets and their files."""

from evalbus_registry.catalogue.entries import Catalogue, DatasetEntry
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.catalogue import (
    MOST_FILES,
    AddDatasetFile,
    Dataset,
    DatasetVersion,
    GetDataset,
    GetDatasetFiles,
    ListDatasets,
    ListDatasetVersions,
    RemoveDatasetFile,
    SaveDataset,
)
from evalbus_shared.contracts.datasets import DatasetFile
from evalbus_shared.errors import InvalidInputError, NotFoundError, TooLargeError
from evalbus_shared.messages import say
from evalbus_shared.specs.base import parse
from evalbus_shared.specs.datasets import DatasetSpec
from evalbus_shared.store.paging import fit_page, fitting


class Datasets:
    def __init__(self, catalogue: Catalogue) -> None:
        self._shelf = catalogue.datasets
        self._versions = catalogue.versions

    async def save(self, request: SaveDataset) -> Dataset:
        entry = DatasetEntry(workspace=request.workspace, **dict(request.spec))
        await self._shelf.save(entry, request)
        return await self._view(entry)

    async def get(self, request: GetDataset) -> Dataset:
        return await self._view(await self._shelf.get(request.workspace, request.name))

    async def page(self, request: ListDatasets) -> Page[Dataset]:
        page = await self._shelf.page(request)
        datasets = [await self._view(entry) for entry in page.items]
        return fit_page(datasets, page.next is not None, lambda dataset: dataset.name)

    async def add_file(self, request: AddDatasetFile) -> Dataset:
        def with_file(files: list[DatasetFile]) -> list[DatasetFile]:
            by_name = {file.name: file for file in [*files, request.file, *request.more]}
            if len(by_name) > MOST_FILES:
                raise TooLargeError(say("catalogue.too_many_files", most=MOST_FILES))
            files = list(by_name.values())
            if len(fitting(files)) < len(files):
                raise TooLargeError(say("catalogue.too_many_columns"))
            return files

        name = parse(DatasetSpec, {"name": request.name}).name
        with_file([])  # Lest a refusal leave an empty dataset behind.
        entry = DatasetEntry(workspace=request.workspace, name=name)
        if not await self._shelf.collection.add(entry) and request.is_new:
            raise self._shelf.taken(name)
        await self._versions.add(request.workspace, name, with_file)
        return await self._view(await self._shelf.get(request.workspace, name))

    async def remove_file(self, request: RemoveDatasetFile) -> Dataset:
        def without_file(files: list[DatasetFile]) -> list[DatasetFile]:
            if all(file.name != request.file for file in files):
                raise NotFoundError(say("catalogue.no_file", name=request.name, file=request.file))
            return [file for file in files if file.name != request.file]

        entry = await self._shelf.get(request.workspace, request.name)
        await self._versions.add(request.workspace, request.name, without_file)
        return await self._view(entry)

    async def list_versions(self, request: ListDatasetVersions) -> Page[DatasetVersion]:
        await self._shelf.get(request.workspace, request.name)
        before = version_number(request.cursor, "cursor") if request.cursor else None
        page = await self._versions.newest(request.workspace, request.name, request.limit, before)
        versions = [version.view() for version in page.items]
        return fit_page(versions, page.next is not None, lambda each: str(each.version))

    async def get_files(self, request: GetDatasetFiles) -> list[DatasetFile]:
        await self._shelf.get(request.workspace, request.name)
        version = await self._versions.get(request.workspace, request.name, request.version)
        if version is None and request.version is not None:
            raise NotFoundError(
                say("catalogue.no_version", name=request.name, version=request.version)
            )
        return version.files if version else []

    async def _view(self, entry: DatasetEntry) -> Dataset:
        dataset = Dataset(name=entry.name, description=entry.description, notes=entry.notes)
        if version := await self._versions.get(entry.workspace, entry.name):
            latest = version.view()
            dataset.version, dataset.files, dataset.rows = latest.version, latest.files, latest.rows
        return dataset


def version_number(text: str, place: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidInputError(say("catalogue.not_a_version", text=text[:50]), place)
    return int(text)

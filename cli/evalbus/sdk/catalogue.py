"""What is registered by name. A spec is a mapping in the eval file's shape."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic

from evalbus.sdk.http import Body, Http, ReplyT, Resource, path
from evalbus_shared.domain.api import DatasetRow
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.calling import ConnectionResult
from evalbus_shared.domain.catalogue import Benchmark, Dataset, DatasetVersion, SavedModel
from evalbus_shared.domain.changes import ChangedDataset, DatasetDiff
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.kinds import Kind
from evalbus_shared.domain.leaderboards import LeaderboardRow
from evalbus_shared.domain.previews import PromptPreview
from evalbus_shared.domain.specs.judging import Language, RubricSpec
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.prompts import PromptSpec
from evalbus_shared.domain.traces import Erasure, Trace

_ROWS_AT_ONCE = 500


class Entries(Resource, Generic[ReplyT]):
    def __init__(self, http: Http, route: str, kind: Kind[Any, ReplyT]) -> None:
        super().__init__(http, route + path(kind.plural))
        self._kind = kind

    def create(self, spec: Body) -> ReplyT:
        return self._http.post(self._route, self._kind.shown, spec)

    def list(self) -> Iterator[ReplyT]:
        return self._http.each(self._route, self._kind.shown)

    def get(self, name: str) -> ReplyT:
        return self._http.get(self._at(name), self._kind.shown)

    def update(self, name: str, spec: Body) -> ReplyT:
        """Replace the whole entry. A secret given as `***` keeps its value."""
        return self._http.put(self._at(name), self._kind.shown, spec)

    def delete(self, name: str) -> None:
        self._http.tell("DELETE", self._at(name))


def kind_of(entries: Entries[ReplyT]) -> Kind[Any, ReplyT]:
    return entries._kind


class Models(Entries[ModelSpec]):
    def update(self, name: str, spec: Body) -> SavedModel:
        """Replace the whole entry. A secret given as `***` keeps its value."""
        return self._http.put(self._at(name), SavedModel, spec)

    def test(self, name: str) -> ConnectionResult:
        """Make one real call, and give its answer and latency, or the cause of its failure."""
        return self._http.post(self._at(name, "test"), ConnectionResult)


class Prompts(Entries[PromptSpec]):
    def preview(self, spec: Body) -> PromptPreview:
        """The messages that a `prompt` makes of one `row` of a `dataset`."""
        return self._http.post(self._at("preview"), PromptPreview, spec)


class Rubrics(Entries[RubricSpec]):
    def preview(self, spec: Body) -> Sequence[ChatMessage]:
        """The messages that the judge would get."""
        return self._http.post(self._at("preview"), Page[ChatMessage], spec).items

    def presets(self, language: Language = "en") -> Iterator[RubricSpec]:
        return self._http.each("/v1/rubric-presets", RubricSpec, language=language)


class Datasets(Entries[Dataset]):
    def upload(
        self,
        name: str,
        source: str | Path,
        file: str | None = None,
        *,
        encoding: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> Dataset:
        """Add a file, by default under its own name. Makes a version, and the dataset if new."""
        source = Path(source)
        route = self._at(name, "files", file or source.name)
        return self._http.put(route, Dataset, source, encoding=encoding, columns=columns or None)

    def reread(self, name: str, file: str, options: Body) -> Dataset:
        """Make a version in which the file is read with another `encoding` or `columns`."""
        return self._http.post(self._at(name, "files", file, "reread"), Dataset, options)

    def download(
        self, name: str, file: str, target: str | Path, *, version: int | None = None
    ) -> Path:
        return self._http.download(self._at(name, "files", file), target, version=version)

    def delete_file(self, name: str, file: str) -> Dataset:
        """Make a version without the file."""
        return self._http.delete(self._at(name, "files", file), Dataset)

    def versions(self, name: str) -> Iterator[DatasetVersion]:
        return self._http.each(self._at(name, "versions"), DatasetVersion)

    def rows(
        self,
        name: str,
        *,
        version: int | None = None,
        file: str | None = None,
        numbers: Iterable[int] | None = None,
    ) -> Iterator[DatasetRow]:
        """In their order. With `numbers`, which count from 0, only those."""
        route = self._at(name, "rows")
        read = partial(self._http.each, route, DatasetRow, version=version, file=file)
        if numbers is None:
            return read(limit=_ROWS_AT_ONCE)
        wanted = list(map(str, sorted(set(numbers))))
        batches = (wanted[at : at + _ROWS_AT_ONCE] for at in range(0, len(wanted), _ROWS_AT_ONCE))
        return (row for batch in batches for row in read(number=batch, limit=_ROWS_AT_ONCE))

    def change(
        self,
        name: str,
        *,
        add: Iterable[Mapping[str, Any]] = (),
        set: Mapping[str, Mapping[str, Any]] | None = None,
        drop: Iterable[str] = (),
        file: str | None = None,
        version: int | None = None,
    ) -> ChangedDataset:
        """Add rows, set cells by row id and drop rows, as one version.

        With `version`, it is refused unless that is still the latest.
        """
        if isinstance(drop, str):
            raise InvalidInputError("give a list of ids", "drop")
        changes = {"add": [*add], "set": set or {}, "drop": [*drop]}
        body = {**changes, "file": file, "version": version}
        return self._http.post(self._at(name, "changes"), ChangedDataset, body)

    def add_from_run(self, name: str, run: str, **wanted: str | int | None) -> ChangedDataset:
        """Add the source rows of a run's samples, but for those that the dataset has.

        It takes the filters of `runs.samples`, such as `only="wrong"`, or a `task` and `position`.
        """
        body = {"from_run": {"run": run, **wanted}}
        return self._http.post(self._at(name, "changes"), ChangedDataset, body)

    def diff(
        self, name: str, before: int, after: int | None = None, *, limit: int | None = None
    ) -> DatasetDiff:
        """The rows that differ between two versions, up to `limit`, and the counts of all."""
        read = partial(self._http.get, self._at(name, "diff"), DatasetDiff, before=before)
        after = self.get(name).version if after is None else after
        found = DatasetDiff(items=[], next="0")
        while found.next and (room := (limit or sys.maxsize) - len(found.items)):
            page = read(after=after, cursor=found.next, limit=min(room, _ROWS_AT_ONCE))
            found = page.model_copy(update={"items": [*found.items, *page.items]})
        return found

    def trace(self, name: str, id: str) -> Trace:
        """A sealed trace's row, or the reason why it has none."""
        return self._http.get(self._at(name, "traces", id), Trace)

    def delete_trace(self, name: str, id: str) -> Erasure:
        """Erase its row and its spans. The reply names the runs that keep their own samples."""
        return self._http.delete(self._at(name, "traces", id), Erasure)


class Benchmarks(Entries[Benchmark]):
    def publish(self, name: str) -> Benchmark:
        """Freeze it for good. From then on, its runs enter its leaderboard."""
        return self._http.post(self._at(name, "publish"), Benchmark)

    def leaderboard(self, name: str) -> Iterator[LeaderboardRow]:
        return self._http.each(self._at(name, "leaderboard"), LeaderboardRow)

"""Each sample's figures, kept as one NumPy archive per task, for comparisons with later runs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import NDArray

from evalbus_reporter.causes import GivenCauses
from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.series import Series
from evalbus_shared.contracts.identity import label_of
from evalbus_shared.contracts.report import Report, TaskReport
from evalbus_shared.results.reader import Results

_PARTS = ("totals", "scored", "failed", "weights", "unscored", "empty", "empty_totals")


def write_series(tally: Tally, path: Path) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        _add(archive, "data", np.array(tally.task.file_hashes()))
        if tally.clusters is not None:
            _add(archive, "clusters", tally.clusters)
        for figure, info in tally.figures.all().items():
            for model in tally.models if info.kind != "count" else []:
                for part, values in tally.series(model, figure).arrays().items():
                    if part in _PARTS:
                        _add(archive, _entry(model, str(figure), part), values)
        _add(archive, "causes", np.array(json.dumps([*tally.counts.causes])))
        for model in tally.models:
            for label, rows in tally.causes(model).rows.items():
                if len(rows):
                    _add(archive, _entry(model, label, "causes"), rows)


def _add(archive: ZipFile, name: str, values: NDArray[Any]) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.save(file, values, allow_pickle=False)


def _entry(model: str, figure: str, part: str) -> str:
    return json.dumps([model, figure, part])


@dataclass(frozen=True)
class StoredTask:
    """One task of an earlier run."""

    run: Report
    task: TaskReport
    path: Path

    def source(self) -> str:
        """It is equal for tasks that read the same files."""
        with np.load(self.path) as archive:
            return str(archive["data"])

    def series(self, model: str, figure: str) -> Series | None:
        with np.load(self.path) as archive:
            if _entry(model, figure, "totals") not in archive:
                return None
            parts = {part: archive.get(_entry(model, figure, part)) for part in _PARTS}
            return Series(self.task.figures[figure], clusters=archive.get("clusters"), **parts)

    def causes(self, model: str, label: str | None = None) -> GivenCauses:
        """Those of one scorer, or of all."""
        labels = [label] if label else dict.fromkeys(map(label_of, self.task.figures))
        with np.load(self.path) as archive:
            entries = {each: _entry(model, each, "causes") for each in labels}
            rows = {each: archive[entry] for each, entry in entries.items() if entry in archive}
            return GivenCauses(rows, frozenset(json.loads(str(archive["causes"])) if rows else ()))


async def fetch_task(results: Results, run: Report, name: str, path: Path) -> StoredTask | None:
    """None if that run has no such task."""
    task = next((task for task in run.tasks if task.name == name), None)
    if task is None:
        return None
    await results.blobs.download(results.files.series[name], path)
    return StoredTask(run, task, path)

"""Each sample's figures, kept as one NumPy archive per task, for comparisons with later runs."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evalbus_reporter.stats.causes import GivenCauses
from evalbus_reporter.stats.series import Series
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.report import Report, TaskReport
from evalbus_shared.views.reader import Results

PARTS = ("totals", "scored", "failed", "weights", "unscored", "empty", "empty_totals")


def entry_name(model: str, figure: str, part: str) -> str:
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
            if entry_name(model, figure, "totals") not in archive:
                return None
            parts = {part: archive.get(entry_name(model, figure, part)) for part in PARTS}
            return Series(self.task.figures[figure], clusters=archive.get("clusters"), **parts)

    def causes(self, model: str, label: str | None = None) -> GivenCauses:
        """Those of one scorer, or of all."""
        labels = [label] if label else dict.fromkeys(map(label_of, self.task.figures))
        with np.load(self.path) as archive:
            entries = {each: entry_name(model, each, "causes") for each in labels}
            rows = {each: archive[entry] for each, entry in entries.items() if entry in archive}
            return GivenCauses(rows, frozenset(json.loads(str(archive["causes"])) if rows else ()))


async def fetch_task(results: Results, run: Report, name: str, path: Path) -> StoredTask | None:
    """None if that run has no such task."""
    task = next((task for task in run.tasks if task.name == name), None)
    if task is None:
        return None
    await results.blobs.download(results.files.series[name], path)
    return StoredTask(run, task, path)

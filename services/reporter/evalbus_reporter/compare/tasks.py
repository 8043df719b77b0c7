"""A task of a stored run, and its scores lined up with those of another run's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from evalbus_reporter.compare.samples import Pairing, SampleSet
from evalbus_reporter.compare.stored_series import StoredTask, fetch_task
from evalbus_reporter.stats.series import Series
from evalbus_shared.domain.figures import direction_of, is_descriptive
from evalbus_shared.domain.identity import Identity, label_of, scoring_identity
from evalbus_shared.domain.plan import FigureInfo, Plan
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import RunInputs
from evalbus_shared.domain.samples import Layout
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.store import storage
from evalbus_shared.views.reader import Results


@dataclass(frozen=True)
class StoredRun:
    """A report, with the plan and the samples that it was made from."""

    results: Results
    report: Report
    inputs: RunInputs
    plan: Plan
    layout: Layout

    @classmethod
    async def open(cls, blobs: Blobs, report_key: str) -> Self:
        results = await Results.open(blobs, report_key)
        report = await results.report()
        inputs = results.files.inputs
        plan = await storage.read(blobs, inputs.plan, Plan)
        layout = await storage.read(blobs, inputs.layout, Layout)
        return cls(results, report, inputs, plan, layout)

    def samples(self, task: str) -> SampleSet:
        return SampleSet.of(self.inputs, self.plan, self.layout, self._number_of(task))

    def scoring(self, task: str, figure: str) -> Identity:
        number = self._number_of(task)
        columns = self.layout.tasks[number].columns
        return scoring_identity(self.plan, self.plan.tasks[number], columns, label_of(figure))

    async def scores(self, task: str, folder: Path) -> StoredTask:
        stored = await fetch_task(self.results, self.report, task, folder / uuid4().hex)
        assert stored, "the run has the task"
        return stored

    def _number_of(self, task: str) -> int:
        return [each.name for each in self.plan.tasks].index(task)


@dataclass(frozen=True)
class Counterpart:
    """The task of another run that a run's task is held against."""

    run: StoredRun
    scores: StoredTask
    pairing: Pairing

    def scoring(self, figure: str) -> Identity:
        return self.run.scoring(self.scores.task.name, figure)

    def lined_up(self, model: str, figure: str) -> Series | None:
        series = self.scores.series(model, figure)
        return self.pairing.other(series) if series else None

    def direction(self, figure: str, own: FigureInfo) -> int:
        """0 where neither end is the better."""
        info = self.info(figure, own)
        return 0 if is_descriptive(figure, info) else direction_of(info)

    def info(self, figure: str, own: FigureInfo) -> FigureInfo:
        return self.scores.task.figures.get(figure, own) if own.assumed else own


def filled_scores(
    counterparts: Sequence[Counterpart], models: Sequence[str], figure: str
) -> tuple[Series | None, list[str]]:
    """The first's scores, with the others' in place of its errors; and the runs that stood in.

    `models` has the model of each.
    """
    first = counterparts[0]
    series, runs = first.lined_up(models[0], figure), []
    for each, model in zip(counterparts[1:], models[1:], strict=False):
        if series is None or not each.scoring(figure).is_same_as(first.scoring(figure)):
            break
        if theirs := each.lined_up(model, figure):
            filled = series.errors_filled_from(theirs)
            if filled.scored.sum() > series.scored.sum():
                series = filled
                runs.append(each.run.report.id)
    return series, runs

"""Takes the labels out of a task's rows and its files of answers, and checks each one."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.blame import Keys, blamed
from evalbus_scorer.prepare.fields import is_at
from evalbus_scorer.prepare.findings import Findings
from evalbus_shared.domain.datasets import DatasetFile, Row
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.label_columns import (
    LabelReader,
    label_cells,
    label_places,
    without_labels,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.samples import Sample

LABELS = "labels"  # the field, among the columns that a task is said to have read

_MOST_COLUMNS, _LONGEST_LABEL = 30, 60


class LabelTaker:
    def __init__(self, plan: Plan, task: PlannedTask, findings: Findings) -> None:
        self._places = label_places(task)
        self._reader = LabelReader.of(plan, task)
        self._keys = Keys.of(plan, task)
        self._called = {model.name for model in plan.models if model.endpoint}
        self._findings = findings

    def hidden_in(self, sample: Sample, original: Cells) -> Sample:
        """`original` is the dataset's row, whose labels an adapter need not pass on."""
        if not self._places:
            return sample
        sample.labels = [label_cells(original, self._places)]
        return without_labels(sample, self._places)

    def check(self, sample: Sample, file: DatasetFile, row: Row) -> None:
        """Once the sample has its answers."""
        if not self._places:
            return
        holders = [*sample.labels, *(cells for each in sample.beside.values() for cells in each)]
        for place in self._places:
            if any(is_at(cells, place) for cells in holders):
                self._findings.note_place(LABELS, place)
        for subject in self._reader.subjects:
            try:
                is_labelled = self._reader.has_label(subject, sample)
            except InvalidInputError as error:
                raise blamed(error, self._keys.against(subject.labelling.label)) from None
            for model in self._called.intersection(subject.models) if is_labelled else ():
                note = say("against.answered_later", place=subject.place, model=model)
                self._findings.warn(note, file.place_of(row))


class Beside(NamedTuple):
    """What is kept of a line of answers: its labels, and short cells that a rescore may name."""

    places: list[str]
    columns: list[str]

    @classmethod
    def of(cls, task: PlannedTask, columns: Iterable[str]) -> "Beside":
        return cls(label_places(task), list(columns)[:_MOST_COLUMNS])

    def cells_of(self, line: Cells) -> Cells | None:
        kept = {name: line[name] for name in self.columns if name in line and _is_short(line[name])}
        if self.places:
            kept |= label_cells(line, self.places)
        return kept or None


def _is_short(cell: JsonValue) -> bool:
    return (
        len(cell) <= _LONGEST_LABEL if isinstance(cell, str) else not isinstance(cell, list | dict)
    )

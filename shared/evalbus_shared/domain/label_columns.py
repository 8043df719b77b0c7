"""Where an answer's label is, and keeping it from all that answers or scores."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import JsonValue

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.label_scale import is_blank, read_winner
from evalbus_shared.domain.labelling import Labelling, labellings
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedJudge, PlannedTask
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import METHODS
from evalbus_shared.domain.text.grading import places_read_by, templates_in, variables_in
from evalbus_shared.domain.text.jsonpaths import NoMatchError, lies_within, lookup, overlap
from evalbus_shared.domain.text.prompting import templates_of

Cells = dict[str, JsonValue]

_OF_THE_ROW = re.compile(r"\brow(?:\.(\w+)|\[['\"]([^'\"]+)['\"]\])")
_ALWAYS_SHOWN = ("input", "instruction", "system", "turns")


def label_places(task: PlannedTask) -> list[str]:
    """The columns and JSONPaths that its scorers are held against."""
    stated = (scorer.against for scorer in task.scorers if scorer.against)
    each = ([against] if isinstance(against, str) else against.values() for against in stated)
    return list(dict.fromkeys(place for places in each for place in places))


def label_cells(cells: Cells, places: list[str]) -> Cells:
    """The columns that hold any of those places."""
    return {name: cells[name] for name in cells if any(overlap(name, at) for at in places)}


def without_labels(sample: Sample, places: list[str]) -> Sample:
    """With those columns moved out of its rows, so that nothing that gets a row can read them."""
    rows = [sample.row, *sample.repeat_rows]
    hidden = [label_cells(row, places) for row in rows]
    first, *others = (less_labels(row, places) for row in rows)
    earlier = sample.labels or [{} for _ in rows]
    return sample.replace(
        row=first,
        repeat_rows=others,
        original=sample.original and less_labels(sample.original, places),
        labels=[old | new for old, new in zip(earlier, hidden, strict=True)],
    )


def all_without_labels(samples: list[Sample], task: PlannedTask) -> list[Sample]:
    """For scoring: a rescore may have named columns that were prepared as ordinary ones."""
    places = label_places(task)
    return [without_labels(sample, places) for sample in samples] if places else samples


def less_labels(cells: Cells, places: list[str]) -> Cells:
    hidden = label_cells(cells, places)
    return {name: cell for name, cell in cells.items() if name not in hidden}


class Subject(NamedTuple):
    """A model, or a compared pair, whose answers one scorer has labels for."""

    labelling: Labelling
    models: tuple[str, ...]
    place: str
    owns_rows: bool  # whether a label in the task's own row is about these answers
    is_unowned: bool  # whether such a label could be about several models' answers


@dataclass(frozen=True)
class LabelReader:
    """A label is about one answer, so that in a row is never taken for several models'."""

    subjects: list[Subject]
    repeats: int

    @classmethod
    def of(cls, plan: Plan, task: PlannedTask) -> Self:
        against = (each for each in labellings(task) if each.against and plan.models)
        return cls([s for each in against for s in _subjects(plan, task, each)], plan.repeats)

    def label(self, subject: Subject, sample: Sample, repeat: int) -> float | None:
        """For a pair, the first one's points. Raises `InvalidInputError` if it is unusable."""
        cell = self._cell(subject, sample, repeat)
        try:
            if subject.labelling.mode == "compare":
                return read_winner(cell, *subject.models)
            return subject.labelling.scale.read(cell)
        except InvalidInputError as error:
            about = {"place": subject.place, "scorer": subject.labelling.label}
            raise InvalidInputError(say("against.in_column", problem=error, **about)) from None

    def check(self, sample: Sample) -> list[Subject]:
        """Gives those for which it has a label."""
        return [subject for subject in self.subjects if self.has_label(subject, sample)]

    def has_label(self, subject: Subject, sample: Sample) -> bool:
        """Reads those of all its repeats, so that none is left unchecked."""
        labels = [self.label(subject, sample, repeat) for repeat in range(self.repeats)]
        return any(each is not None for each in labels)

    def _cell(self, subject: Subject, sample: Sample, repeat: int) -> JsonValue:
        cells: list[JsonValue] = []
        for model in subject.models if subject.owns_rows else subject.models[:1]:
            with suppress(NoMatchError):
                cells.append(_label_in(sample.beside_answer(model, repeat), subject))
        if not cells and (subject.owns_rows or subject.is_unowned):
            with suppress(NoMatchError):
                cells.append(_label_in(sample.whole_row(repeat), subject))
            if subject.is_unowned and not all(map(is_blank, cells)):
                about = {"place": subject.place, "scorer": subject.labelling.label}
                raise InvalidInputError(say("against.whose", model=subject.models[0], **about))
        given = [cell for cell in cells if not is_blank(cell)]
        if len(given) > 1 and len({read_winner(cell, *subject.models) for cell in given}) > 1:
            raise InvalidInputError(say("against.two_labels", place=subject.place))
        return given[0] if given else None


def _label_in(cells: Cells, subject: Subject) -> JsonValue:
    found = lookup(cells, subject.place)
    if not isinstance(found, list):
        return found
    given = [each for each in found if not is_blank(each)]
    if len(given) > 1:
        about = {"place": subject.place, "scorer": subject.labelling.label}
        raise InvalidInputError(say("against.several", count=len(given), **about))
    return given[0] if given else None


def _subjects(plan: Plan, task: PlannedTask, labelling: Labelling) -> Iterator[Subject]:
    alone = [(number,) for number in range(len(plan.models))]
    seen = plan.pairs_in(task) if labelling.mode == "compare" else alone
    in_rows = [each for each in seen if task.has_answers_of(plan.models[each[0]])]
    owners = seen if isinstance(labelling.against, dict) or len(seen) == 1 else in_rows[:2]
    is_unowned = len(owners) != 1 and not isinstance(labelling.against, dict)
    for numbers in seen:
        names = tuple(plan.models[number].name for number in numbers)
        if place := labelling.place_for(names[0]):
            owns_rows = numbers in owners and not is_unowned
            yield Subject(labelling, names, place, owns_rows, is_unowned)


def refuse_leaks(plan: Plan, task: PlannedTask, fields: Mapping[str, str]) -> None:
    """`fields` has the place of each part of a sample, which stays when its column is hidden."""
    for place in label_places(task):
        holders = {name for name, at in fields.items() if lies_within(place, at)}
        for name in holders.intersection(_ALWAYS_SHOWN):
            raise InvalidInputError(say("against.is_a_field", place=place, key=f"fields.{name}"))
        for judge in task.judges:
            if _shows(_read_by(judge), place, holders - {"answer"}):
                raise InvalidInputError(say("against.judge_sees", place=place, judge=judge.label))
        for templates in templates_of(plan, task):
            if _shows(set(templates.names), place, holders - {"answer"}):
                raise InvalidInputError(say("against.model_sees", place=place))
        for model in plan.models:
            if any(lies_within(place, at) for at in model.offline_capture.values()):
                raise InvalidInputError(say("against.captured", place=place, model=model.name))


def _read_by(judge: PlannedJudge) -> set[str]:
    """The variables, columns and JSONPaths that it is shown."""
    read = set(places_read_by(judge))
    if judge.grading is None:
        return read | (
            {"reference"} if judge.rubrics["en"].include_reference is not False else read
        )
    read |= variables_in(judge.grading) - {"answer", "conversation", "row"}
    texts = templates_in(judge.grading).values()
    read |= {f"$[{a or b!r}]" for text in texts for a, b in _OF_THE_ROW.findall(text)}
    return read | ({"reference"} if METHODS[judge.method].needs_reference else read)


def _shows(read: set[str], place: str, holders: set[str]) -> bool:
    columns = read - {"reference"}
    return bool(read & holders) or any(lies_within(place, name) for name in columns)

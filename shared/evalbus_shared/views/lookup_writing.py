"""Writes a report's lookup: its answers in the order of each figure, and the sets to filter by.

An answer is known by its slot. Each sample has a slot for every model and repeat, in that order.
"""

import json
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from evalbus_shared.domain.figures import ends_of
from evalbus_shared.domain.marking import is_spread, is_wrong
from evalbus_shared.domain.report import LookupParts, Report, TaskReport
from evalbus_shared.domain.sample_lines import StoredAnswer, StoredSample

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Column = tuple[str, str]  # its kind, and the figure or the label that it is of

_FLAGS = ("answered", "wrong", "failed", "disagreeing")


class Facts:
    """What the filters ask of some of a task's samples. Slots go by the samples' positions."""

    def __init__(self, models: Sequence[str], repeats: int) -> None:
        self._first_slots = {model: number * repeats for number, model in enumerate(models)}
        self._width = len(models) * repeats
        self.positions: list[int] = []
        self.sizes: list[int] = []
        self.slots: dict[Column, array[int]] = defaultdict(partial(array, "q"))
        self.values: dict[Column, array[float]] = defaultdict(_no_values)
        self.causes: dict[str, list[str]] = defaultdict(list)

    def add(self, samples: Sequence[StoredSample], sizes: Iterable[int]) -> None:
        """`sizes` are those of their lines, each with its line break."""
        self.positions += [sample.position for sample in samples]
        self.sizes += sizes
        slots, values = self.slots, self.values
        answered, wrong, failed, disagreeing = (slots[flag, ""] for flag in _FLAGS)
        with_length, lengths = slots["measure", "length"], values["measure", "length"]
        for sample in samples:
            first = sample.position * self._width
            for answer in sample.answers:
                slot = first + self._first_slots[answer.model] + answer.repeat
                answered.append(slot)
                if answer.wrong:
                    wrong.append(slot)
                if answer.failed:
                    failed.append(slot)
                if sample.disagreeing:
                    disagreeing.append(slot)
                if answer.answer is not None:
                    with_length.append(slot)
                    lengths.append(len(answer.answer))
                if answer.usage and answer.usage.latency is not None:
                    slots["measure", "latency"].append(slot)
                    values["measure", "latency"].append(answer.usage.latency)
                for figure, score in answer.flat_scores().items():
                    slots["measure", figure].append(slot)
                    values["measure", figure].append(score)
                if answer.explanations or answer.against:
                    self._add_by_label(slot, answer)

    def _add_by_label(self, slot: int, answer: StoredAnswer) -> None:
        for label, why in answer.explanations.items():
            if why.cause:
                self.slots["cause", label].append(slot)
                self.causes[label].append(why.cause)
        for label, check in answer.against.items():
            if check.agrees is False:
                self.slots["mislabelled", label].append(slot)

    def answers_that_are(self, kind: str) -> tuple[Integers, Integers]:
        """The position of each, and the number of its model."""
        found = _joined(np.asarray(own) for (of, _), own in self.slots.items() if of == kind)
        positions, places = np.divmod(found, self._width)
        return positions, places * len(self._first_slots) // self._width


class LookupWriter:
    """The facts wait in a scratch file, so that only one column is in memory at a time."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._stored: dict[tuple[str, Column], list[int]] = defaultdict(list)  # by task too
        self._codes: dict[str, dict[str, int]] = defaultdict(dict)  # by label, and then by cause

    def add(self, task: str, facts: Facts) -> None:
        """A task's samples may come in any order."""
        self._put(task, ("size", ""), facts.positions, facts.sizes)
        for column, slots in facts.slots.items():
            values: Sequence[float] = facts.values.get(column, ())
            if column[0] == "cause":
                codes, causes = self._codes[column[1]], facts.causes[column[1]]
                values = [codes.setdefault(cause, len(codes) + 1) for cause in causes]
            if slots:
                self._put(task, column, slots, values)

    def write(self, report: Report, file: IO[bytes]) -> LookupParts:
        parts: LookupParts = {}
        for name, content in _Parts(self, report).all():
            parts[name] = file.tell(), file.write(content)
        return parts

    def names(self, kind: str) -> list[str]:
        return sorted({name for _, (of, name) in self._stored if of == kind})

    def causes_of(self, label: str) -> list[str]:
        """In the order of their codes, which start at 1."""
        return list(self._codes[label])

    def read(self, task: str, column: Column) -> tuple[Integers, Floats]:
        """In the order of its slots. A set has no values."""
        keys, values = [], []
        for start in self._stored.get((task, column), []):
            self._scratch.seek(start)
            with_keys, with_values = np.frombuffer(self._scratch.read(16), np.int64)
            keys.append(np.frombuffer(self._scratch.read(8 * with_keys), np.int64))
            values.append(np.frombuffer(self._scratch.read(8 * with_values), np.float64))
        slots, numbers = _joined(keys), _joined(values)
        if (slots[:-1] < slots[1:]).all():
            return slots, numbers
        order = np.argsort(slots)
        return slots[order], numbers[order] if len(numbers) else numbers

    def _put(self, task: str, column: Column, keys: Sequence[int], values: Sequence[float]) -> None:
        self._stored[task, column].append(self._scratch.seek(0, 2))
        self._scratch.write(np.array([len(keys), len(values)], np.int64).tobytes())
        self._scratch.write(np.asarray(keys, np.int64).tobytes())
        self._scratch.write(np.asarray(values, np.float64).tobytes())


class _Parts:
    """Here slots go by the samples' numbers, which run through all the tasks with no gap."""

    def __init__(self, facts: LookupWriter, report: Report) -> None:
        self._facts = facts
        self._report = report
        self._width = len(report.models) * report.repeats
        self._shifts: dict[str, Integers] = {}  # by task and position: what to add to a slot
        sizes, count = [], 0
        for task in report.tasks:
            positions, own = facts.read(task.name, ("size", ""))
            shifts = self._shifts[task.name] = np.zeros(positions.max(initial=0) + 1, np.int64)
            shifts[positions] = (count + np.arange(len(positions)) - positions) * self._width
            sizes.append(own)
            count += len(positions)
        self._sizes = _narrow(_joined(sizes))
        self._slots = count * self._width

    def all(self) -> Iterator[tuple[str, bytes]]:
        yield "sizes", self._sizes
        for flag in ("answered", "wrong", "failed"):
            yield flag, self._set(self._whole((flag, ""))[0])
        for label in self._facts.names("mislabelled"):
            yield f"mislabelled {label}", self._set(self._whole(("mislabelled", label))[0])
        for label in self._facts.names("cause"):
            slots, codes = self._whole(("cause", label))
            column = np.zeros(self._slots, np.uint32)
            column[slots] = codes
            yield f"causes {label}", json.dumps(self._facts.causes_of(label)).encode()
            yield f"cause {label}", _narrow(column)
        for name in self._facts.names("measure"):
            yield from self._orders(name)
            yield from self._marks(name)
        for label in dict.fromkeys(p.label for task in self._report.tasks for p in task.panels):
            tasks = (t for t in self._report.tasks if label in [p.label for p in t.panels])
            agreements = (self._of(task, ("measure", f"{label}.agreement")) for task in tasks)
            yield f"split {label}", self._set(_joined(s[agree < 1] for s, agree in agreements))

    def _orders(self, name: str) -> Iterator[tuple[str, bytes]]:
        """Of the answers, of each model's means over its repeats, and of the samples' means.

        Equals stay in dataset order, so one is not the other backwards.
        """
        slots, values = self._whole(("measure", name))
        for span in sorted({1, self._report.repeats, self._width}):
            firsts, means = _means_over(span, slots, values)
            firsts = firsts.astype("<u4")
            yield order_part(name, span), firsts[np.argsort(means, kind="stable")].tobytes()
            yield order_part(f"-{name}", span), firsts[np.argsort(-means, kind="stable")].tobytes()

    def _marks(self, figure: str) -> Iterator[tuple[str, bytes]]:
        """What `mark_samples` would make of every sample, by that figure."""
        wrong, disagreeing = [], []
        for task in self._report.tasks:
            if info := task.figures.get(figure):
                (slots, scores), ends = self._of(task, ("measure", figure)), ends_of(info)
                wrong.append(slots[is_wrong(scores, ends)])
                if figure == task.figure:  # It has the judge's preferences too.
                    disagreeing.append(self._of(task, ("disagreeing", ""))[0])
                elif len(self._report.models) > 1:
                    disagreeing.append(slots[is_spread(self._spreads(slots, scores), ends)])
        if wrong:
            yield f"wrong {figure}", self._set(_joined(wrong))
            yield f"disagreeing {figure}", self._set(_joined(disagreeing))

    def _spreads(self, slots: Integers, scores: Floats) -> Floats:
        """For each slot: how far apart the models' means are on its sample."""
        if not len(slots):
            return scores
        starts, counts = _runs_in(slots // self._report.repeats)
        means = np.add.reduceat(scores, starts) / counts
        firsts, models = _runs_in(slots[starts] // self._width)
        spreads = np.maximum.reduceat(means, firsts) - np.minimum.reduceat(means, firsts)
        return np.repeat(np.repeat(spreads, models), counts)

    def _of(self, task: TaskReport, column: Column) -> tuple[Integers, Floats]:
        slots, values = self._facts.read(task.name, column)
        return slots + self._shifts[task.name][slots // self._width], values

    def _whole(self, column: Column) -> tuple[Integers, Floats]:
        own = [self._of(task, column) for task in self._report.tasks]
        return _joined(slots for slots, _ in own), _joined(values for _, values in own)

    def _set(self, slots: Integers) -> bytes:
        members = np.zeros(self._slots, bool)
        members[slots] = True
        return zlib.compress(np.packbits(members).tobytes(), 1)


def order_part(sort: str, span: int) -> str:
    """The name of the part that orders runs of `span` slots, each known by its first."""
    return f"order {sort}" if span == 1 else f"means {span} {sort}"


def _means_over(span: int, slots: Integers, values: Floats) -> tuple[Integers, Floats]:
    """The first slot of each run of `span` slots that has a value, and the mean of its values."""
    if span == 1 or not len(slots):
        return slots, values
    starts, counts = _runs_in(slots // span)
    return slots[starts] // span * span, np.add.reduceat(values, starts) / counts


def _no_values() -> "array[float]":
    return array("d")


def _joined(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    listed = list(pieces)
    return listed[0] if len(listed) == 1 else np.concatenate(listed or [np.empty(0, np.int64)])


def _runs_in(keys: Integers) -> tuple[Integers, Integers]:
    """Where each run of equal keys starts, and how long it is."""
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    return starts, np.diff(starts, append=len(keys))


def _narrow(numbers: NDArray[Any]) -> bytes:
    """Whole numbers in as few bytes each as the largest needs."""
    width = np.min_scalar_type(int(numbers.max(initial=0))).itemsize
    return numbers.astype(f"<u{width}").tobytes()

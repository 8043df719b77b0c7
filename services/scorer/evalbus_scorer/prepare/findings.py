"""What is learnt about a task on the way through its rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from zlib import crc32

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.metrics.text import fold
from evalbus_scorer.prepare.fields import Places, input_text, is_at
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import Language
from evalbus_shared.domain.text.replies import as_text

_HAN = re.compile(r"[\u3400-\u9fff]")
_WORD = re.compile(r"[A-Za-z]{2,}")
_SEPARATORS = re.compile(r"[\s_-]+")
_SAMPLES_ALL_READ, _THEN_ONE_IN = 2_000, 31
_CHARACTERS_READ = 500
_MOST_NAMES = 20
_MOST_WARNINGS = 30
_MOST_CATEGORIES = 10_000


@dataclass
class RowWarning:
    """The rows that one note is about."""

    first_place: str
    rows: int = 0


@dataclass
class Findings:
    """Of a page, or of all so far. `columns` has every place that a field was found at."""

    columns: dict[str, dict[str, None]] = field(default_factory=dict)
    unknown_types: Counter[str] = field(default_factory=Counter)
    unanswered: Counter[str] = field(default_factory=Counter)
    self_scored: set[str] = field(default_factory=set)
    decoded: set[str] = field(default_factory=set)  # models whose files have whole replies
    copied: Counter[tuple[str, str]] = field(default_factory=Counter)  # by model and place
    warnings: dict[str, RowWarning] = field(default_factory=dict)
    categories: set[str] = field(default_factory=set)
    filters: set[str] = field(default_factory=set)
    twins: Counter[tuple[str, int]] = field(default_factory=Counter)
    rows: int = 0
    failed: int = 0
    text: Counter[str] = field(default_factory=Counter)

    def merge(self, later: "Findings") -> None:
        for name, places in later.columns.items():
            self.columns.setdefault(name, {}).update(places)
        for note, warning in later.warnings.items():
            self.warn(note, warning.first_place, warning.rows)
        if len(self.categories) < _MOST_CATEGORIES:
            self.categories |= later.categories
        self.self_scored |= later.self_scored
        self.decoded |= later.decoded
        self.filters |= later.filters
        self.unknown_types.update(later.unknown_types)
        self.unanswered.update(later.unanswered)
        self.copied.update(later.copied)
        self.twins.update(later.twins)
        self.text.update(later.text)
        self.rows += later.rows
        self.failed += later.failed

    def warn(self, note: str, place: str, rows: int = 1) -> None:
        if note in self.warnings or len(self.warnings) < _MOST_WARNINGS:
            self.warnings.setdefault(note, RowWarning(place)).rows += rows

    def note_places(self, places: Places, cells: Cells) -> None:
        for name, place in places.items():
            if place not in self.columns.get(name, ()) and is_at(cells, place):
                self.note_place(name, place)

    def note_place(self, name: str, place: str) -> None:
        self.columns.setdefault(name, {})[place] = None

    def count(self, sample: Sample) -> None:
        self.rows += 1
        if sample.position < _SAMPLES_ALL_READ and sample.cluster is None:
            self.twins[sample.id, crc32(input_text(sample.input).encode())] += 1
        if sample.category is not None:
            self.categories.add(sample.category)
        if sample.position >= _SAMPLES_ALL_READ and sample.position % _THEN_ONE_IN:
            return
        self.text["samples"] += 1
        for part, text in (("input", input_text(sample.input)), ("reference", sample.reference)):
            start = as_text(text)[:_CHARACTERS_READ]
            self.text[f"{part} han"] += len(_HAN.findall(start))
            self.text[f"{part} words"] += len(_WORD.findall(start))

    @property
    def language(self) -> Language:
        """That of the references, unless they are mostly letters or numbers."""
        han, words = self.text["reference han"], self.text["reference words"]
        if han + words < self.text["samples"]:
            han, words = han + self.text["input han"], words + self.text["input words"]
        return "zh" if han > words else "en"

    def may_have(self, category: str) -> bool:
        return category in self.categories or len(self.categories) >= _MOST_CATEGORIES

    @property
    def chosen_columns(self) -> dict[str, str]:
        return {name: ", ".join(places) for name, places in self.columns.items()}

    @property
    def notes(self) -> list[str]:
        notes = [
            say("doubt.unknown_check_type", name=name, rows=count)
            for name, count in self.unknown_types.most_common(_MOST_NAMES)
        ]
        notes += [
            say("doubt.unanswered", model=model, rows=count)
            for model, count in self.unanswered.items()
        ]
        notes += [say("doubt.self_scored", model=model) for model in sorted(self.self_scored)]
        if self.failed:
            notes.append(say("doubt.adapt_row_failed", rows=self.failed))
        notes += [
            say("doubt.on_rows", note=note, rows=warning.rows, place=warning.first_place)
            for note, warning in self.warnings.items()
        ]
        if twin := next((key for key, count in self.twins.items() if count > 1), None):
            notes.append(say("doubt.twins", id=twin[0][:50]))
        return notes + self._on_category_spellings()

    def _on_category_spellings(self) -> list[str]:
        spellings = defaultdict(list)
        for category in sorted(self.categories):
            spellings[_SEPARATORS.sub(" ", fold(category))].append(category)
        return [
            say("doubt.categories_alike", categories=listed(names))
            for names in spellings.values()
            if len(names) > 1
        ][:_MOST_NAMES]


def listed(names: Sequence[str]) -> str:
    first = [name[:50] for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        return say("common.names_and_more", names=first, more=len(names) - _MOST_NAMES)
    return say("common.names", names=first)

"""The table of samples: a row for each, and a column for each side and figure.

A side is a model of one run or, in a comparison, one of the two runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

from yarl import URL

from evalbus_gateway.images import input_lines
from evalbus_shared.domain.comparing import Change, ChangedSample
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import ends_of
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.marking import has_a_better_end, is_wrong, sample_figures, standing
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.sample_lines import Question, SampleMatch, SampleResult, ScoredAnswer
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.text.dialogue import calls_in, lines_of
from evalbus_shared.views import numbers

Grade = Literal["worst", "poor", "fair", "good", "best"]

_MOST_USUAL_COLUMNS = 6
_MOST_PAGES_BACK = 200
_FIRST_CURSOR = "0"


@dataclass(frozen=True)
class Cell:
    """A figure's mean over the repeats that have it. With no scale to go by, it has no `grade`."""

    text: str = numbers.NO_VALUE
    grade: Grade | None = None
    has_failed: bool = False
    scored: int = 0
    repeats: int = 1
    cause: str | None = None
    other_label: str | None = None  # the label, where the verdict differs from it

    @property
    def is_wrong(self) -> bool:
        return self.grade in ("worst", "poor")


@dataclass(frozen=True)
class Side:
    """One model's answers to one sample."""

    report: Report
    task: str
    position: int
    model: str
    answers: list[ScoredAnswer]
    letter: str = ""  # of its run, in a comparison

    def cell(self, name: str, answer: ScoredAnswer | None = None) -> Cell:
        """Of a figure, `latency` or `length`. With an `answer`, of that repeat alone."""
        answers, label = [answer] if answer else self.answers, label_of(name)
        values = [value for each in answers if (value := each.measure(name)) is not None]
        if not values:
            is_due = name in self.report.task(self.task).figures
            has_failed = any(each.answer is None or label in each.score_errors for each in answers)
            return Cell(has_failed=is_due and has_failed)
        value = fmean(values)
        whys = (each.explanations.get(label) for each in answers)
        checks = (each.against[label] for each in answers if label in each.against)
        return Cell(
            text=numbers.brief(value),
            grade=self._grade(name, value),
            scored=len(values),
            repeats=len(answers),
            cause=next((why.cause for why in whys if why and why.cause), None),
            other_label=next((check.label for check in checks if check.agrees is False), None),
        )

    def _grade(self, figure: str, value: float) -> Grade | None:
        info = self.report.task(self.task).figures.get(figure)
        if info is None or not has_a_better_end(figure, info):
            return None
        if info.worst is None:  # It is taken to run from 0 to 1, unless its means say otherwise.
            means = (each.figure(figure).value for each in self.report.results_of(self.task))
            if not all(0 <= mean <= 1 for mean in means if mean is not None):
                return None
        share = standing(value, ends_of(info))
        if is_wrong(value, ends_of(info)):
            return "worst" if share < 0.25 else "poor"
        return "best" if share >= 1 else "good" if share >= 0.75 else "fair"


@dataclass(frozen=True)
class Row:
    """`key` names it in the address. `figure` is the one by which its answers are wrong."""

    key: str
    sample: Question
    sides: list[Side]
    figure: str | None
    matches: Sequence[SampleMatch] = ()
    change: Change | None = None
    gap: str = ""  # the size of that change

    @classmethod
    def of_sample(cls, sample: SampleResult, report: Report, figure: str | None) -> Self:
        sides = [
            Side(report, sample.task, sample.position, model, _answers_of(sample, model))
            for model in report.models
        ]
        task = report.task(sample.task)
        figure = figure if figure in task.figures else task.figure
        return cls(f"{sample.position}-{sample.task}", sample, sides, figure, sample.matches)

    @classmethod
    def of_change(cls, each: ChangedSample, report: Report, other: Report) -> Self:
        a = Side(report, each.task, each.position, each.model, each.answers, "A")
        place = each.other_task, each.other_position, each.other_model
        b = Side(other, *place, each.other_answers, "B")
        key = f"{each.position}-{each.task}-{each.model}"
        gap = numbers.brief(abs(each.score - each.other_score))
        return cls(key, each, [a, b], each.figure, change=each.change, gap=gap)

    @property
    def gist(self) -> str:
        """What was asked. A recorded or simulated conversation may have that in it alone."""
        if isinstance(self.sample.input, str):
            return self.sample.input
        told = (answer.transcript for answer in self._answers if answer.transcript)
        lines = input_lines(self.sample) or lines_of(next(told, []))
        return " · ".join(line.text for line in lines if line.role == "user")

    @property
    def is_input_in_the_dialogues(self) -> bool:
        """Then showing it apart would show it twice."""
        given = self.sample.input
        asked = {given} if isinstance(given, str) else {e.text for e in input_lines(self.sample)}
        dialogues = [lines_of(each.transcript or []) for each in self._answers]
        said = ({line.text for line in lines} for lines in dialogues if lines)
        return any(dialogues) and all(asked <= each for each in said)

    def rivals_of(self, answer: ScoredAnswer) -> list[str]:
        """The texts that it is compared with: the other sides' in that repeat, or its repeats."""
        others = [each for each in self._answers if each is not answer and each.answer]
        if len(self.sides) > 1:
            others = [each for each in others if each.repeat == answer.repeat]
        return [each.answer or "" for each in others]

    @property
    def has_rivals(self) -> bool:
        return any(self.rivals_of(each) for each in self._answers if not each.transcript)

    @property
    def has_tool_calls(self) -> bool:
        return any(calls_in(each.transcript or []) for each in self._answers)

    @property
    def _answers(self) -> list[ScoredAnswer]:
        return [answer for side in self.sides for answer in side.answers]


@dataclass(frozen=True)
class Turning:
    """The addresses of the pages around this one.

    A cursor leads only forwards, so the address keeps those of the earlier pages, in `back`.
    """

    first: URL | None
    previous: URL | None
    next: URL | None

    @classmethod
    def of(cls, here: URL, next_cursor: str | None) -> Self:
        first, cursor = here.without_query_params("cursor", "back"), here.query.get("cursor")
        earlier = here.query.get("back", "").split() if cursor else []

        def address(cursors: list[str]) -> URL:
            *back, own = cursors[-_MOST_PAGES_BACK:]
            url = first if own == _FIRST_CURSOR else first.update_query(cursor=own)
            return url.update_query(back=" ".join(back)) if back else url

        return cls(
            first=first if cursor else None,
            previous=address(earlier) if earlier else None,
            next=address([*earlier, cursor or _FIRST_CURSOR, next_cursor]) if next_cursor else None,
        )


def measures_of(report: Report) -> list[str]:
    """All that a column can show."""
    has_latency = any(result.usage and result.usage.latency for result in report.results)
    return [*report.figure_names(), *(["latency"] if has_latency else []), "length"]


def columns_of(
    report: Report, rows: Sequence[Row], chosen: Sequence[str], sort: str | None = None
) -> list[str]:
    """What the rows are judged or sorted by always has a column."""
    known = measures_of(report)
    for name in chosen:
        if name not in known:
            raise InvalidInputError(say("samples.no_column", hint=suggest(name, known)), "column")
    needed = [*(row.figure for row in rows), sort and sort.removeprefix("-")]
    return list(dict.fromkeys(filter(None, [*needed, *(chosen or _usual(report, rows, needed))])))


def _usual(report: Report, rows: Sequence[Row], shown: Sequence[str | None]) -> list[str]:
    """One figure of each other scorer, if there is room."""
    tasks = [report.task(name) for name in {row.sample.task for row in rows}]
    by_label = {label_of(name): name for name in shown if name}
    for name in sample_figures(report):
        if any(name in task.figures for task in tasks):
            by_label.setdefault(label_of(name), name)
    sides = max((len(row.sides) for row in rows), default=1)
    return list(by_label.values())[: _MOST_USUAL_COLUMNS // sides]


def _answers_of(sample: SampleResult, model: str) -> list[ScoredAnswer]:
    return [answer for answer in sample.answers if answer.model == model]

"""Few-shot examples. Every sample of a category gets the same ones, but never itself."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from evalbus_scorer.metrics.cells import texts_in
from evalbus_scorer.prepare.adapting import adapted_rows
from evalbus_scorer.prepare.choices import Choices
from evalbus_scorer.prepare.doubts import templates_of
from evalbus_scorer.prepare.drawing import seeded_hash
from evalbus_scorer.prepare.fields import input_text, make_sample, take_turns_and_tools
from evalbus_scorer.prepare.pages import Page
from evalbus_scorer.prepare.row_shape import shape_of
from evalbus_shared.contracts.outputs import Failure
from evalbus_shared.contracts.plan import Plan, PlannedExamples, PlannedTask
from evalbus_shared.contracts.samples import Example, Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.text.prompting import Templates, render_example_answer

_MOST_CATEGORIES = 1000
_SPARE = 5  # to stand in for a sample's own row, and for copies of it


class Candidate(NamedTuple):
    """The lowest `rank`s are drawn, and they are shown in the order of their `number`s."""

    rank: int
    number: int
    question: str
    example: Example


@dataclass
class ExamplePool:
    """It keeps only the rows that may be drawn, so a file of any size fits in memory."""

    planned: PlannedExamples
    candidates: dict[str | None, list[Candidate]] = field(default_factory=lambda: defaultdict(list))

    def add(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            self.candidates[self._group(candidate.example.category)].append(candidate)
        if len(self.candidates) > _MOST_CATEGORIES:
            raise InvalidInputError(say("row.too_many_example_categories", limit=_MOST_CATEGORIES))
        for group in self.candidates.values():
            group.sort(key=attrgetter("rank"))
            del group[self.planned.count + _SPARE :]

    def draw_for(self, sample: Sample) -> list[Example]:
        count, group = self.planned.count, self._group(sample.category)
        if self.planned.by_category and group is None:
            raise InvalidInputError(say("row.no_category"))
        question = _question_of(sample)
        others = [each for each in self.candidates.get(group, []) if each.question != question]
        if len(others) < count and group:
            raise InvalidInputError(
                say(
                    "row.too_few_examples_in_category",
                    count=count,
                    others=len(others),
                    category=group,
                )
            )
        if len(others) < count:
            raise InvalidInputError(say("row.too_few_examples", count=count, others=len(others)))
        return [each.example for each in sorted(others[:count], key=attrgetter("number"))]

    def _group(self, category: str | None) -> str | None:
        return category if self.planned.by_category else None


def candidates_in(
    plan: Plan, task: PlannedTask, choices: Choices | None, page: Page
) -> list[Candidate]:
    """It blocks. A published benchmark draws the same examples for every run."""
    seed, templates = 0 if plan.published else plan.seed, templates_of(plan, task)
    places = shape_of(plan, task, page.file.columns).places
    candidates = []
    for number, row, cells in adapted_rows(task, page):
        try:
            if isinstance(cells, Failure):
                raise InvalidInputError(str(cells))
            if task.adapter:
                places = shape_of(plan, task, cells).places
            sample = make_sample(number, cells, places)
            take_turns_and_tools(sample, places)
            if choices:
                choices.take(sample)
            example = _as_example(sample, task, templates)
        except InvalidInputError as error:
            raise InvalidInputError(
                say("row.in_example", place=page.file.place_of(row), cause=error)
            ) from None
        rank = seeded_hash(seed, "example", number)
        candidates.append(Candidate(rank, number, _question_of(sample), example))
    return candidates


def _as_example(sample: Sample, task: PlannedTask, templates: list[Templates]) -> Example:
    assert task.examples
    if task.examples.answer is not None:
        answer = render_example_answer(task.examples.answer, sample)
    elif accepted := texts_in(sample.reference):
        answer = accepted[0]
    else:
        raise InvalidInputError(say("row.example_without_answer"))
    used = {name: cell for name, cell in sample.row.items() if any(t.uses(name) for t in templates)}
    return Example(
        id=sample.id, input=sample.input, category=sample.category, row=used, answer=answer
    )


def _question_of(sample: Sample) -> str:
    """What makes two rows the same question, whichever file each is in."""
    asked = " ".join(input_text(sample.input).split())
    if asked:
        return repr((asked, sorted(sample.choices)))
    return repr(sorted((name, repr(cell)) for name, cell in sample.row.items() if name != "id"))

"""A row's options, and which of them its reference names."""

from collections.abc import Callable
from contextlib import suppress
from string import ascii_uppercase
from typing import Literal, NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics.cells import scalar_text, shown, structured
from evalbus_scorer.prepare.fields import cell_at
from evalbus_scorer.prepare.pages import Page, adapted_rows
from evalbus_scorer.prepare.row_shape import shape_of
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.jsonpaths import find_column

MOST_OPTIONS = 100

Naming = Literal["text", "letter", "number"]

_NAMES: dict[Naming, Callable[[list[str]], list[str]]] = {
    "text": lambda options: options,
    "letter": lambda options: list(ascii_uppercase[: len(options)]),
    "number": lambda options: [str(number) for number in range(len(options))],
}


class Choices(NamedTuple):
    """Where a task's options are, and how its references name one.

    One row cannot tell that, since its options may themselves be numbers or letters.
    """

    place: str
    naming: Naming
    note: str | None = None

    def take(self, sample: Sample) -> None:
        """The reference becomes the right option's text."""
        sample.choices = _options_of(sample, self.place)
        right = _named(sample.reference, sample.choices, self.naming)
        if right is None:
            raise InvalidInputError(
                say("row.reference_names_no_option", reference=shown(sample.reference))
            )
        sample.reference = right


def choices_of(
    plan: Plan, task: PlannedTask, answer_columns: set[str], first_page: Page
) -> Choices:
    """By the naming that fits most of the task's first rows. It blocks."""
    assert task.choices
    rows = _references_and_options(plan, task, task.choices, answer_columns, first_page)
    read = {naming: [_named(*row, naming) for row in rows] for naming in _NAMES}
    fewest = min(options.count(None) for options in read.values())
    fitting = [naming for naming, options in read.items() if options.count(None) == fewest]
    are_numbers = all(isinstance(reference, int) for reference, _ in rows)
    naming = fitting[-1] if are_numbers else fitting[0]
    rival = next((other for other in fitting if read[other] != read[naming]), None)
    if rival is None:
        return Choices(task.choices, naming, None)
    note = say(
        "row.naming_in_doubt", naming=say(f"row.naming_{naming}"), rival=say(f"row.naming_{rival}")
    )
    return Choices(task.choices, naming, note)


def _references_and_options(
    plan: Plan, task: PlannedTask, place: str, answer_columns: set[str], page: Page
) -> list[tuple[JsonValue, list[str]]]:
    rows = []
    shape = None if task.adapter else shape_of(plan, task, page.file.columns, answer_columns)
    for number, _, cells in adapted_rows(task, page):
        if isinstance(cells, dict):
            with suppress(InvalidInputError):  # The row is refused later, with its place.
                own_shape = shape or shape_of(plan, task, cells, answer_columns)
                sample, _ = own_shape.read(number, cells)
                rows.append((sample.reference, _options_of(sample, place)))
    return rows


def _options_of(sample: Sample, place: str) -> list[str]:
    listed = structured(cell_at(sample.row, find_column(sample.row, place) or place))
    if not (isinstance(listed, list) and 2 <= len(listed) <= MOST_OPTIONS):
        raise InvalidInputError(
            say("row.no_options", limit=MOST_OPTIONS, place=place, found=shown(listed))
        )
    options = list(map(scalar_text, listed))
    if not all(option.strip() for option in options):
        raise InvalidInputError(say("row.empty_option", place=place))
    return options


def _named(reference: JsonValue, options: list[str], naming: Naming) -> str | None:
    names = [name.strip() for name in _NAMES[naming](options)]
    name = scalar_text(reference).strip()
    name = name.strip("()").upper() if naming == "letter" else name
    return options[names.index(name)] if name in names else None

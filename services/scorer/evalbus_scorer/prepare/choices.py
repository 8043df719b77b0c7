"""A row's options, and which of them its reference names."""

from string import ascii_uppercase

from pydantic import JsonValue

from evalbus_scorer.metrics.cells import scalar_text, shown, structured
from evalbus_scorer.prepare.fields import cell_at
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.text.jsonpaths import find_column

MOST_OPTIONS = 100

_AMBIGUOUS = (
    "The reference is the text of one option, and also the number or letter of another. It is "
    "taken as the text. If that is wrong, have the task's `adapter` put the right text there."
)


def take_choices(sample: Sample, place: str) -> str | None:
    """The reference becomes the right option's text. Returns a note if that was a guess."""
    listed = structured(cell_at(sample.row, find_column(sample.row, place) or place))
    if not (isinstance(listed, list) and 2 <= len(listed) <= MOST_OPTIONS):
        raise InvalidInputError(
            f"`choices` needs a list of 2 to {MOST_OPTIONS} options at '{place}', "
            f"and the row has {shown(listed)}"
        )
    options = sample.choices = list(map(scalar_text, listed))
    if not all(option.strip() for option in options):
        raise InvalidInputError(f"one of the options at '{place}' is empty")
    text, by_place = scalar_text(sample.reference), _option_at(sample.reference, options)
    is_an_index = by_place is not None and sample.reference not in listed
    if text in options and not is_an_index:
        sample.reference = text
        return None if by_place in (None, text) else _AMBIGUOUS
    if by_place is None:
        raise InvalidInputError(
            f"the reference {shown(sample.reference)} names no option; `fields.reference` must "
            "have its text, its letter, or its number counted from 0"
        )
    sample.reference = by_place
    return None


def _option_at(reference: JsonValue, options: list[str]) -> str | None:
    by_number = {str(number): option for number, option in enumerate(options)}
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    return (by_number | by_letter).get(scalar_text(reference).strip(" ()"))

"""What a row holds for a model and the model would not get, or not as it was meant."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.prepare.fields import Places, cell_at, input_text
from evalbus_scorer.prepare.findings import listed
from evalbus_shared.contracts.outputs import CAPTURED
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.text.jsonpaths import find_column, is_path
from evalbus_shared.text.prompting import Templates, has_images
from evalbus_shared.text.replies import as_text

_FIELDS = ("id", "input", "reference", "system", "category")
_IN_SINGLE_BRACES = re.compile(r"(?<!\\boxed)(?<!\\text)\{ ?(\w[\w -]{0,100}?) ?\}")
_LOOKS_LIKE_MESSAGES = re.compile(r"""\[[\[\s]*+\{\s*["'](role|content|from|value)["']""")
_START_COMPARED = 50

_LETTERS = re.compile(r"\(?[A-J]{1,10}\)?")
_SECOND_OPTION = re.compile(r"(?<![A-Za-z])[BbＢ](?![A-Za-z])")


class _Meant(NamedTuple):
    """Columns that are usually meant for the model, and how to send them."""

    names: str
    key: str | None = None  # which names such a column; otherwise a prompt must have it
    fewest: int = 1
    even_with_a_prompt: bool = True

    def advice_on(self, columns: list[str]) -> str:
        if self.key is None:
            return say("doubt.put_in_prompt", variables=" ".join(map(_variable, columns)))
        if self.key == "fields.input":
            return say("doubt.name_messages_in")
        return say("doubt.name_it_in", key=self.key)


_MEANT_FOR_THE_MODEL = [
    _Meant("[a-j]|(op|option|choice|answer|ending|选项)[ _]?[a-j0-9]", fewest=2),
    _Meant("options|choices|endings|candidates|选项"),
    _Meant("instruction|contexts?|passages?|article", even_with_a_prompt=False),
    _Meant("system[ _](prompt|message)", "fields.system"),
    _Meant("tools|functions?", "fields.tools"),
    _Meant("turns", "fields.turns"),
    _Meant("history|messages|conversations?", "fields.input"),
    _Meant("images?|image_url", "fields.images"),
]


class Sending:
    """Looks at rows of one shape. `spoken_for` are the columns that have another use."""

    def __init__(
        self, templates: Templates, columns: Collection[str], places: Places, spoken_for: set[str]
    ) -> None:
        self._templates = templates
        self._places = places
        self._on_every_row = list(self._on_braces(dict.fromkeys([*columns, *_FIELDS])))
        paths = " ".join(filter(is_path, spoken_for))
        unsent = [
            name
            for name in columns
            if not (name in spoken_for or name in paths or templates.uses(name))
        ]
        self._unsent = dict(self._on_unsent_columns(columns, unsent))
        images = places.get("images")
        self._sends_images = templates.has("messages") or bool(images and templates.uses(images))
        self._on_every_row += self._on_taken_names(dict.fromkeys(columns))
        question = places.get("input")
        is_sent = templates.sends_the_input or templates.is_constant
        if question and question in columns and not (is_sent or templates.uses(question)):
            self._on_every_row.append(say("doubt.input_unsent", column=question))

    def doubts(self, sample: Sample) -> Iterator[str]:
        yield from self._on_every_row
        for note, columns in self._unsent.items():
            if _is_news([sample.row.get(column) for column in columns], sample):
                yield note
        if self._templates.sends_the_input:
            yield from self._on_the_input(sample)
        if has_images(sample) and not self._sends_images:
            yield say("doubt.images_unsent")
        if sample.system and not self._templates.sends_the_system_message:
            yield say("doubt.system_unsent")

    def _on_braces(self, columns: dict[str, None]) -> Iterator[str]:
        for name in dict.fromkeys(_IN_SINGLE_BRACES.findall(self._templates.literal_text)):
            if find_column(columns, name) is None:
                continue
            problem = say("row.single_braces", name=name, variable=_variable(name))
            if self._templates.is_constant:
                raise InvalidInputError(problem, "prompt")
            yield say("doubt.in_prompt", problem=problem)

    def _on_taken_names(self, columns: dict[str, None]) -> Iterator[str]:
        for name in ("session", CAPTURED):
            if name in (self._templates.body_names or ()) and find_column(columns, name):
                yield say("doubt.name_taken", name=name)

    def _on_unsent_columns(
        self, every: Collection[str], unsent: list[str]
    ) -> Iterator[tuple[str, list[str]]]:
        for meant in _MEANT_FOR_THE_MODEL:
            alike = [name for name in every if re.fullmatch(meant.names, name, re.IGNORECASE)]
            columns = [name for name in alike if name in unsent]
            is_deliberate = self._templates.prompt.user is not None and not meant.even_with_a_prompt
            if columns and len(alike) >= meant.fewest and not is_deliberate:
                advice = meant.advice_on(columns)
                yield (
                    say("doubt.columns_unsent", columns=listed(columns), advice=advice),
                    columns,
                )

    def _on_the_input(self, sample: Sample) -> Iterator[str]:
        if isinstance(sample.input, list):
            is_dialogue = sum(message.role != "system" for message in sample.input) > 1
            body_names = self._templates.body_names
            if is_dialogue and body_names is not None and "messages" not in body_names:
                yield say("doubt.last_question_only")
            return
        cell = cell_at(sample.row, self._places.get("input"))
        is_structured = isinstance(cell, list | dict) and self._templates.prompt.user is None
        if is_structured or _LOOKS_LIKE_MESSAGES.match(sample.input or ""):
            yield say("doubt.input_as_one_text")


def _is_news(cells: list[JsonValue], sample: Sample) -> bool:
    """Whether most of the cells say something that the input does not."""
    if len(cells) == 1 and isinstance(cells[0], list | dict):
        cells = list(cells[0].values() if isinstance(cells[0], dict) else cells[0])
    starts = [start for cell in cells if (start := as_text(cell).strip()[:_START_COMPARED])]
    question = input_text(sample.input)
    # Options that a question only mentions cannot be chosen by their letters.
    wants_a_letter = len(starts) > 1 and _LETTERS.fullmatch(as_text(sample.reference).strip())
    if wants_a_letter and not _SECOND_OPTION.search(question):
        return True
    return 2 * sum(start not in question for start in starts) >= max(len(starts), 1)


def _variable(column: str) -> str:
    return f"{{{{ {column} }}}}" if column.isidentifier() else f"{{{{ row['{column}'] }}}}"

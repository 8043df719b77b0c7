"""What may be a mistake in a row, such as what a model would not get. Each becomes a note."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.datasets.columns import USUAL_COLUMNS
from evalbus_scorer.metrics.cells import structured
from evalbus_scorer.prepare.alignment import id_columns
from evalbus_scorer.prepare.fields import Places, cell_at, input_text, present_among
from evalbus_scorer.prepare.findings import listed
from evalbus_scorer.prepare.row_shape import RowShape
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import CAPTURED
from evalbus_shared.domain.plan import USUAL_ANSWER_COLUMN, Plan, PlannedTask, Prompt
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import RubricSpec
from evalbus_shared.domain.text.grading import places_read_by, variables_in
from evalbus_shared.domain.text.jsonpaths import find_column, is_path
from evalbus_shared.domain.text.prompting import Templates, has_images, templates_of
from evalbus_shared.domain.text.replies import as_text

_FIELDS = ("id", "input", "reference", "system", "category")
_IN_SINGLE_BRACES = re.compile(r"(?<!\\boxed)(?<!\\text)\{ ?(\w[\w -]{0,100}?) ?\}")
_LOOKS_LIKE_MESSAGES = re.compile(r"""\[[\[\s]*+\{\s*["'](role|content|from|value)["']""")
_HAS_A_REPLY = re.compile(
    r"""\s*+[\[{].*?["'](role|from|type|speaker|author|sender)["']\s*:\s*"""
    r"""["'](assistant|gpt|model|ai|bot)["']""",
    re.IGNORECASE | re.DOTALL,
)
_KEYS_OF_A_REPLY = ("assistant", "bot", "gpt", "output", "response")
_KEYS_OF_AN_ANSWER = {*USUAL_COLUMNS["reference"], *_KEYS_OF_A_REPLY, "label", "gold", "solution"}
_START_COMPARED = 50
_OF_IDS = re.compile(r"(?i:(?:^|[\W_])ids?$)|[a-z]I[dD]s?$|编号")
_OF_MATERIAL = re.compile(r"context|passage|doc|chunk|source|材料|上下文|文档", re.IGNORECASE)

_LETTERS = re.compile(r"\(?[A-J]{1,10}\)?")
_SECOND_OPTION = re.compile(r"(?<![A-Za-z])[BbＢ](?![A-Za-z])")


class Warnings:
    """For rows of one shape. What depends only on the columns is worked out once."""

    def __init__(
        self, plan: Plan, task: PlannedTask, shape: RowShape, columns: Collection[str]
    ) -> None:
        self._task = task
        self._is_a_run = bool(plan.models)  # A benchmark's entrants may bring a prompt.
        is_offered_tools = task.tools or task.fields.tools or task.environment
        self._needs_tools = not is_offered_tools and any(
            m.name == "tool_calls" for m in task.metrics
        )
        answers = [m.field or USUAL_ANSWER_COLUMN for m in plan.models if m.endpoint is None]
        named = [*answers, *(metric.reads for metric in task.metrics if metric.reads)]
        named += [place for judge in task.judges for place in places_read_by(judge)]
        named += [n for judge in task.judges if judge.grading for n in variables_in(judge.grading)]
        named += [task.choices] if task.choices else []
        spoken_for = {*shape.places.values(), *shape.scored_against, *shape.rivals}
        spoken_for |= {find_column(dict.fromkeys(columns), name) or name for name in named}
        if task.user:
            of_the_user = Templates.of(Prompt(system=task.user.prompt), task.user.endpoint)
            spoken_for |= set(filter(of_the_user.uses, columns))
        unread = present_among(dict.fromkeys(columns), USUAL_COLUMNS["input"])
        self._passed_over = [
            name for name in unread if task.fields.turns and name not in spoken_for
        ]
        self._sendings = [
            Sending(templates, columns, shape.places, spoken_for)
            for templates in templates_of(plan, task)
        ]
        self._hides_captured = CAPTURED in columns and any(model.capture for model in plan.models)
        captured = dict.fromkeys(name for model in plan.models for name in model.capture)
        self._captured = [f"{CAPTURED}.{name}" for name in captured]
        self._by_rubric = [
            (judge, judge.rubric, Templates.of(Prompt(), judge.endpoint))
            for judge in task.judges
            if judge.rubric
        ]
        others = {*columns} - spoken_for - {*id_columns(columns)}
        self._other_columns = [name for name in columns if name in others]

    def about(self, sample: Sample) -> dict[str, None]:
        """In order, and each once though several models raise it."""
        notes: list[str] = []
        for sending in self._sendings:
            if self._is_a_run:
                sending.check(sample, self._needs_tools)
            notes += sending.warnings(sample)
        notes += self._on_scoring(sample)
        for judge, rubric, body in self._by_rubric:
            if not (sample.rule_checked and self._task.leaves_rows_to_rules(judge)):
                notes += self._on_judging(sample, rubric, body)
        return dict.fromkeys(notes)

    def _on_scoring(self, sample: Sample) -> Iterator[str]:
        if self._passed_over and not self._task.fields.input:
            yield say("doubt.first_turn_is_input", columns=listed(self._passed_over))
        if self._hides_captured:
            yield say("doubt.captured_hidden")
        if self._task.fields.cluster and sample.cluster is None:
            yield say("doubt.no_cluster")

    def _on_judging(self, sample: Sample, rubric: RubricSpec, body: Templates) -> Iterator[str]:
        shows_question = rubric.include_question is not False
        if shows_question and has_images(sample) and not body.has("messages"):
            yield say("doubt.judge_without_images")
        if rubric.name == "faithfulness" and not rubric.context:
            yield from self._on_material(sample, shows_question)

    def _on_material(self, sample: Sample, shows_question: bool) -> Iterator[str]:
        texts = [name for name in self._other_columns if _is_text(sample.row.get(name))]
        texts = sorted([*self._captured, *texts], key=_unlikeliness_as_material)
        if texts:
            yield say("doubt.context_unseen", columns=listed(texts), column=texts[0])
        elif not shows_question:
            yield say("doubt.no_context")


def _unlikeliness_as_material(place: str) -> tuple[bool, bool]:
    """Ids come last, and before them what is not named as material usually is."""
    return bool(_OF_IDS.search(place)), not _OF_MATERIAL.search(place)


def _is_text(cell: object) -> bool:
    return isinstance(cell, str | list | dict) and bool(cell)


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


_ONE_OPTION = "[a-j]|(op|option|choice|answer|ending|选项)[ _]?[a-j0-9]"
_ALL_OPTIONS = "options|choices|endings|candidates|选项"
_OPTIONS = re.compile(f"{_ONE_OPTION}|{_ALL_OPTIONS}", re.IGNORECASE)
_TOOLS = re.compile("tools|functions?", re.IGNORECASE)

_MEANT_FOR_THE_MODEL = [
    _Meant(_ONE_OPTION, fewest=2),
    _Meant(_ALL_OPTIONS),
    _Meant("instruction|contexts?|passages?|article", even_with_a_prompt=False),
    _Meant("system[ _](prompt|message)", "fields.system"),
    _Meant(_TOOLS.pattern, "fields.tools"),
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

    def check(self, sample: Sample, needs_tools: bool) -> None:
        """Refuses a row that would be misasked, where no prompt shows that this is meant."""
        if not self._templates.sends_the_input:
            return
        cell = cell_at(sample.row, self._places.get("input"))
        if isinstance(sample.input, str) and (key := _key_of_the_reference(cell, sample.reference)):
            raise InvalidInputError(
                say("row.reference_in_input", reference=key, input=self._places["input"])
            )
        if self._templates.prompt.user is not None:
            if sample.instruction and self._asks_nothing(sample):
                raise InvalidInputError(say("row.instruction_unsent"))
            return
        if isinstance(sample.input, str) and self._is_a_dialogue(sample.input, cell):
            raise InvalidInputError(say("row.unread_conversation"))
        for columns in self._unsent.values():
            if needs_tools and _TOOLS.fullmatch(columns[0]) and _is_news(columns, sample):
                raise InvalidInputError(say("row.tools_unsent", column=columns[0]))
            if _are_unlettered_options(columns, sample) and not has_images(sample):
                variables = " ".join(map(_variable, columns))
                raise InvalidInputError(
                    say("row.options_unsent", columns=listed(columns), variables=variables)
                )

    def warnings(self, sample: Sample) -> Iterator[str]:
        yield from self._on_every_row
        for note, columns in self._unsent.items():
            if _are_unlettered_options(columns, sample) or _is_news(columns, sample):
                yield note
        if self._templates.sends_the_input:
            yield from self._on_the_input(sample)
        if sample.instruction and self._drops_the_instruction(sample):
            advice = _Meant("instruction").advice_on(["instruction"])
            yield say("doubt.columns_unsent", columns=listed(["instruction"]), advice=advice)
        if has_images(sample) and not self._sends_images:
            yield say("doubt.images_unsent")
        if sample.system and not self._templates.sends_the_system_message:
            yield say("doubt.system_unsent")

    def _asks_nothing(self, sample: Sample) -> bool:
        """Whether the templates have nothing of the row but its input, and that is blank."""
        names = self._templates.names - {"prompt", "messages", "session", "system", "id"}
        return names == {"input"} and not input_text(sample.input).strip()

    def _is_a_dialogue(self, text: str, cell: JsonValue) -> bool:
        """One with replies: under a role, under a key of their own, or as every other text."""
        is_listed = isinstance(cell, list) and len(cell) > 1
        if is_listed and self._places["input"].strip().casefold().startswith("conversation"):
            return True
        has_reply_key = isinstance(cell, list) and any(
            isinstance(turn, dict) and any(map(turn.get, _KEYS_OF_A_REPLY)) for turn in cell
        )
        return has_reply_key or _HAS_A_REPLY.match(text) is not None

    def _drops_the_instruction(self, sample: Sample) -> bool:
        is_joined = self._templates.has("prompt") and not isinstance(sample.input, list)
        return self._templates.prompt.user is None and not is_joined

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


def _key_of_the_reference(cell: JsonValue, reference: JsonValue) -> str | None:
    """Where an object has the reference under a name that says so, as an option's does not."""
    for part in cell if isinstance(cell, list) else [cell]:
        for key, value in part.items() if isinstance(part, dict) else ():
            text = as_text(value).strip() if key.casefold() in _KEYS_OF_AN_ANSWER else ""
            if text and text == as_text(reference).strip():
                return key
    return None


def _items_of(columns: list[str], sample: Sample) -> list[str]:
    """How each cell starts, or each item of a lone list. Blank ones are left out."""
    cells: list[JsonValue] = [sample.row.get(column) for column in columns]
    if len(cells) == 1 and isinstance(lone := structured(cells[0]), list | dict):
        cells = list(lone.values() if isinstance(lone, dict) else lone)
    return [start for cell in cells if (start := as_text(cell).strip()[:_START_COMPARED])]


def _are_unlettered_options(columns: list[str], sample: Sample) -> bool:
    """Options that a question only mentions cannot be chosen by their letters."""
    if not (
        _OPTIONS.fullmatch(columns[0]) and _LETTERS.fullmatch(as_text(sample.reference).strip())
    ):
        return False
    return len(_items_of(columns, sample)) > 1 and not _SECOND_OPTION.search(
        input_text(sample.question)
    )


def _is_news(columns: list[str], sample: Sample) -> bool:
    """Whether most of the cells say something that the input does not."""
    starts, question = _items_of(columns, sample), input_text(sample.question)
    return 2 * sum(start not in question for start in starts) >= max(len(starts), 1)


def _variable(column: str) -> str:
    return f"{{{{ {column} }}}}" if column.isidentifier() else f"{{{{ row['{column}'] }}}}"

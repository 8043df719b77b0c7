"""What a judge without a rubric reads of a sample, and whether the sample has it."""

import re

from pydantic import JsonValue

from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import CAPTURED
from evalbus_shared.domain.plan import PlannedJudge, PlannedModel, PlannedTask
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import METHODS, GradingSpec
from evalbus_shared.domain.text.jsonpaths import NoMatchError, captured_name, find_column, lookup
from evalbus_shared.domain.text.patterns import check_pattern
from evalbus_shared.domain.text.prompting import check_template, user_variables
from evalbus_shared.domain.text.replies import as_text
from evalbus_shared.domain.text.tools import from_cell
from evalbus_shared.domain.trace_rows import are_of_a_trace

with lazy_imports():
    from evalbus_shared.domain.text.templates import compile_template

_CAPTURED_IN_A_TEMPLATE = re.compile(rf"\b{CAPTURED}(?:\.(\w++)(?!\()|\[['\"]([^'\"]+)['\"]\])")
_COLUMNS_SHOWN = 20


def templates_in(grading: GradingSpec) -> dict[str, str]:
    """By key."""
    written = {"system": grading.system, "template": grading.template}
    return {key: text for key, text in written.items() if text}


def variables_in(grading: GradingSpec) -> set[str]:
    compiled = (compile_template(text, key) for key, text in templates_in(grading).items())
    return {name.casefold() for each in compiled for name in each.names}


def check_wording(grading: GradingSpec, prefix: str) -> None:
    """Its templates, and the pattern that reads its verdict."""
    for key, template in templates_in(grading).items():
        check_template(template, prefix + key)
    if grading.template and not variables_in(grading) & {"answer", "conversation", CAPTURED}:
        raise InvalidInputError(say("plan.template_without_answer"), f"{prefix}template")
    if grading.verdict is not None:
        check_pattern(grading.verdict, f"{prefix}verdict")


def places_read_by(judge: PlannedJudge) -> list[str]:
    return places_in(judge.grading) if judge.grading else judge.rubrics["en"].context


def places_in(grading: GradingSpec) -> list[str]:
    """Its `context`, and each `captured.NAME` in its templates."""
    texts = templates_in(grading).values() if CAPTURED in variables_in(grading) else []
    names = (a or b for text in texts for a, b in _CAPTURED_IN_A_TEMPLATE.findall(text))
    return [*grading.context, *(f"{CAPTURED}.{name}" for name in names)]


def needs_a_reference(judge: PlannedJudge) -> bool:
    if judge.grading is None:
        return bool(judge.rubrics["en"].include_reference)
    return METHODS[judge.method].needs_reference or "reference" in variables_in(judge.grading)


def filled(grading: GradingSpec, sample: Sample, answer: str, dialogue: str) -> list[ChatMessage]:
    """A column called `conversation` keeps its place, unless it is the id in a trace's row.

    One called `answer` is under `row`.
    """
    values = user_variables(sample)
    if find_column(values, "conversation") is None or are_of_a_trace(sample.row):
        values["conversation"] = dialogue
    values = {name: value for name, value in values.items() if name.strip().casefold() != "answer"}
    values["answer"] = answer
    return [
        ChatMessage(
            role="system" if key == "system" else "user",
            content=compile_template(text, key).render(values, key),
        )
        for key, text in templates_in(grading).items()
    ]


def texts_of(cell: JsonValue) -> list[str]:
    """The items of a list, or the one text. None is blank."""
    listed = from_cell(cell)
    has_texts = isinstance(listed, list) and not all(isinstance(x, int | float) for x in listed)
    items = listed if isinstance(listed, list) and (has_texts or not listed) else [cell]
    return [text for text in map(as_text, items) if text.strip()]


def check_place(
    place: str, sample: Sample, task: PlannedTask, models: list[PlannedModel], reader: str, key: str
) -> None:
    """The row has it, or every model captures it. `key` is where the user named it."""
    name = captured_name(place)
    try:
        lookup(sample.row, place)
    except NoMatchError:
        if name is None or CAPTURED in sample.row:
            raise InvalidInputError(
                say("row.no_place", place=place, reader=reader, key=key, columns=columns_of(sample))
            ) from None
        for model in models:
            source = model.offline.get(task.name)
            if name not in model.capture and not (source and source.run):
                raise InvalidInputError(
                    say("row.not_captured", reader=reader, place=place, model=model.name, name=name)
                ) from None


def check_gradable(
    judge: PlannedJudge, sample: Sample, task: PlannedTask, models: list[PlannedModel]
) -> None:
    """Refuses a sample that a judge with `grading` could not grade, whatever the answer."""
    assert judge.grading
    reader = say("row.the_judge", judge=judge.label)
    for place in places_in(judge.grading):
        check_place(
            place,
            sample,
            task,
            models,
            reader,
            say("row.its_context") if judge.grading.context else say("row.its_template"),
        )
    if METHODS[judge.method].needs_reference and not texts_of(sample.reference):
        raise InvalidInputError(
            say("row.no_reference_for_judge", reader=reader, columns=columns_of(sample))
        )
    names = variables_in(judge.grading)
    values = user_variables(sample)
    later = {"answer", "conversation", CAPTURED, *(["input"] if judge.per_turn else [])}
    if missing := [name for name in names - later if find_column(values, name) is None]:
        _try_filling(judge, sample, missing, reader)


def _try_filling(judge: PlannedJudge, sample: Sample, missing: list[str], reader: str) -> None:
    """A template may do without a variable, as with `default`."""
    assert judge.grading
    captured: JsonValue = {
        name: "" for name in map(captured_name, places_in(judge.grading)) if name
    }
    stand_in = sample.replace(row={CAPTURED: captured, **sample.row})
    try:
        filled(judge.grading, stand_in, answer="", dialogue="")
    except InvalidInputError as error:
        # Any other error may come from the stand-ins for what is not known yet.
        if _lacked_by(error) in missing:
            raise InvalidInputError(
                say("row.for_reader", reader=reader, problem=error.detail)
            ) from None


def _lacked_by(error: InvalidInputError) -> str | None:
    """The variable that a template could not be filled without, if that was the cause."""
    cause = error.values.get("cause")
    if isinstance(cause, dict) and cause["code"] == "syntax.no_variable":
        return str(cause["values"]["name"]).casefold()
    return None


def columns_of(sample: Sample) -> str:
    return say("row.columns", columns=list(sample.row)[:_COLUMNS_SHOWN] or say("common.nothing"))

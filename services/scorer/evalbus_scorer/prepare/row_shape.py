"""How a task reads rows that have certain columns. It is worked out once, not for each row."""

from collections.abc import Iterable
from dataclasses import dataclass

from evalbus_scorer.columns import USUAL_ANSWER_COLUMN, USUAL_COLUMNS
from evalbus_scorer.metrics.references import needs_reference, reference_column
from evalbus_scorer.metrics.registry import BUILT_IN, built_in
from evalbus_scorer.prepare.fields import Places, choose_places, columns_behind, present_among
from evalbus_scorer.prepare.offline import reads_own_rows
from evalbus_scorer.readers.rows import Cells
from evalbus_shared.contracts.plan import Plan, PlannedModel, PlannedTask
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.text.grading import needs_a_reference
from evalbus_shared.text.jsonpaths import find_column, is_path

_REVEALING_COLUMNS = {
    *USUAL_COLUMNS["reference"],
    *USUAL_COLUMNS["check"],
    *(metric.column for metric in BUILT_IN.values() if metric.column),
}
_WAYS_TO_NAME_A_COLUMN = ("{}", "$.{}", "$['{}']", '$["{}"]')


@dataclass(frozen=True)
class RowShape:
    """`references` has the place that each metric reads, by label; None if there is none."""

    places: Places
    references: dict[str, str | None]
    scored_against: frozenset[str]
    self_scored: frozenset[str]
    revealing: frozenset[str]


def shape_of(plan: Plan, task: PlannedTask, names: Iterable[str]) -> RowShape:
    columns = dict.fromkeys(names)
    own_rows = [model for model in plan.models if reads_own_rows(model, task)]
    places = choose_places(task.fields, columns, _reference_names(task, columns, own_rows))
    recorded = (model.field or "" for model in own_rows if model.has_transcripts)
    if not task.fields.input and any(
        _is_same_place(at, places.get("input", "")) for at in recorded
    ):
        del places["input"]  # It has the replies too, which a judge would take for the question.
    references = {}
    for metric in filter(needs_reference, task.metrics):
        own = None if task.fields.reference else reference_column(metric)
        references[metric.label] = (own and find_column(columns, own)) or places.get("reference")
    truths = [places.get("reference"), places.get("check"), *references.values()]
    scored_against = frozenset(filter(None, truths))
    self_scored = [
        model.name for model in own_rows if _answers_are_at(model, scored_against, plan.published)
    ]
    metrics = filter(None, (built_in(metric.name) for metric in task.metrics))
    revealing = frozenset(column for metric in metrics for column in metric.revealing)
    reading = (each for each in task.metrics if each.reads)
    revealing |= {str(each.options["relevant"]) for each in reading if "relevant" in each.options}
    return RowShape(places, references, scored_against, frozenset(self_scored), revealing)


def _reference_names(
    task: PlannedTask, columns: dict[str, None], own_rows: list[PlannedModel]
) -> list[str]:
    """The candidates for the sample's one reference, in order."""
    usual = list(USUAL_COLUMNS["reference"])
    own = [reference_column(metric) or "" for metric in filter(needs_reference, task.metrics)]
    is_judged_by_it = any(map(needs_a_reference, task.all_judges))
    if not (own or is_judged_by_it or task.choices):
        # Nothing needs a reference, so an answer is not taken for one.
        answers = {(model.field or USUAL_ANSWER_COLUMN).strip().casefold() for model in own_rows}
        return [name for name in usual if name not in answers]
    named = list(filter(None, own))
    # A metric finds its own column by itself. The sample's reference is for those without one.
    return named + usual if len(present_among(columns, named)) == len(own) else usual + named


def _answers_are_at(model: PlannedModel, places: frozenset[str], published: bool) -> bool:
    """Refuses a model that would be scored against itself, unless the user asked for that."""
    answer = model.field or USUAL_ANSWER_COLUMN
    if not any(_is_same_place(answer, place) for place in places):
        return False
    if published:
        raise InvalidInputError(
            say("offline.same_column_in_benchmark", model=model.name, column=answer)
        )
    if model.field is None:
        raise InvalidInputError(say("offline.same_column", model=model.name, column=answer))
    return True


def _is_same_place(one: str, other: str) -> bool:
    one, other = one.strip().casefold(), other.strip().casefold()
    ways = _WAYS_TO_NAME_A_COLUMN
    return any(one == way.format(other) or other == way.format(one) for way in ways)


def withheld_columns(shape: RowShape, cells: Cells) -> list[str]:
    """Every column that gives the reference away, whether or not this task reads it."""
    names = _REVEALING_COLUMNS | shape.revealing
    names |= {place.strip().casefold() for place in shape.scored_against}
    paths = filter(is_path, shape.scored_against)
    behind = {column for path in paths for column in columns_behind(cells, path)}
    return [column for column in cells if column in behind or column.strip().casefold() in names]

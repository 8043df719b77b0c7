"""What other tools' logs hold in the place of an answer, and would score as a wrong one."""

from collections.abc import Collection

from pydantic import JsonValue

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.prepare.fields import Places, label_at
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import USUAL_ANSWER_COLUMN, PlannedModel, PlannedTask
from evalbus_shared.domain.text.jsonpaths import is_path

# lm-evaluation-harness writes a row for each question and filter.
_RESPONSES, _FILTER = "filtered_resps", "filter"


def is_scored_as_recorded(model: PlannedModel, task: PlannedTask) -> bool:
    """An adapter, `extract` or a metric in Python may know what to do with any answer."""
    is_reshaped = model.adapter or any(each.extract or each.adapter for each in task.metrics)
    return not (model.endpoint or model.has_transcripts or is_reshaped)


def check_answer(model: PlannedModel, answer: JsonValue) -> None:
    place = model.field or USUAL_ANSWER_COLUMN
    match answer:
        case {"choices": [{"message": dict()}, *_]}:
            path = f"{place if is_path(place) else f'$.{place}'}.choices[0].message.content"
            raise InvalidInputError(say("offline.whole_reply", model=model.name, path=path))
        case [_, "True" | "False" | bool()] | [[_, "True" | "False" | bool()], *_]:
            if _RESPONSES in place:
                raise InvalidInputError(say("offline.log_probabilities", model=model.name))


def filter_of(cells: Cells, places: Places) -> str | None:
    """None for the row of any other file, and where the figures are broken down by it."""
    if _RESPONSES not in cells or places.get("category") == _FILTER:
        return None
    return label_at(cells, _FILTER)


def refuse_mixed_filters(filters: Collection[str]) -> None:
    if len(filters) > 1:
        names = [name[:50] for name in sorted(filters)[:10]]
        raise InvalidInputError(say("offline.several_filters", filters=names))

"""AnyDATA's metrics for answers in JSON: extracted entities, and intents."""

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Figures, UnscorableError
from evalbus_scorer.metrics.cells import json_in, scalar_text, shown, structured
from evalbus_scorer.metrics.overlap import Overlap
from evalbus_shared.messages import say

Intents = list[list[str]]


def model_ie(expected: set[str], answer: str) -> Figures:
    """The set of `o_text` values in the answer's JSON, against the reference's."""
    given = _entities(json_in(answer))
    if given == expected:  # also when there is rightly nothing to find
        return {"accuracy": 1, "precision": 1, "recall": 1, "f1_score": 1}
    given = given or set()
    overlap = Overlap(len(expected & given), len(expected), len(given))
    return {
        "accuracy": 0,
        "precision": overlap.precision,
        "recall": overlap.recall,
        "f1_score": overlap.f_measure(),
    }


def kbqa_intent(expected: Intents, answer: str) -> Figures:
    """The answer's JSON holds the same lists of strings as the reference, in any outer order."""
    return {"accuracy": _intents(json_in(answer)) == expected}


def read_entities(reference: JsonValue) -> set[str]:
    entities = _entities(structured(reference))
    if entities is None:
        raise UnscorableError(say("metric.not_entities", reference=shown(reference)))
    return entities


def read_intents(reference: JsonValue) -> Intents:
    intents = _intents(structured(reference))
    if intents is None:
        raise UnscorableError(say("metric.not_string_lists", reference=shown(reference)))
    return intents


def _entities(value: JsonValue) -> set[str] | None:
    if not isinstance(value, list):
        return None
    texts = [item.get("o_text") if isinstance(item, dict) else None for item in value]
    if not all(isinstance(text, str | int | float) for text in texts):
        return None
    return {scalar_text(text).strip() for text in texts}


def _intents(value: JsonValue) -> Intents | None:
    if not isinstance(value, list):
        return None
    intents = []
    for inner in value:
        if not isinstance(inner, list) or not all(isinstance(word, str) for word in inner):
            return None
        intents.append([str(word) for word in inner])
    return sorted(intents)

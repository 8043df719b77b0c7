"""JSON Schemas: the metric `json_schema`, and the validator that `tool_calls` shares with it."""

from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

from evalbus_scorer.metrics.base import Figures, Row, UnscorableError
from evalbus_scorer.metrics.cells import cell_named, json_in, structured
from evalbus_shared.messages import say

# OpenAI's `response_format`, from the outside in. As a schema, it would accept anything.
_WRAPPERS = {"json_schema": ("type",), "schema": ("name", "description", "strict")}


def validator_for(schema: Any, tool: str | None = None) -> Any:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
    except ValueError as error:
        problem = str(error).partition("\n")[0][:200]
        if tool is None:
            raise UnscorableError(say("metric.bad_schema", problem=problem)) from None
        raise UnscorableError(say("metric.bad_tool_schema", tool=tool, problem=problem)) from None


def _refuse_to_fetch(address: str) -> JsonValue:
    raise ValueError(say("metric.schema_refers_out"))


def _usable(schema: JsonValue) -> JsonValue:
    if schema is not None:
        validator_in({}, {"schema": schema})
    return schema


def validator_in(row: Row, options: Row) -> Any:
    """The option comes before the column."""
    written = options.get("schema")
    schema = structured(cell_named(row, "schema") if written is None else written)
    for wrapper, keys in _WRAPPERS.items():
        if isinstance(schema, dict) and wrapper in schema and schema.keys() <= {wrapper, *keys}:
            schema = schema[wrapper]
    if not isinstance(schema, dict):
        raise UnscorableError(say("metric.no_schema"))
    return validator_for(schema)


def json_schema(
    row: Row, answer: str, *, schema: Annotated[JsonValue, AfterValidator(_usable)] = None
) -> Figures:
    """The answer, or its last fenced block, is JSON that fits a JSON Schema."""
    validator, value = validator_in(row, {"schema": schema}), json_in(answer)
    parses = value is not None or answer.strip() == "null"
    try:
        return {"valid": parses and validator.is_valid(value), "parses": parses}
    except (ValueError, RecursionError):  # It is nested more deeply than the validator goes.
        return {"valid": 0, "parses": 1}

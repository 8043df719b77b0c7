"""The eval file's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from evalbus_shared.domain.specs.evals import EvalSpec

_ROWS = {"type": "array", "items": {"type": "object"}, "description": "The data itself."}


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """A number is taken where text is wanted, as in `model: 3.10`."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """A key's forms are told apart by their shape, and one value may fit two of them."""
        return {"anyOf": [self.generate_inner(each) for each in schema["choices"].values()]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def eval_file_schema() -> dict[str, Any]:
    schema = EvalSpec.model_json_schema(schema_generator=_AsWritten)
    schema["$defs"]["TaskSpec"]["properties"]["rows"] = _ROWS
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "evalbus eval file"}

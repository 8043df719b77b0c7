"""What every user-written shape has in common, and how its mistakes are worded."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    StringConstraints,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import CodedText, entries, say

_NAME_PATTERN = r"^[^\x00-\x20\x7f.]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$"
_WORKSPACE_PATTERN = r"^[a-z0-9][a-z0-9_-]*$"

Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=_NAME_PATTERN)]
WorkspaceName = Annotated[str, StringConstraints(max_length=63, pattern=_WORKSPACE_PATTERN)]
Description = Annotated[str, StringConstraints(max_length=4000)]

# For keys with a short form and a full one. Choosing by shape gives one error, not one per form.
AS_TEXT, AS_MAPPING = Tag("<text>"), Tag("<mapping>")
BY_SHAPE = Discriminator(lambda value: AS_TEXT.tag if isinstance(value, str) else AS_MAPPING.tag)

ModelT = TypeVar("ModelT", bound=BaseModel)


class Spec(BaseModel):
    """Something a user wrote. An unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            for key in data:
                if key not in cls.model_fields and key not in (keys := _keys_of(cls)):
                    raise mistake(str(key), say("shape.unknown_key", hint=suggest(str(key), keys)))
        return data


def _keys_of(shape: type[BaseModel]) -> list[str]:
    """As users write them. A key that is a word of Python has another name in the code."""
    return [field.alias or name for name, field in shape.model_fields.items()]


def mistake(key: str, message: str) -> PydanticCustomError:
    """A validator's complaint about one key of the model that it checks."""
    return PydanticCustomError("mistake", "{message}", {"key": key, "message": message})


def suggest(given: str, known: Iterable[str]) -> str:
    """The second half of an "unknown ..." message: the nearest name, or the choices."""
    choices = list(known)
    if nearest := get_close_matches(given[:200], choices, n=1):
        return say("common.did_you_mean", nearest=nearest[0])
    return say("common.use_one_of", choices=choices[:30]) if choices else say("common.no_choices")


def refuse_repeats(key: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise mistake(key, say("shape.repeated", name=name))
        seen.add(name)


def carry(spec: BaseModel, shape: type[ModelT], /, **resolved: object) -> ModelT:
    """A part of a plan. It takes each of the spec's keys that it has too, unless `resolved`."""
    return shape(**{key: value for key, value in spec if key in shape.model_fields} | resolved)


def parse(shape: type[ModelT], data: object, place: str = "") -> ModelT:
    """Validate users' input, and name the place of the first mistake."""
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InvalidInputError(_cause(first), _place(place, first) or None) from None


def _cause(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "mistake":
        return str(context["message"])
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return say("shape.missing")
    if kind == "model_type":
        return say("shape.model_type")
    if context.get("pattern") == _NAME_PATTERN:
        return say("shape.name")
    if context.get("pattern") == _WORKSPACE_PATTERN:
        return say("shape.workspace_name")
    if kind not in entries("value"):
        return say("shape.other", cause=error["msg"])
    values = {name: _as_written(value) for name, value in context.items()}
    if "expected" in values:  # pydantic gives the choices only as a phrase.
        values["expected"] = re.split(", | or ", values["expected"])
    return CodedText(error["msg"], f"value.{kind}", values)


def _as_written(limit: object) -> Any:
    if isinstance(limit, float) and limit.is_integer():
        return int(limit)
    return limit if isinstance(limit, int | float) else str(limit)


def _place(place: str, error: ErrorDetails) -> str:
    parts = list(error["loc"])
    if error["type"] == "mistake":
        parts.append(error["ctx"]["key"])
    for part in parts:
        if isinstance(part, int):
            place += f"[{part}]"
        elif not part.startswith("<"):
            place += f".{part}"
    return place.removeprefix(".")

"""Format numbers, which let two releases run side by side.

A release ignores keys that it does not know. That is safe only for a key that merely informs. One
that changes what must be done is declared with `added`: it is left out until it is used, and its
use raises the format number, so that an older release refuses the whole in place of misreading it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

FIRST_FORMAT = 1


@dataclass(frozen=True)
class _Since:
    format: int


def added(default: object, *, format: int, **options: Any) -> Any:
    """A field that needs a reader of this `format` whenever it is not at its default."""
    field: FieldInfo = Field(default, exclude_if=lambda value: value == default, **options)
    field.metadata.append(_Since(format))
    return field


@cache
def newest_format(shape: type[BaseModel]) -> int:
    """The highest format that this release reads or writes for the type."""
    return max(map(_newest_in_field, shape.model_fields.values()), default=FIRST_FORMAT)


def format_needed(value: object) -> int:
    """The lowest format that holds all of the value."""
    if isinstance(value, dict):
        return _highest(map(format_needed, value.values()))
    if isinstance(value, list):
        return _highest(map(format_needed, value))
    if not isinstance(value, BaseModel):
        return FIRST_FORMAT
    return _highest(
        max(_since(field), format_needed(getattr(value, name)))
        for name, field in _fields_with_additions(type(value)).items()
        if getattr(value, name) != field.default
    )


@cache
def _fields_with_additions(shape: type[BaseModel]) -> dict[str, FieldInfo]:
    fields = shape.model_fields.items()
    return {name: field for name, field in fields if _newest_in_field(field) > FIRST_FORMAT}


def _newest_in_field(field: FieldInfo) -> int:
    return FIRST_FORMAT if field.exclude else max(_since(field), _newest_in(field.annotation))


def _newest_in(annotation: object) -> int:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return newest_format(annotation)
    return _highest(map(_newest_in, get_args(annotation)))


def _since(field: FieldInfo) -> int:
    return _highest(mark.format for mark in field.metadata if isinstance(mark, _Since))


def _highest(formats: Iterable[int]) -> int:
    return max(formats, default=FIRST_FORMAT)

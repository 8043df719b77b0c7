"""Format numbers, which let two releases run side by side.

A release ignores keys that it does not know. That is safe only for a key that merely informs. One
that changes what must be done is declared with `added`: it is left out until it is used, and its
use raises the format number, so that an older release refuses the whole in place of misreading it.
"""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, get_args

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

FIRST_FORMAT = 1


@dataclass(frozen=True)
class _Since:
    """Without a `value`, it holds for any value but the default."""

    format: int
    value: str | None = None


def added(default: object, *, format: int, **options: Any) -> Any:
    """A field that needs a reader of this `format` whenever it is not at its default."""
    if isinstance(default, list | dict):  # pydantic would deep-copy it for every instance.
        options["default_factory"] = type(default)
    else:
        options["default"] = default
    field: FieldInfo = Field(exclude_if=partial(operator.eq, default), **options)
    field.metadata.append(_Since(format))
    return field


def with_added_values(formats: Mapping[str, int], **options: Any) -> Any:
    """A field of which only some values need a later reader. `formats` has each value's."""
    later = {value: version for value, version in formats.items() if version > FIRST_FORMAT}
    field: FieldInfo = Field(json_schema_extra={"x-added": [*later]}, **options)
    field.metadata += [_Since(version, value) for value, version in later.items()]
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
    needed = FIRST_FORMAT
    for name, field, default in _fields_with_additions(type(value)):
        if (given := getattr(value, name)) != default:
            needed = max(needed, _needed_in_field(field, given))
    return needed


@cache
def _fields_with_additions(shape: type[BaseModel]) -> list[tuple[str, FieldInfo, object]]:
    """With the name and the default of each."""
    return [
        (name, field, field.get_default(call_default_factory=True))
        for name, field in shape.model_fields.items()
        if _newest_in_field(field) > FIRST_FORMAT
    ]


def _needed_in_field(field: FieldInfo, value: object) -> int:
    marked = (mark.format for mark in _marks(field) if mark.value in (None, value))
    return _highest([*marked, format_needed(value)])


def _newest_in_field(field: FieldInfo) -> int:
    if field.exclude:
        return FIRST_FORMAT
    return _highest([*(mark.format for mark in _marks(field)), _newest_in(field.annotation)])


def _newest_in(annotation: object) -> int:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return newest_format(annotation)
    return _highest(map(_newest_in, get_args(annotation)))


def _marks(field: FieldInfo) -> list[_Since]:
    return [mark for mark in field.metadata if isinstance(mark, _Since)]


def _highest(formats: Iterable[int]) -> int:
    return max(formats, default=FIRST_FORMAT)

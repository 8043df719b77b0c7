"""Prompt templates and Python adapters, inline or registered."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import (
    AS_MAPPING,
    AS_TEXT,
    BY_SHAPE,
    Description,
    Name,
    Spec,
    mistake,
)

Template = Annotated[str, Field(max_length=100_000)]
PythonSource = Annotated[str, Field(min_length=1, max_length=100_000)]


class PromptSpec(Spec):
    """Jinja templates for the two messages. A `name` alone means the registered prompt."""

    name: Name | None = None
    description: Description = ""
    system: Template | None = None
    user: Template | None = None

    @property
    def is_reference(self) -> bool:
        return self.system is None and self.user is None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.is_reference and self.name is None:
            raise mistake("user", say("spec.empty_prompt"))
        return self


PromptChoice = Annotated[Annotated[Template, AS_TEXT] | Annotated[PromptSpec, AS_MAPPING], BY_SHAPE]


class AdapterSpec(Spec):
    """Python for the sandbox: a local `file`, its `source`, or the `name` of a registered one."""

    name: Name | None = None
    description: Description = ""
    file: str | None = None
    source: PythonSource | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.name or self.file or self.source):
            raise mistake("file", say("spec.empty_adapter"))
        return self

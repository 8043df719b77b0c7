"""A dataset, and how its files are read. They are uploaded one by one."""

import codecs
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from evalbus_shared.messages import say
from evalbus_shared.specs.base import Description, Name, Spec, refuse_repeats

# Python's codecs that are no character set.
_NOT_FOR_FILES = ("idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape")


def _without_version(name: str) -> str:
    if "@" in name:
        raise ValueError(say("spec.at_in_dataset_name"))
    return name


def _known_encoding(name: str) -> str:
    try:
        if codecs.lookup(name).name not in _NOT_FOR_FILES:
            "".encode(name)
            return name
    except (LookupError, ValueError):
        pass
    raise ValueError(say("spec.unknown_encoding", name=name))


DatasetName = Annotated[Name, AfterValidator(_without_version)]
Encoding = Annotated[str, Field(max_length=50), AfterValidator(_known_encoding)]


class DatasetSpec(Spec):
    name: DatasetName
    description: Description = ""
    notes: list[Description] = Field(
        [], max_length=20, description="Every run on the dataset shows them."
    )


class ReadOptions(Spec):
    """What a file does not say about itself."""

    encoding: Encoding | None = Field(None, description="By default it is detected.")
    columns: list[Name] = Field([], max_length=1000, description="For a table with no header.")

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        refuse_repeats("columns", self.columns)
        return self


class FileSpec(ReadOptions):
    """A local file, with how to read it."""

    path: str

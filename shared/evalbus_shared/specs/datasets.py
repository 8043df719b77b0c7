"""A dataset's name and description. Its files are uploaded one by one."""

from typing import Annotated

from pydantic import AfterValidator

from evalbus_shared.specs.base import Description, Name, Spec


def _without_version(name: str) -> str:
    if "@" in name:
        raise ValueError("a dataset's name cannot hold '@', which introduces a version")
    return name


DatasetName = Annotated[Name, AfterValidator(_without_version)]


class DatasetSpec(Spec):
    name: DatasetName
    description: Description = ""

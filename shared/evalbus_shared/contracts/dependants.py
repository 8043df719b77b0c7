"""What depends on a thing, and would suffer if it went or changed."""

from typing import Literal

from pydantic import Field

from evalbus_shared.contracts.base import Message, WorkspaceRequest

NeededKind = Literal[
    "model", "prompt", "rubric", "adapter", "dataset", "benchmark", "run", "member"
]


class Dependant(Message):
    kind: Literal["model", "draft", "benchmark", "run", "review"] = Field(
        description="A `draft` is a benchmark that is not published."
    )
    name: str = Field(description="For a run or a review, the run's id.")
    title: str = Field("", description="The run's name.")
    blocks: bool = Field(False, description="Whether the thing cannot be deleted because of it.")


class DependantsRequest(WorkspaceRequest[list[Dependant]]):
    """Each service that keeps dependants answers a subclass of its own."""

    kind: NeededKind
    name: str


class ListDependants(DependantsRequest):
    """Models, benchmarks and runs. Of a kind that has many, only the first few."""

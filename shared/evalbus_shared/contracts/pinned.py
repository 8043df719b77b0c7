"""What a published benchmark pinned, as its readers see it."""

from pydantic import Field, JsonValue

from evalbus_shared.contracts.base import Message, Page, WorkspaceRequest
from evalbus_shared.contracts.plan import Adapter, Prompt
from evalbus_shared.specs.judging import GradingSpec, RubricSpec


class PinnedModel(Message):
    name: str
    protocol: str
    url: str = Field(description="A password or a query in it reads as `***`.")
    model: str
    params: dict[str, JsonValue]
    body: JsonValue = None


class PinnedJudge(Message):
    """It has `grading`, or a rubric for each language that the data may be in."""

    label: str
    model: PinnedModel
    rubrics: dict[str, RubricSpec]
    grading: GradingSpec | None


class PinnedTask(Message):
    """What the task's names stood for on the day of publishing."""

    name: str
    dataset: str = Field(description="NAME@VERSION")
    files: list[str]
    examples: str | None = Field(description="Their dataset, as NAME@VERSION.")
    prompt: Prompt
    adapters: list[Adapter] = Field(description="Of its rows, its metrics and its mocked tools.")
    judges: list[PinnedJudge]
    user: PinnedModel | None


class ListPinnedTasks(WorkspaceRequest[Page[PinnedTask]]):
    """A conflict for a draft."""

    name: str
    start: int = 0
    limit: int = 50

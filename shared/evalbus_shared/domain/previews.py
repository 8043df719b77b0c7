"""What a run would send, worked out by the scorer without storing or calling anything."""

from typing import ClassVar

from pydantic import Field, JsonValue

from evalbus_shared.domain.base import HasMessages, Message, Request, Text
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.datasets import DatasetFile
from evalbus_shared.domain.plan import Plan, PlannedTask, Prompt
from evalbus_shared.domain.quotas import MonthlySpending
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.tasks import Fields


class PreviewSample(Request[Sample]):
    """One row of these files as a sample. `row` counts from 0."""

    files: list[DatasetFile]
    row: int = 0
    fields: Fields = Field(default_factory=Fields)


class PromptPreview(Message):
    messages: list[ChatMessage]
    variables: list[str] = Field(description="The names that a template can use on this row.")
    rows: int = Field(description="How many rows the files have.")


class PreviewPrompt(Request[PromptPreview]):
    """The messages that a prompt makes of one row of these files. `row` counts from 0."""

    prompt: Prompt
    files: list[DatasetFile]
    row: int = 0
    fields: Fields = Field(default_factory=Fields)


class RequestPreview(Message):
    """A call as it would be made. Headers and the URL's query are left out: they may be secret."""

    task: str
    model: str
    sample: str
    url: str
    body: JsonValue


class TaskPreview(HasMessages):
    name: str
    samples: int
    columns: dict[str, str] = Field(description="The column that each field is read from.")
    notes: list[Text] = []


class Estimate(Message):
    """Without retries, reuse or an early stop. Tokens are guessed from the length of the text."""

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None = Field(description="Null when a model that is called has no `price`.")


class ModelEstimate(Estimate):
    task: str
    model: str
    judge: bool = False
    label: str | None = Field(None, description="A judge's.")
    user: bool = False
    own_code: bool = Field(False, description="A function or a scorer's URL: only calls are known.")
    most_calls: int | None = Field(
        None, description="What `max_calls` allows, where a conversation's length is open."
    )


class DryRun(HasMessages):
    tasks: list[TaskPreview]
    requests: list[RequestPreview] = Field(description="The first of each task and live model.")
    estimates: list[ModelEstimate]
    total: Estimate
    notes: list[Text] = Field([], description="On the run, and then the `assumptions`.")
    assumptions: list[Text] = Field([], description="What the estimate assumes.")


class PreviewRun(Request[DryRun]):
    """Makes every check that a run makes before its first call."""

    timeout: ClassVar[float] = 1800

    plan: Plan
    month: MonthlySpending | None = Field(None, description="The workspace's, with its caps.")


class CheckRows(Request[None]):
    """Refuses tasks on which no run could start, were they published."""

    timeout: ClassVar[float] = 1800

    tasks: list[PlannedTask]
    limit: int | None = Field(None, description="Only each task's first rows.")

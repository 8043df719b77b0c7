"""One run against another, and a figure over many runs."""

from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field

from evalbus_shared.domain.base import HasMessages, Message, Page, Request, Text, WorkspaceRequest
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Comparison, Coverage, Figure
from evalbus_shared.domain.runs import CompletedRun
from evalbus_shared.domain.sample_lines import Causes, Question, ScoredAnswer

Change = Literal["better", "worse"]
ChangeOrder = Literal["change", "-change", "score", "-score", "other_score", "-other_score"]


class RunComparison(HasMessages):
    """In each comparison, a is a model of run `a` and b one of run `b`. `better` names a run."""

    a: str
    b: str
    comparisons: list[Comparison]
    notes: list[Text] = []


class RunPair(Message):
    """`a` and `b` are report keys. Tasks pair by name. So do models, or else each with each."""

    workspace: str
    a: str
    b: str
    a_model: str | None = None
    b_model: str | None = None
    a_task: str | None = None
    b_task: str | None = None


class CompareRuns(RunPair, Request[RunComparison]):
    timeout: ClassVar[float] = 120


class ScoreChange(Message):
    """A sample on which two runs differ. A score is the mean over its repeats."""

    task: str
    position: int
    model: str
    other_task: str
    other_position: int
    other_model: str
    figure: str
    change: Change = Field(description="In the first run.")
    score: float
    other_score: float


class ScoreChanges(Page[ScoreChange]):
    total: int
    causes: Causes = {}


class ListScoreChanges(RunPair, Request[ScoreChanges]):
    """By `sort`, then task, then pair of models, in a's order. `next` is the next page's start."""

    timeout: ClassVar[float] = 120

    figure: str | None = Field(None, description="By default, each task's lead figure.")
    only: Change | None = None
    sort: ChangeOrder | None = None
    start: int = 0
    limit: int = 50


class ChangedSample(ScoreChange, Question):
    """Of several repeats, `answer` and `other_answer` are the two that differ most in that way."""

    answer: str | None
    other_answer: str | None
    answers: list[ScoredAnswer]
    other_answers: list[ScoredAnswer]


class ChangedSamples(Page[ChangedSample]):
    total: int = Field(description="Whatever the search.")
    causes: Causes = Field({}, description="Of the first run, among all that got worse in it.")


class HistoryPoint(Figure):
    """One model's figure on one task in one run. Those of all runs make a line."""

    run: str
    name: str
    labels: dict[str, str]
    created_at: datetime
    task: str
    model: str
    figure: str
    info: FigureInfo
    errors: int
    with_errors: float | None = Field(
        None, description="The lead figure with each error as the worst score, if any cost it one."
    )
    run_failed: bool = Field(False, description="If so, it is not tested, and is no `previous`.")
    previous: str | None = Field(None, description="The run that it is tested against.")
    differs: list[Literal["data", "scoring", "function", "version"]] = Field(
        [], description="What is not as it was in that run. `version` is evalbus's."
    )
    change: Change | None = Field(None, description="Only if the test finds it.")
    difference: Figure | None = None
    p: float | None = None
    paired: bool | None = Field(None, description="False if the runs share next to no samples.")
    coverage: Coverage | None = Field(None, description="Of a paired test.")
    filled_from: list[str] = Field(
        [], description="Older runs, whose scores stand in where `previous` had errors."
    )

    @property
    def is_incomplete(self) -> bool:
        """Whether errors keep its value from standing for all the run's samples."""
        return bool(self.errors) or self.with_errors is not None or self.value is None

    @property
    def starts_anew(self) -> bool:
        """Whether its value cannot be held against the one before."""
        return self.previous is None or "data" in self.differs or "scoring" in self.differs


class GetHistory(WorkspaceRequest[Page[HistoryPoint]]):
    """Oldest first."""

    timeout: ClassVar[float] = 300

    figure: str | None = Field(None, description="By default, each task's lead figure.")
    task: str | None = None
    model: str | None = None
    name: str | None = None
    labels: dict[str, str] = {}
    last: int | None = Field(None, description="Only this many of the newest runs.")
    hidden: list[str] = Field([], description="Runs that the reader may not see.")
    cursor: str | None = None
    limit: int = 500


class ListBaselines(WorkspaceRequest[list[str]]):
    """The runs that a run's gates would go by, if it were run again now."""

    timeout: ClassVar[float] = 300

    run: CompletedRun

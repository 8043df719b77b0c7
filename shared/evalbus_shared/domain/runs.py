"""A run as users see it, and what the registry can be asked about runs."""

from datetime import datetime
from enum import StrEnum
from operator import not_
from typing import ClassVar, Literal

from pydantic import Field

from evalbus_shared.domain.base import (
    HasMessages,
    Message,
    Page,
    Paged,
    RunRequest,
    Text,
    WorkspaceRequest,
    now,
)
from evalbus_shared.domain.batches import BatchState
from evalbus_shared.domain.costs import CostBounds
from evalbus_shared.domain.functions import UNSERVED
from evalbus_shared.domain.messages import code_of, say
from evalbus_shared.domain.specs.evals import Budget, EvalSpec, RescoreSpec, RunKeys


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    AWAITING_REVIEW = "awaiting_review"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_active(self) -> bool:
        """Whether the run goes on by itself."""
        return self in (RunStatus.QUEUED, RunStatus.RUNNING)

    @property
    def is_final(self) -> bool:
        return self in (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED)

    @property
    def in_words(self) -> str:
        """For a message that says what state the run is in."""
        return say(f"run.status_{self}")


RunAction = Literal["cancel", "resume", "retry", "rescore", "delete"]
CalledKind = Literal["judge", "function", "url"]


class Headline(Message):
    """A model's first figure on a task."""

    model: str
    task: str
    figure: str
    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0
    errors: int = 0
    kind: str | None = Field(None, description="Such as `share`. An event may lack it.")


class Regression(Message):
    """A figure that is worse than in the run before. It gives the difference."""

    model: str
    task: str
    figure: str
    previous: str = Field(description="That run's id.")
    difference: float
    low: float | None = None
    high: float | None = None
    p: float
    paired: bool = Field(True, description="False if the runs share next to no samples.")
    compared: int | None = Field(None, description="Of the `samples`: those in the paired test.")
    samples: int | None = None


class Summary(Message):
    verdict: str = ""
    headlines: list[Headline] = []
    gates_passed: bool | None = Field(None, description="Null when the run has no gates.")
    worse: list[Regression] = []


class StageProgress(Message):
    """Counted in samples, once for each model or pair and each repeat."""

    stage: Literal["answer", "score", "judge"]
    done: int = 0
    total: int = 0
    errors: int = 0
    scored_by: list[CalledKind] = Field(
        [], exclude_if=not_, description="For `judge`, which has every scorer that is called."
    )


class RunFailure(HasMessages):
    """With kind `input`, the data was refused and no model was called."""

    kind: Literal["input", "endpoint", "internal"]
    reason: Text


class Pause(HasMessages):
    """`by` the run's own budget, or by its workspace's monthly cap or ceiling."""

    by: Literal["budget", "workspace"]
    reason: Text
    goes_on: bool = Field(False, description="By itself, once the workspace may spend again.")


class Run(HasMessages):
    id: str
    workspace: str
    name: str
    description: str = ""
    labels: dict[str, str] = {}
    status: RunStatus
    models: list[str]
    tasks: list[str]
    benchmark: str | None = None
    on_leaderboard: bool = False
    keep: bool = Field(False, description="If so, it never expires.")
    accepted_by: str | None = Field(None, description="Who made it a baseline despite its gates.")
    reviewers: list[str] = []
    budget: Budget | None = None
    progress: list[StageProgress] = []
    failure: RunFailure | None = None
    pause: Pause | None = None
    summary: Summary | None = None
    notes: list[Text] = Field([], description="On its last retry or resume.")
    trouble: Text | None = Field(None, description="While its calls fail, or get no reply.")
    batches: list[BatchState] = Field([], description="Those under way, and the last 100 others.")
    actions: list[RunAction] | None = Field(None, description="What it allows now. Not in a list.")
    revision: int = Field(0, description="Of the report; 0 while there is none.")
    spec_revision: str = Field("", description="For the `If-Match` of a rescore or a resume.")
    fingerprint: str = Field(
        "", description="Equal for runs of one eval file, whatever its budget."
    )
    created_by: str = ""
    created_at: datetime
    finished_at: datetime | None = None

    @property
    def has_batches_going(self) -> bool:
        return any(batch.goes_on for batch in self.batches)

    @property
    def awaits_worker(self) -> bool:
        """Whether its `trouble` is a function that no worker serves."""
        return self.trouble is not None and code_of(self.trouble) in UNSERVED

    @property
    def is_telling(self) -> bool:
        """Whether it has what tells its models apart: their figures or their errors."""
        return bool(self.summary or self.failure or self.trouble or self.batches)

    def veil(self) -> None:
        """For someone with a blind review to finish."""
        self.summary = self.trouble = None
        self.batches = []
        if self.failure:
            self.failure = RunFailure(kind=self.failure.kind, reason=say("review.hidden_cause"))


class LogLine(HasMessages):
    time: datetime = Field(default_factory=now)
    level: Literal["info", "warning", "error"] = "info"
    message: Text


class ReviewBlinding(Message):
    """What would tie an answer to its model, for someone with a blind review still to finish."""

    runs: list[str] = []
    datasets: list[str] = []
    reviews: list[str] = Field([], description="The runs whose reviews are the cause.")


class SubmitRun(WorkspaceRequest[Run]):
    timeout: ClassVar[float] = 60

    spec: EvalSpec
    trace: dict[str, str] = {}
    request_id: str | None = Field(None, description="A repeat gets the run that the first made.")


class ListRuns(Paged, WorkspaceRequest[Page[Run]]):
    """Newest first."""

    status: RunStatus | None = None
    benchmark: str | None = None
    labels: dict[str, str] = {}
    monitors: bool = Field(True, description="Whether their windows' runs are listed too.")


class CompletedRun(Message):
    """`report` is the key of its blob."""

    id: str
    name: str
    labels: dict[str, str]
    created_at: datetime
    models: list[str]
    tasks: list[str]
    report: str
    accepted_by: str | None = None
    has_failed: bool = Field(False, description="Only in a list that is `with_failed`.")
    asked: dict[str, int] = Field({}, description="By task: its samples, up to where it stopped.")


class ListCompletedRuns(Paged, WorkspaceRequest[Page[CompletedRun]]):
    """By default newest first. A run must have all that is given."""

    timeout: ClassVar[float] = 60

    name: str | None = None
    labels: dict[str, str] = {}
    task: str | None = None
    model: str | None = None
    with_failed: bool = Field(False, description="Also runs whose calls failed, with a report.")
    oldest_first: bool = False
    limit: int = 1000

    def is_met_by(self, run: Run | CompletedRun) -> bool:
        return (
            self.name in (None, run.name)
            and (self.task is None or self.task in run.tasks)
            and (self.model is None or self.model in run.models)
            and self.labels.items() <= run.labels.items()
        )


class GetRunSpec(RunRequest[EvalSpec]):
    """What the run does, without secrets. A registered model that has changed is written out."""

    by_name: bool = Field(False, description="Name such a model even so, to ask it as it is now.")


class GetRun(RunRequest[Run]):
    """It comes veiled if the actor's blind review hides it."""

    wait: float = Field(0, description="The most seconds to wait for an active run to end.")


class RunSpending(Message):
    """All that a run has sent so far, to every model."""

    calls: int
    tokens: int
    cost: float | None = Field(description="Of the models that have a price. Null if none has.")
    cost_bounds: CostBounds | None = Field(None, description="Null if the cost is exact.")
    estimated_tokens: int = Field(
        0, description="What a budget counts besides, where none were told."
    )
    estimated_cost: float = Field(0, description="The cost of those.")


class GetRunSpending(RunRequest[RunSpending]): ...


class SavedAnswer(HasMessages):
    """An answer that is stored, and not yet in a report. Long texts are cut."""

    task: str
    id: str
    model: str
    repeat: int
    input: str
    answer: str | None
    error: Text | None = None


class ListSavedAnswers(Paged, RunRequest[Page[SavedAnswer]]):
    timeout: ClassVar[float] = 60


class GetRunLog(RunRequest[Page[LogLine]]): ...


class GetReportKey(RunRequest[str]):
    """The blob of the run's latest report. A conflict while it has none."""

    revision: int | None = Field(None, description="For an earlier one.")


class RunInputs(Message, frozen=True):
    """The keys of the blobs that say what a run asks."""

    plan: str
    layout: str


class GetRunInputs(RunRequest[RunInputs]):
    """A conflict until the run's samples are prepared."""


class GetReviewBlinding(WorkspaceRequest[ReviewBlinding]):
    """The actor's."""


class SwapReviewer(RunRequest[None]):
    """Keeps the run's list of reviewers, and so the blinding, in step with the review service."""

    old: str
    new: str


class AcceptRun(RunRequest[Run]):
    accept: bool


class CancelRun(RunRequest[Run]): ...


class ResumeRun(RunRequest[Run]):
    """Goes on with a paused, cancelled or failed run. An active one restarts on a new budget."""

    budget: Budget | None = None
    credentials: RunKeys = Field(default_factory=RunKeys)
    revision: str | None = None


class RetryRun(RunRequest[Run]):
    credentials: RunKeys = Field(default_factory=RunKeys)


class RescoreRun(RunRequest[Run]):
    timeout: ClassVar[float] = 60

    spec: RescoreSpec
    revision: str | None = None


class JudgeCalls(Message):
    task: str
    label: str
    model: str
    calls: int
    kept: bool = Field(description="It has not changed, so its verdicts stand.")


class RescoreEstimate(HasMessages):
    """The calls that a rescore makes, without retries. Rule metrics make none."""

    calls: int
    judges: list[JudgeCalls]
    cost: float | None = Field(None, description="If a call takes the tokens of its task's so far.")
    notes: list[Text] = []


class EstimateRescore(RunRequest[RescoreEstimate]):
    timeout: ClassVar[float] = 60

    spec: RescoreSpec


class DeleteRun(RunRequest[None]):
    timeout: ClassVar[float] = 120

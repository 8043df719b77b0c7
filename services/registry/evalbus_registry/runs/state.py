"""The one document that says where a run stands. Every change to it is one compare-and-set."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from operator import not_
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from evalbus_registry.outbox import WithOutbox
from evalbus_shared.domain.base import HasMessages, Message, Text
from evalbus_shared.domain.functions import Function, Unversioned
from evalbus_shared.domain.messages import shortened
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.runs import LogLine, Pause, ReviewBlinding, Run, RunStatus, StageProgress
from evalbus_shared.domain.samples import Layout
from evalbus_shared.domain.specs.evals import EarlierRun, LatestRun
from evalbus_shared.domain.steps import Halt, Stage, StepId, StepResult, Ticket

ACTIVE = "under way"  # The guard of `migrations` has the tag "active".
UNFINISHED = "unfinished"
EXPIRED = "expired"

IN_HISTORY = "history"
HAS_BASELINES = "gated"
SENT_BACK = "sent back"
AWAITS_CAP = "capped"
_MOST_LOG_LINES = 200


LaneKey = tuple[Stage, tuple[int, ...], str]
JudgeKey = str  # a task's place in the plan, and the id of one of its judges
JudgeKeys = Annotated[set[JudgeKey], PlainSerializer(sorted)]  # so every replica writes the same


class OpenStep(HasMessages):
    """A step that is released and not finished.

    Without `issued_at` it is due to be queued: at once, or if it sleeps then when it `wakes_at`.
    """

    id: StepId
    issued_at: datetime | None = None
    worker: str | None = None
    held_until: datetime | None = None
    wakes_at: datetime | None = None
    all_started: bool = False
    done: int = 0
    failures: int = 0
    awaits_batch: bool = Field(False, exclude_if=not_)
    awaits: Function | None = Field(
        None, exclude_if=not_, description="It sleeps until a worker comes."
    )
    is_reissued: bool = Field(False, exclude_if=not_)
    trouble: Text | None = Field(None, exclude_if=not_)


class Lane(Message):
    """One stage for one model, or all of one judge's steps, moving through the run's chunks.

    It has `width` steps in a chunk, and numbers them across the run. Each before `cursor` is open,
    finished, not for this lane, or `waiting` for its answers.
    """

    stage: Stage
    models: tuple[int, ...] = ()
    judge: str = ""
    width: int = 1
    cursor: int = 0
    waiting: list[int] = Field(default_factory=list)

    @property
    def key(self) -> LaneKey:
        return self.stage, self.models, self.judge

    @property
    def chunk(self) -> int:
        return self.cursor // self.width


class Checkpoint(Message):
    """How the run stood at its last report. A rescore starts from there.

    The `settled` judges have nothing left to do. They include any that a rescore has dropped since.
    """

    settled: JudgeKeys
    beside_hybrid: JudgeKeys = Field(description="Without it, they have its rows to grade.")
    halts: list[Halt]
    stopped_at: dict[int, int]


class BoardEntry(Message):
    """A model on a leaderboard. `identity` and `routings` are the parts of its `Identity`."""

    model: str
    identity: str
    routings: tuple[str | None, ...] = ()
    offline: bool
    own_prompt: bool = False


class BoardResult(Message):
    report: str
    finished_at: datetime
    attempts: int = 1


class NotedLine(Message, extra="allow"):
    """A `LogLine` whose other fields stay as JSON, since the run is read far more than its log."""

    message: str


class RunState(WithOutbox):
    run: Run
    plan: str
    layout: str | None = None
    report: str | None = None
    earlier_reports: dict[int, str] = Field({}, description="By revision.")
    ratings: str | None = None
    trace: dict[str, str] = {}
    request_id: str | None = None
    restarted_by: str = Field("", exclude_if=not_, description="Its calls are now this member's.")
    restarted_at: datetime | None = Field(None, exclude_if=not_)
    awaits_cap: bool = Field(False, exclude_if=not_, description="If paused, it goes on by itself.")
    is_a_window: bool = Field(False, exclude_if=not_, description="Of a monitor.")
    is_kept: bool = False
    cancelled_in: int | None = Field(None, description="The last generation that a user cancelled.")
    expired_at: datetime | None = Field(None, description="It is being deleted.")

    generation: int = 0
    scoring: int = Field(0, description="The generation of the last rescore.")
    rescores: int = 0
    reports_made: int = 0
    reviews_taken: int = 0
    sent_back_to: list[str] = Field([], exclude_if=not_, description="Until all submit again.")
    events_made: int = 0
    has_completed: bool = False
    progress_told_at: datetime | None = None

    unversioned: list[Unversioned] = Field([], exclude_if=not_, description="As in its plan.")
    lanes: list[Lane] = []
    open: dict[str, OpenStep] = {}
    cut_short: dict[str, OpenStep] = Field({}, exclude_if=not_, description="Open as it ended.")
    halts: list[Halt] = []
    stopped_at: dict[int, int] = {}
    answered: dict[int, int] = Field({}, description="By model: the chunks that any report had.")
    asked: list[int] = Field([], description="By task: the samples that its last report covers.")
    checkpoint: Checkpoint | None = Field(None, description="Null once answers are asked for anew.")
    reported_judges: JudgeKeys = set()
    only_errors: dict[JudgeKey, str | None] = Field(
        {}, description="Of each judge that no report has: its first error, until it gives a score."
    )

    uses: list[str] = []
    baselines: list[EarlierRun | LatestRun] = Field([], description="What its gates name.")
    blinding: ReviewBlinding | None = None
    entries: list[BoardEntry] = []
    board_result: BoardResult | None = None
    log: list[NotedLine] = []

    def key(self) -> str:
        return run_key(self.run.workspace, self.run.id)

    def tags(self) -> tuple[str, ...]:
        tags = [*super().tags(), *self.uses, status_tag(self.run.status)]
        tags += label_tags(self.run.labels)
        if self.request_id:
            tags.append(request_tag(self.request_id))
        if self.run.status.is_active:
            tags.append(ACTIVE)
            tags += [awaits_tag(self.run.workspace)] if self.awaited() else []
        if not self.run.status.is_final:
            tags.append(UNFINISHED)
        if self._is_in_history():
            tags += [IN_HISTORY, name_tag(self.run.name), *map(model_tag, self.run.models)]
            tags += map(task_tag, self.run.tasks)
        if self.run.status is RunStatus.COMPLETED and self.baselines:
            tags.append(HAS_BASELINES)
        if self.board_result and self.run.benchmark:
            tags.append(board_tag(self.run.benchmark))
        if self._is_blind():
            tags += map(blind_tag, self.run.reviewers)
        elif self.blinding:
            tags += map(blind_tag, self.sent_back_to)
        tags += [SENT_BACK] if self.sent_back_to else []
        tags += [AWAITS_CAP] if self.goes_on_with_its_cap else []
        if self.expired_at:
            tags.append(EXPIRED)
        return tuple(tags)

    def _is_in_history(self) -> bool:
        """It completed, or has a report although its calls made it fail."""
        if self.run.status is RunStatus.FAILED:
            return bool(self.report and self.run.failure and self.run.failure.kind == "endpoint")
        return self.run.status is RunStatus.COMPLETED

    def awaited(self) -> list[Function]:
        """The functions that no worker serves."""
        asleep = (step.awaits for step in self.open.values() if step.awaits and step.wakes_at)
        return [*(each.function for each in self.unversioned), *asleep]

    def changes_soon(self) -> bool:
        return self.run.status.is_active

    @property
    def spec_revision(self) -> str:
        """A plan's key names its content."""
        return sha256(self.plan.encode()).hexdigest()[:16]

    @property
    def is_cancelled(self) -> bool:
        """By a user, and not because its process ended."""
        return self.cancelled_in == self.generation

    @property
    def goes_on_with_its_cap(self) -> bool:
        return self.awaits_cap and self.run.status is RunStatus.PAUSED

    @property
    def settled_judges(self) -> set[JudgeKey]:
        return self.checkpoint.settled if self.checkpoint else set()

    def ticket(self, step: StepId) -> Ticket:
        return Ticket(
            workspace=self.run.workspace, run=self.run.id, generation=self.generation, step=step
        )

    def open_step(self, ticket: Ticket) -> OpenStep | None:
        return self.open.get(str(ticket.step)) if ticket.generation == self.generation else None

    def cut_steps_short(self) -> None:
        """What they have saved stays, and so it still counts as done."""
        self.cut_short = {
            key: OpenStep(id=step.id, done=step.done)
            for key, step in self.open.items()
            if step.id.stage in (Stage.ANSWER, Stage.JUDGE) and (step.worker or step.done)
        }
        self.open.clear()

    def count_cut_short(self, ticket: Ticket, done: int) -> None:
        """A worker goes on until it hears that its run has ended."""
        if step := self.cut_short_step(ticket):
            step.done = max(step.done, done)

    def cut_short_step(self, ticket: Ticket) -> OpenStep | None:
        is_current = ticket.generation == self.generation
        return self.cut_short.get(str(ticket.step)) if is_current else None

    def has_open(self, *stages: Stage) -> bool:
        return any(step.id.stage in stages for step in self.open.values())

    def release(self, step: StepId) -> None:
        self.open[str(step)] = OpenStep(id=step)

    def note(self, message: str, level: Literal["info", "warning", "error"] = "info") -> None:
        line = LogLine(level=level, message=shortened(message, 1000))
        self.log.append(NotedLine.model_validate_json(line.model_dump_json()))
        del self.log[:-_MOST_LOG_LINES]

    def note_once(self, message: str, level: Literal["info", "warning", "error"]) -> None:
        if not self.has_noted(message):
            self.note(message, level)

    def log_lines(self) -> list[LogLine]:
        return [LogLine.model_validate_json(line.model_dump_json()) for line in self.log]

    def has_noted(self, opening: str) -> bool:
        return any(line.message.startswith(opening) for line in self.log)

    def view(self) -> Run:
        """With the samples that are done in steps that have not finished."""
        troubles = [step.trouble for step in self.open.values()]
        troubles += [batch.trouble for batch in self.run.batches if not batch.is_ended]
        if self.run.status.is_active:
            troubles += [each.reason for each in self.unversioned]
        trouble = next(filter(None, troubles), None)
        shown = {"trouble": trouble, "keep": self.is_kept, "spec_revision": self.spec_revision}
        run = self.run.model_copy(update=shown)
        run.progress = list(map(self._with_open_steps, run.progress))
        if run.status is RunStatus.PAUSED and (halt := self.budget_halt()):
            run.pause = Pause(
                by="workspace" if halt.is_monthly else "budget",
                reason=halt.reason,
                goes_on=self.awaits_cap,
            )
        return run

    def budget_halt(self) -> Halt | None:
        return next((halt for halt in self.halts if halt.kind == "budget"), None)

    def _with_open_steps(self, progress: StageProgress) -> StageProgress:
        steps = (*self.open.values(), *self.cut_short.values())
        more = sum(step.done for step in steps if step.id.stage == progress.stage)
        done = min(progress.done + more, progress.total)
        return progress if done == progress.done else progress.model_copy(update={"done": done})

    def _is_blind(self) -> bool:
        """A run that has stopped can go on to its review, unless its input was refused."""
        was_refused = self.run.failure is not None and self.run.failure.kind == "input"
        return self.blinding is not None and self.ratings is None and not was_refused


@dataclass(frozen=True)
class RunContext:
    """A run's state with the frozen blobs that it names. Before prepare, the layout is empty."""

    state: RunState
    plan: Plan
    layout: Layout

    def asked(self) -> list[int]:
        """Each task's samples, up to where the `stop` rule ended it."""
        counts = []
        for number, task in enumerate(self.layout.tasks):
            end = self.state.stopped_at.get(number, task.chunks.stop)
            counts.append(sum(task.chunk_sizes[: end - task.first_chunk]))
        return counts

    def prepared_result(self, step: StepId) -> StepResult | None:
        """That of an answer step whose answers are in the samples already. No worker takes it."""
        if step.stage is not Stage.ANSWER:
            return None
        if (answers := self.layout.layout_of(step.chunk).prepared.get(step.models[0])) is None:
            return None
        errors = answers.errors.get(step.chunk, 0)
        return StepResult(
            output=self.layout.chunk_key(step.chunk),
            errors=errors,
            good=self.layout.size_of(step.chunk) * self.plan.repeats - errors,
            first_error=answers.first_error if errors else None,
        )

    def judge_of(self, step: StepId) -> JudgeKey:
        return judge_key(self.layout.task_of(step.chunk), step.judge)


def lane_of(step: StepId) -> LaneKey:
    return step.stage, () if step.judge else step.models, step.judge


def judge_key(task: int, id: str) -> JudgeKey:
    return f"{task}/{id}"


def judges_in(plan: Plan) -> set[JudgeKey]:
    """With the metrics that are called as judges are."""
    tasks = enumerate(plan.tasks)
    return {judge_key(n, judge.id) for n, task in tasks for judge in task.called_scorers}


def beside_hybrid(plan: Plan) -> set[JudgeKey]:
    return {
        judge_key(number, judge.id)
        for number, task in enumerate(plan.tasks)
        for judge in filter(task.leaves_rows_to_rules, task.judges)
    }


def baselines_in(plan: Plan) -> list[EarlierRun | LatestRun]:
    named = (gate.not_worse_than for gate in plan.gates)
    return [each for each in named if isinstance(each, EarlierRun | LatestRun)]


def run_key(workspace: str, run: str) -> str:
    return f"{workspace}/{run}"


def status_tag(status: RunStatus) -> str:
    return f"status:{status}"


def task_tag(task: str) -> str:
    return f"completed:{task}"


def model_tag(model: str) -> str:
    return f"completed by:{model}"


def name_tag(name: str) -> str:
    return f"completed as:{name}"


def label_tags(labels: dict[str, str]) -> list[str]:
    return [f"label:{name}={value}" for name, value in labels.items()]


def request_tag(request_id: str) -> str:
    return f"request:{request_id}"


def board_tag(benchmark: str) -> str:
    return f"board:{benchmark}"


def awaits_tag(workspace: str) -> str:
    return f"awaiting:{workspace}"


def blind_tag(member: str) -> str:
    return f"blind:{member}"

"""What users and reviewers can do to a run: cancel it, or start a new generation of its steps."""

from evalbus_registry.runs import lanes
from evalbus_registry.runs.news import set_status
from evalbus_registry.runs.state import Course, RunState
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.contracts.runs import RunStatus
from evalbus_shared.contracts.steps import FinishReview, Stage
from evalbus_shared.errors import ConflictError


def cancel(state: RunState, why: str) -> None:
    if state.run.status is RunStatus.CANCELLED:
        return
    if state.run.status.is_final:
        raise ConflictError(f"the run is {state.run.status}, so there is nothing to cancel")
    state.open.clear()
    state.note(why)
    set_status(state, RunStatus.CANCELLED, "run.cancelled")


def resume(course: Course, actor: str) -> None:
    status = course.state.run.status
    if status.is_active:
        return
    if status in (RunStatus.COMPLETED, RunStatus.AWAITING_REVIEW):
        raise ConflictError(f"the run is {status}, so there is nothing to resume")
    _start_again(course, f"{actor} resumed the run.")


def retry(course: Course, actor: str) -> None:
    run = course.state.run
    if not run.status.is_final:
        raise ConflictError(f"the run is {run.status}; retry it once it has ended")
    _start_again(course, f"{actor} asked for the failed samples again.")


def rescore(state: RunState, plan: Plan, actor: str) -> None:
    """The answer lanes, and what halted them, stay as they are, so no tested model is called."""
    failure = state.run.failure
    has_report = state.run.status in (RunStatus.COMPLETED, RunStatus.PAUSED)
    if not (has_report or (failure and failure.kind == "endpoint")):
        raise ConflictError(f"the run is {state.run.status}; rescore it once it has a report")
    answers = len(plan.models)
    state.lanes = state.lanes[:answers] + lanes.new_lanes(plan)[answers:]
    state.halts = [halt for halt in state.halts if halt.step.stage is Stage.ANSWER]
    state.run.progress = [each for each in state.run.progress if each.stage == "answer"]
    _new_generation(state, f"{actor} asked for the answers to be scored again.")
    state.scoring = state.generation


def take_ratings(state: RunState, request: FinishReview) -> None:
    if request.number <= state.reviews_taken:
        return
    state.note("A second review is in." if state.ratings else "Every reviewer has submitted.")
    state.ratings, state.reviews_taken = request.ratings, request.number
    is_reporting = any(step.id.stage is Stage.REPORT for step in state.open.values())
    if is_reporting or state.run.status in (RunStatus.AWAITING_REVIEW, RunStatus.COMPLETED):
        state.generation += 1
        state.open.clear()
        state.run.status, state.run.finished_at = RunStatus.RUNNING, None


def _start_again(course: Course, why: str) -> None:
    """Every step is released again, and its worker redoes only what failed or was never tried."""
    state = course.state
    if state.run.failure and state.run.failure.kind == "input":
        raise ConflictError("the run's input was refused; mend it and submit a new run")
    state.lanes = lanes.new_lanes(course.plan) if state.layout else []
    state.halts, state.run.progress = [], []
    state.ratings = None  # New answers need reviewing. With none, the same ratings come back.
    _new_generation(state, why)


def _new_generation(state: RunState, why: str) -> None:
    state.generation += 1
    state.open.clear()
    state.run.failure = None
    state.note(why)
    set_status(state, RunStatus.QUEUED, "run.queued")

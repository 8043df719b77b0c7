"""What users and reviewers can do to a run: cancel it, or start a new generation of its steps."""

from collections.abc import Collection

from evalbus_registry.runs import lanes
from evalbus_registry.runs.events import set_status
from evalbus_registry.runs.state import RunContext, RunState, beside_hybrid, judge_key, judges_in
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import ConflictError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.runs import RunAction, RunStatus
from evalbus_shared.domain.specs.evals import Budget
from evalbus_shared.domain.steps import FinishReview, Halt, Stage

_NOT_RESUMED = (RunStatus.COMPLETED, RunStatus.AWAITING_REVIEW)


def actions(state: RunState, is_published: bool) -> list[RunAction]:
    """What would not be refused now. A published benchmark's scoring cannot be changed."""
    status = state.run.status
    allowed: dict[RunAction, bool] = {
        "cancel": not status.is_final or (state.run.has_batches_going and not state.is_cancelled),
        "resume": status not in _NOT_RESUMED and not _was_refused(state),
        "retry": status.is_final and not _was_refused(state),
        "rescore": _can_be_rescored(state) and not is_published,
        "delete": not (status.is_active or state.board_result or state.run.has_batches_going),
    }
    return [action for action, is_allowed in allowed.items() if is_allowed]


def cancel(state: RunState, why: str) -> None:
    if state.run.status is RunStatus.CANCELLED:
        return
    if state.run.status.is_final:
        raise ConflictError(say("run.nothing_to_cancel", status=state.run.status.in_words))
    state.cut_steps_short()
    state.note(why)
    set_status(state, RunStatus.CANCELLED, "run.cancelled")


def resume(context: RunContext, actor: str, budget: Budget | None = None) -> None:
    """Steps under way hold the old budget, so an active run starts again for a new one."""
    run = context.state.run
    if run.status in _NOT_RESUMED:
        raise ConflictError(say("run.nothing_to_resume", status=run.status.in_words))
    has_same_caps = budget in (None, run.budget or Budget())
    run.budget = budget or run.budget
    if not (run.status.is_active and has_same_caps):
        _start_again(context, say("log.resumed", actor=actor))


def go_on_with_its_cap(context: RunContext) -> None:
    if not context.state.goes_on_with_its_cap:  # Someone was quicker.
        raise ConflictError(say("run.just_changed"))
    _start_again(context, say("quota.goes_on"))


def retry(context: RunContext, actor: str) -> None:
    status = context.state.run.status
    if status is RunStatus.PAUSED:
        raise ConflictError(say("run.paused"))
    if not status.is_final:
        raise ConflictError(say("run.retry_too_early", status=status.in_words))
    _start_again(context, say("log.retried", actor=actor))


def rescore(context: RunContext, plan: Plan, actor: str, restated: Collection[str] = ()) -> None:
    """Computes what is missing under `plan`, and every rule metric, since those are free.

    Each answer lane is at its end or stays halted, so no tested model is called. A judge that was
    halted is tried again only if the rescore `restated` its task's judges.
    """
    state, wanted = context.state, judges_in(plan)
    if not _can_be_rescored(state):
        raise ConflictError(say("run.rescore_too_early", status=state.run.status.in_words))

    def stands(halt: Halt) -> bool:
        if halt.is_scorers and not plan.models[halt.step.models[0]].endpoint:
            return False
        if halt.is_scorers:  # It stands for the answers that were never asked for.
            return state.answered.get(halt.step.models[0], 0) < context.layout.tasks[-1].chunks.stop
        if halt.kind == "budget" or halt.step.stage is not Stage.JUDGE:
            return True
        is_restated = plan.tasks[context.layout.task_of(halt.step.chunk)].name in restated
        return context.judge_of(halt.step) in wanted & state.reported_judges and not is_restated

    checkpoint = state.checkpoint
    halts = checkpoint.halts if checkpoint else state.halts
    state.halts = list(filter(stands, halts))
    if checkpoint:
        checkpoint.halts, state.stopped_at = list(state.halts), dict(checkpoint.stopped_at)
        # A halt closed its lane for the later tasks too.
        lifted = {halt.step.judge for halt in halts if not stands(halt)}
        checkpoint.settled -= {judge_key(n, id) for n in range(len(plan.tasks)) for id in lifted}
        checkpoint.settled -= checkpoint.beside_hybrid & (wanted - beside_hybrid(plan))
    state.lanes = lanes.new_lanes(plan)
    for model, chunks in state.answered.items():
        state.lanes[model].cursor = chunks
    state.run.progress = [each for each in state.run.progress if each.stage == "answer"]
    _new_generation(state, say("log.rescored", actor=actor))
    state.scoring = state.generation
    state.rescores += not wanted <= state.settled_judges


def take_ratings(state: RunState, request: FinishReview) -> None:
    is_awaited = state.run.status is RunStatus.AWAITING_REVIEW
    # Others are from before a retry. Its review step sends them again, if they cover its answers.
    are_current = is_awaited or state.has_open(Stage.REVIEW) or state.ratings is not None
    if request.number <= state.reviews_taken or not are_current:
        return
    state.note(say("log.second_review_in" if state.ratings else "log.reviews_in"))
    state.ratings, state.reviews_taken = request.ratings, request.number
    state.sent_back_to = []
    if is_awaited or _is_reported(state) or state.has_open(Stage.REPORT):
        state.generation += 1
        state.open.clear()
        state.cut_short.clear()
        state.run.status = RunStatus.RUNNING
        state.run.finished_at = state.run.failure = None


def _was_refused(state: RunState) -> bool:
    return state.run.failure is not None and state.run.failure.kind == "input"


def _can_be_rescored(state: RunState) -> bool:
    is_cut_short = state.run.status.is_final and state.generation == state.scoring > 0
    return _is_reported(state) or is_cut_short


def _is_reported(state: RunState) -> bool:
    """Whether the run rests with a report on all that it has done."""
    failure = state.run.failure
    was_halted = failure is not None and failure.kind == "endpoint"
    return was_halted or state.run.status in (RunStatus.COMPLETED, RunStatus.PAUSED)


def _start_again(context: RunContext, why: str) -> None:
    """Every step is released again, and its worker redoes only what failed or was never tried."""
    state = context.state
    if _was_refused(state):
        raise ConflictError(say("run.input_refused"))
    state.lanes = lanes.new_lanes(context.plan) if state.layout and not state.unversioned else []
    state.halts, state.run.progress, state.checkpoint = [], [], None
    state.ratings = None  # New answers need reviewing. With none, the same ratings come back.
    _new_generation(state, why)


def _new_generation(state: RunState, why: str) -> None:
    state.generation += 1
    state.restarted_at = now()
    state.open.clear()
    state.cut_short.clear()
    state.run.failure = None
    state.only_errors.clear()
    state.note(why)
    set_status(state, RunStatus.QUEUED, "run.queued")

"""How a run moves on when a step finishes, and how it ends."""

from evalbus_registry.runs import lanes
from evalbus_registry.runs.events import describe, set_status, tell, tell_progress
from evalbus_registry.runs.state import (
    BoardResult,
    Checkpoint,
    JudgeKey,
    RunContext,
    RunState,
    beside_hybrid,
    judges_in,
    lane_of,
)
from evalbus_shared.domain.base import now
from evalbus_shared.domain.events import BenchmarkNews
from evalbus_shared.domain.messages import say, shortened
from evalbus_shared.domain.runs import RunFailure, RunStatus
from evalbus_shared.domain.specs.webhooks import EventType
from evalbus_shared.domain.steps import Halt, Stage, StepId, StepResult


def advance(context: RunContext, max_calls: int) -> None:
    """Release whatever comes next. Doing it again releases nothing more."""
    state = context.state
    if not state.run.status.is_active:
        return
    if state.layout is None:
        if not state.open:
            state.release(StepId(stage=Stage.PREPARE))
        return
    if state.unversioned:
        return
    if state.run.status is RunStatus.QUEUED:
        _start(context)
    if state.has_open(Stage.REVIEW, Stage.REPORT):
        return
    lanes.release_ready_steps(context, max_calls)
    while _finish_prepared_steps(context):
        lanes.release_ready_steps(context, max_calls)
    if not state.open and not _ends_on_the_old_report(context):
        needs_review = state.run.reviewers and state.ratings is None and not state.halts
        state.release(StepId(stage=Stage.REVIEW if needs_review else Stage.REPORT))


def finish_step(context: RunContext, step: StepId, result: StepResult) -> None:
    state = context.state
    del state.open[str(step)]
    match step.stage:
        case Stage.PREPARE:
            state.layout = result.output
        case Stage.LOOK if result.stop:
            _stop_task(context, step.chunk)
        case Stage.ANSWER | Stage.SCORE | Stage.JUDGE:
            _count_chunk(context, step, result)
        case Stage.REVIEW if state.ratings is None:
            _await_review(state)
        case Stage.REPORT:
            _conclude(context, result)


def _finish_prepared_steps(context: RunContext) -> bool:
    """False if none is open."""
    results = [(step.id, context.prepared_result(step.id)) for step in context.state.open.values()]
    for step, result in results:
        if result:
            finish_step(context, step, result)
    return any(result for _, result in results)


def outcome(state: RunState) -> RunStatus:
    """What the run becomes once its report is written, unless that finds too many errors."""
    if state.budget_halt():
        return RunStatus.PAUSED
    return RunStatus.FAILED if state.halts else RunStatus.COMPLETED


def fail(state: RunState, failure: RunFailure) -> None:
    state.cut_steps_short()
    state.run.failure = failure
    state.note(say("log.failed", reason=failure.reason), "error")
    set_status(state, RunStatus.FAILED, "run.failed")


def _ends_on_the_old_report(context: RunContext) -> bool:
    """Ends the run if a judge that a rescore brought came to nothing, and says whether it did."""
    state, judges = context.state, judges_in(context.plan)
    new = judges - state.reported_judges
    if state.report is None or not new:
        return False
    halted = {halt.step.judge for halt in state.halts if halt.step.stage is Stage.JUDGE}
    is_halted = state.budget_halt() or any(key.partition("/")[2] in halted for key in new)
    has_replaced = not state.reported_judges <= judges
    errors = list(filter(None, state.only_errors.values()))
    if not (is_halted or (has_replaced and errors)):
        return False
    state.note(say("log.report_stays", revision=state.run.revision))
    _remember_answers(context)
    if is_halted:
        _stop_short(context)
    else:
        reason = say("log.judge_gave_only_errors", error=errors[0])
        fail(state, RunFailure(kind="endpoint", reason=reason))
    return True


def _start(context: RunContext) -> None:
    state = context.state
    if not state.lanes:
        for task, layout in zip(context.plan.tasks, context.layout.tasks, strict=True):
            state.note(
                say("log.samples", task=task.name, samples=layout.samples, dataset=task.dataset)
            )
            if layout.columns:
                read = [say("log.column", field=f, column=c) for f, c in layout.columns.items()]
                state.note(say("log.columns", task=task.name, columns=read))
            for note in [*task.all_notes(), *layout.notes]:
                state.note(say("log.of_task", task=task.name, note=note), "warning")
        state.lanes = lanes.new_lanes(context.plan)
    lanes.count_totals(context)
    set_status(state, RunStatus.RUNNING, "run.started")


def _count_chunk(context: RunContext, step: StepId, result: StepResult) -> None:
    state = context.state
    progress = next(each for each in state.run.progress if each.stage == step.stage)
    whole = context.layout.size_of(step.chunk) * context.plan.repeats
    progress.done += whole if result.records is None else result.records
    if step.stage is Stage.SCORE:  # A halted chunk has fewer answers to score than samples.
        progress.done = min(progress.done, state.run.progress[0].done)
    progress.errors += result.errors
    if result.errors:
        _note_first_error(context, step, result.first_error or say("log.see_the_samples"))
    if step.stage is Stage.JUDGE and state.report:
        _watch_new_judge(state, context.judge_of(step), result)
    if result.halt:
        _halt(context, result.halt)
    tell_progress(state)


def _watch_new_judge(state: RunState, judge: JudgeKey, result: StepResult) -> None:
    if judge in state.reported_judges:
        return
    if result.good != 0:
        state.only_errors[judge] = None
    elif result.first_error:
        state.only_errors.setdefault(judge, shortened(result.first_error, 500))


def _note_first_error(context: RunContext, step: StepId, error: str) -> None:
    opening = say("log.some_failed", doing=describe(context, step))
    if not context.state.has_noted(opening):
        context.state.note(say("log.first_error", opening=opening, cause=error), "warning")


def _halt(context: RunContext, halt: Halt) -> None:
    state = context.state
    if _scope(halt) in map(_scope, state.halts):
        return
    state.halts.append(halt)
    for step in state.open.values():
        step.wakes_at = step.wakes_at and now()  # It may have to halt too.
    if halt.kind == "budget":
        state.note(say("log.no_more_calls", reason=halt.reason), "warning")
    else:
        state.note(say("log.halted", what=_explain(context, halt)), "error")


def _scope(halt: Halt) -> object:
    """The lane that a halt closes. A spent budget closes them all."""
    return None if halt.kind == "budget" else lane_of(halt.step)


def _explain(context: RunContext, halt: Halt) -> str:
    return say("log.stopped", doing=describe(context, halt.step), reason=halt.reason)


def _stop_task(context: RunContext, last_chunk: int) -> None:
    state = context.state
    number = context.layout.task_of(last_chunk)
    task = context.layout.tasks[number]
    left_out = range(last_chunk + 1, task.chunks.stop)
    state.stopped_at[number] = left_out.start
    state.open = {key: step for key, step in state.open.items() if step.id.chunk not in left_out}
    for lane in state.lanes:
        lane.waiting = [place for place in lane.waiting if place // lane.width not in left_out]
    lanes.count_totals(context)
    seen = sum(task.chunk_sizes[: left_out.start - task.first_chunk])
    name = context.plan.tasks[number].name
    state.note(say("log.stop_rule_met", task=name, seen=seen, samples=task.samples))


def _await_review(state: RunState) -> None:
    # A partial report from before would tell the reviewers which model said what.
    state.report, state.run.summary, state.run.revision = None, None, 0
    state.earlier_reports.clear()
    state.note(say("log.awaiting_review", reviewers=state.run.reviewers))
    set_status(state, RunStatus.AWAITING_REVIEW, "run.awaiting_review")


def _conclude(context: RunContext, result: StepResult) -> None:
    state = context.state
    if state.report:
        state.earlier_reports[state.run.revision] = state.report
    state.report, state.reported_judges = result.output, judges_in(context.plan)
    state.checkpoint = Checkpoint(
        settled=state.reported_judges,
        beside_hybrid=beside_hybrid(context.plan),
        halts=state.halts,
        stopped_at=state.stopped_at,
    )
    state.asked = context.asked()
    state.reports_made += 1
    state.run.revision = state.reports_made
    state.run.summary = result.summary
    _remember_answers(context)
    if state.halts:
        _stop_short(context)
    elif result.failure:
        fail(state, RunFailure(kind="endpoint", reason=result.failure))
    else:
        _complete(context, result.output)


def _remember_answers(context: RunContext) -> None:
    state = context.state
    for model, lane in enumerate(state.lanes[: len(context.plan.models)]):
        state.answered[model] = max(lane.cursor, state.answered.get(model, 0))


def _stop_short(context: RunContext) -> None:
    state = context.state
    if halt := state.budget_halt():
        # A monitor's window has passed by then.
        state.awaits_cap = halt.is_monthly and not state.is_a_window
        if state.awaits_cap:
            state.note(say("quota.paused_for_now"))
        else:
            state.note(say("quota.paused") if halt.is_monthly else say("log.paused"))
        set_status(state, RunStatus.PAUSED, "run.paused")
    else:
        reason = say(
            "common.clauses", clauses=[_explain(context, halt) for halt in state.halts[:5]]
        )
        fail(state, RunFailure(kind="endpoint", reason=reason))


def _complete(context: RunContext, report: str) -> None:
    state = context.state
    state.run.on_leaderboard = bool(state.entries)
    state.note(say("log.revised") if state.has_completed else say("log.completed"))
    event: EventType = "run.revised" if state.has_completed else "run.completed"
    set_status(state, RunStatus.COMPLETED, event)
    state.has_completed = True
    if state.entries and state.run.benchmark:
        # A judge may say something else each time, so asking it again is another attempt.
        attempts = 1 + state.rescores if judges_in(context.plan) else 1
        state.board_result = BoardResult(report=report, finished_at=now(), attempts=attempts)
        about = BenchmarkNews(benchmark=state.run.benchmark, run=state.run.id)
        tell(state, "leaderboard.changed", about)

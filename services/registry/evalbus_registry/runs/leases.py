"""Which worker holds an open step, and what happens when it lets go."""

from datetime import datetime, timedelta

from evalbus_registry.runs import lifecycle
from evalbus_registry.runs.events import describe, tell_progress
from evalbus_registry.runs.stages import STAGES
from evalbus_registry.runs.state import OpenStep, RunContext, RunState
from evalbus_shared.domain.base import now
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.runs import RunFailure
from evalbus_shared.domain.steps import QUEUES, FinishStep, HeldStep, ReturnStep, Stage, Ticket

MOST_FAILURES = 5


def claim(context: RunContext, ticket: Ticket, worker: str, lease: timedelta) -> bool:
    step = context.state.open_step(ticket)
    if step is None or step.wakes_at:
        return False
    if step.worker not in (None, worker):
        if not _has_lapsed(step):
            return False
        _count_failure(context, step, say("log.worker_lost"))
        if not context.state.run.status.is_active:
            return False
    step.worker, step.held_until = worker, now() + lease
    step.issued_at = step.issued_at or now()
    return True


def starts_without_a_lease(step: OpenStep) -> bool:
    """Its first heartbeat takes one, so a quick step costs no write.

    That is only for a first try, so that a step that kills its workers still runs out of tries.
    """
    return STAGES[step.id.stage].is_free and step.worker is None and not step.is_reissued


def hand_on(context: RunContext, request: FinishStep, lease: timedelta) -> None:
    """Gives a worker that offers to go on one new step of its own queue."""
    state, queue = context.state, QUEUES[request.ticket.step.stage]
    if request.offer is None:
        return
    for step in state.open.values():
        if step.issued_at is None and QUEUES[step.id.stage] == queue:
            claim(context, state.ticket(step.id), request.offer, lease)
            return


def renew(context: RunContext, held: HeldStep, worker: str, lease: timedelta) -> bool:
    """A worker that was only slow keeps its step, unless another has taken it since."""
    context.state.count_cut_short(held.ticket, held.done)
    step = context.state.open_step(held.ticket)
    if step is None or step.wakes_at or step.worker not in (None, worker):
        return False
    step.worker, step.held_until = worker, now() + lease
    step.all_started, step.trouble = held.all_started, held.trouble
    if held.done != step.done:
        step.done = held.done
        tell_progress(context.state)
    if held.waits_for:
        context.state.note_once(_held_up(held.waits_for), "warning")
    return True


def count_late_result(context: RunContext, request: FinishStep) -> None:
    """It is not accepted, but its replies stay in the journal."""
    whole = context.layout.size_of(request.ticket.step.chunk) * context.plan.repeats
    made = request.result.records
    context.state.count_cut_short(request.ticket, whole if made is None else made)


def needs_renewal(state: RunState, held: HeldStep, worker: str, lease: timedelta) -> bool:
    """Not while the heartbeat has no news, and half of the lease is left."""
    step = state.open_step(held.ticket)
    if step is None or step.worker != worker or step.held_until is None:
        return True
    has_news = (held.done, held.all_started) != (step.done, step.all_started)
    has_news |= held.trouble != step.trouble
    has_news |= held.waits_for is not None and not state.has_noted(_held_up(held.waits_for))
    return has_news or step.held_until - now() < lease / 2


def take_back(context: RunContext, request: ReturnStep) -> None:
    step = context.state.open_step(request.ticket)
    if step is None or not (step.worker == request.worker or starts_without_a_lease(step)):
        return
    if request.kind == "interruption":
        make_due(step)
    elif request.kind in ("sleep", "batch"):
        _put_to_sleep(context.state, step, request)
    elif request.kind == "input" and step.id.stage is Stage.PREPARE:
        lifecycle.fail(context.state, RunFailure(kind="input", reason=request.reason))
    else:
        _count_failure(context, step, request.reason)


def reissue_lost(context: RunContext, queued_since: dict[str, datetime], lease: timedelta) -> None:
    """Make due each step that no live worker holds and no queue has.

    Queues keep their order, so a step issued well before its queue's oldest message is not in it.
    """
    for step in list(context.state.open.values()):
        if not context.state.run.status.is_active:
            return
        if _is_lost(step, queued_since, lease):
            if step.worker:
                _count_failure(context, step, say("log.worker_lost"))
            else:
                make_due(step)
    if message := _why_queued(context.state, lease):
        context.state.note_once(message, "warning")


def needs_recovery(state: RunState, queued_since: dict[str, datetime], lease: timedelta) -> bool:
    if (message := _why_queued(state, lease)) and not state.has_noted(message):
        return True
    if any(step.wakes_at and step.wakes_at <= now() for step in state.open.values()):
        return True  # Any change of the run queues it.
    return any(_is_lost(step, queued_since, lease) for step in state.open.values())


def make_due(step: OpenStep) -> None:
    step.issued_at = step.worker = step.held_until = step.trouble = None
    step.all_started, step.done, step.is_reissued = False, 0, True


def _put_to_sleep(state: RunState, step: OpenStep, request: ReturnStep) -> None:
    assert request.until, "a step sleeps until some time"
    make_due(step)
    step.wakes_at, step.done = request.until, request.done
    step.awaits_batch, step.awaits = request.kind == "batch", request.awaits
    # It leaves its place in the window, unless the next step would only lack a worker too.
    step.all_started = not step.awaits
    if not step.awaits_batch:
        asleep = say("call.asleep", time=f"{request.until:%F %T}", cause=request.reason)
        step.trouble = request.reason if step.awaits else asleep
        state.note_once(_held_up(request.reason), "warning")


def _is_lost(step: OpenStep, queued_since: dict[str, datetime], lease: timedelta) -> bool:
    if step.wakes_at:
        return False
    if step.worker:
        return _has_lapsed(step)
    return not step.issued_at or step.issued_at + lease < queued_since[QUEUES[step.id.stage]]


def _why_queued(state: RunState, lease: timedelta) -> str | None:
    """Only when nobody has worked on the run for a while."""
    steps = [step for step in state.open.values() if step.wakes_at is None]
    if any(step.worker or not step.issued_at or now() - step.issued_at < lease for step in steps):
        return None
    return _held_up(say("log.no_free_worker", service=QUEUES[steps[0].id.stage])) if steps else None


def _held_up(cause: str) -> str:
    return say("log.waits", cause=cause)


def _has_lapsed(step: OpenStep) -> bool:
    return step.held_until is None or step.held_until < now()


def _count_failure(context: RunContext, step: OpenStep, cause: str) -> None:
    step.failures += 1
    make_due(step)
    doing = describe(context, step.id)
    if step.failures >= MOST_FAILURES:
        reason = say("log.step_failed", doing=doing, failures=step.failures, cause=cause)
        lifecycle.fail(context.state, RunFailure(kind="internal", reason=reason))
    else:
        context.state.note(say("log.trying_again", doing=doing, cause=cause), "warning")

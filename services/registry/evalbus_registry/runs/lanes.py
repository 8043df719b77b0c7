"""Which chunk steps to release next.

A run's work is split into lanes, each a cursor over the chunks. So the state, and the work of one
decision, depend on the number of models and on the window, never on the number of samples.
"""

from collections import defaultdict
from dataclasses import dataclass

from evalbus_registry.runs.stages import STAGES
from evalbus_registry.runs.state import Lane, RunContext, judge_key
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.runs import StageProgress
from evalbus_shared.domain.steps import Stage, StepId

# Steps that call no endpoint: enough to keep many scorers busy, few enough to let other runs in.
_LOCAL_WINDOW = 16
# One step being started and one behind it, however low the concurrency.
_LEAST_CALL_WINDOW = 2
# With a `stop` rule: the chunk being looked at, and the next.
_LEAST_LOOKAHEAD = 2


def new_lanes(plan: Plan) -> list[Lane]:
    """The answer lanes come first, in the order of the plan's models."""
    lanes = []
    for stage, rules in STAGES.items():
        subjects = (subject for task in plan.tasks for subject in rules.subjects_in(plan, task))
        lanes += [Lane(stage=stage, **subject._asdict()) for subject in dict.fromkeys(subjects)]
    return lanes


def has_work_in(plan: Plan, lane: Lane, task_number: int) -> bool:
    subjects = STAGES[lane.stage].subjects_in(plan, plan.tasks[task_number])
    return (lane.models, lane.judge) in subjects


def _has_work_to_do(context: RunContext, lane: Lane, task: int) -> bool:
    is_settled = judge_key(task, lane.judge) in context.state.settled_judges
    return not is_settled and has_work_in(context.plan, lane, task)


def count_totals(context: RunContext) -> None:
    """Set how many samples each stage has to get through."""
    state = context.state
    totals: dict[Stage, int] = defaultdict(int)
    for number, task in enumerate(context.layout.tasks):
        end = state.stopped_at.get(number, task.chunks.stop)
        samples = sum(task.chunk_sizes[: end - task.first_chunk]) * context.plan.repeats
        for lane in state.lanes:
            if lane.stage is not Stage.LOOK and _has_work_to_do(context, lane, number):
                totals[lane.stage] += samples
    before = {Stage(progress.stage): progress for progress in state.run.progress}
    state.run.progress = []
    for stage in sorted(totals, key=list(Stage).index):
        progress = before.get(stage) or StageProgress.model_validate({"stage": stage.value})
        progress.total = totals[stage]
        state.run.progress.append(progress)


def inputs_of(context: RunContext, step: StepId) -> list[StepId]:
    """The steps whose outputs this step reads."""
    if STAGES[step.stage].scores_answers:
        return [StepId(stage=Stage.ANSWER, chunk=step.chunk, models=(m,)) for m in step.models]
    if step.stage is not Stage.LOOK:
        return []
    inputs = steps_over(context, step.chunk)
    if step.chunk > context.layout.tasks[context.layout.task_of(step.chunk)].first_chunk:
        inputs.append(StepId(stage=Stage.LOOK, chunk=step.chunk - 1))
    return inputs


def steps_over(context: RunContext, chunk: int) -> list[StepId]:
    """All that answer, score or judge the chunk."""
    task = context.layout.task_of(chunk)
    lanes = (lane for lane in context.state.lanes if has_work_in(context.plan, lane, task))
    return [lane.step(chunk) for lane in lanes if lane.stage is not Stage.LOOK]


def is_whole(context: RunContext, chunk: int) -> bool:
    return all(map(_Scheduler(context, max_calls=0).is_finished, steps_over(context, chunk)))


def release_ready_steps(context: RunContext, max_calls: int) -> None:
    _Scheduler(context, max_calls).release()


@dataclass
class _Load:
    """The open steps of one endpoint or stage that still have work to start."""

    steps: int = 0
    calls: int = 0


class _Scheduler:
    def __init__(self, context: RunContext, max_calls: int) -> None:
        self._context = context
        self._state = context.state
        self._plan = context.plan
        self._layout = context.layout
        self._max_calls = max_calls
        self._lanes = {(lane.stage, lane.models, lane.judge): lane for lane in context.state.lanes}
        self._loads: dict[str, _Load] = defaultdict(_Load)
        for step in context.state.open.values():
            # A step that only waits for its slowest answers leaves the endpoint room for another.
            if not step.all_started:
                self._count(step.id)

    def release(self) -> None:
        """One step per lane and round, the lane furthest behind first, until none fits."""
        moved = True
        while moved:
            moved = False
            for lane in sorted(self._state.lanes, key=lambda lane: lane.cursor):
                cursor = lane.cursor
                moved |= self._release_one(lane) or lane.cursor != cursor

    def _release_one(self, lane: Lane) -> bool:
        chunk = self._next_ready(lane)
        if chunk is None:
            return False
        step = lane.step(chunk)
        if self._is_halted(step) or not self._fits_the_window(step):
            return False
        if self._is_too_far_ahead(step) or self._waits_for_its_turn(step):
            return False
        if chunk in lane.waiting:
            lane.waiting.remove(chunk)
        else:
            lane.cursor += 1
        self._state.release(step)
        self._count(step)
        return True

    def _next_ready(self, lane: Lane) -> int | None:
        """Moves the cursor past chunks that are not for this lane, or whose answers are slow."""
        for chunk in lane.waiting:
            if all(map(self.is_finished, inputs_of(self._context, lane.step(chunk)))):
                return chunk
        while lane.cursor < self._layout.tasks[-1].chunks.stop:
            task = self._layout.task_of(lane.cursor)
            if self._passes_over(lane, task):
                lane.cursor = self._layout.tasks[task].chunks.stop
                continue
            inputs = inputs_of(self._context, lane.step(lane.cursor))
            if all(map(self.is_finished, inputs)):
                return lane.cursor
            if lane.stage is Stage.LOOK or not all(map(self._is_reached, inputs)):
                return None
            lane.waiting.append(lane.cursor)
            lane.cursor += 1
        return None

    def _passes_over(self, lane: Lane, task: int) -> bool:
        end = self._state.stopped_at.get(task)
        if end is not None and (lane.stage is Stage.LOOK or lane.cursor >= end):
            return True
        return not _has_work_to_do(self._context, lane, task)

    def _is_reached(self, step: StepId) -> bool:
        return step.chunk < self._lanes[step.lane].cursor

    def is_finished(self, step: StepId) -> bool:
        waiting = self._lanes[step.lane].waiting
        is_released = self._is_reached(step) and step.chunk not in waiting
        return is_released and str(step) not in self._state.open

    def _is_halted(self, step: StepId) -> bool:
        halts = self._state.halts
        if step.stage is Stage.LOOK:
            return bool(halts)  # A chunk with calls left unmade is not a fair sample.
        if any(halt.kind == "budget" for halt in halts):
            return self._endpoint(step) is not None
        return any(halt.step.lane == step.lane for halt in halts)

    def _fits_the_window(self, step: StepId) -> bool:
        endpoint = self._endpoint(step)
        if endpoint is None:
            return self._loads[step.stage].steps < _LOCAL_WINDOW
        load = self._loads[endpoint.pool]
        return load.steps < _LEAST_CALL_WINDOW or load.calls < 2 * endpoint.limits.concurrency

    def _is_too_far_ahead(self, step: StepId) -> bool:
        """Calls made far beyond the last look would be wasted if the `stop` rule is met."""
        looks = self._lanes.get((Stage.LOOK, (), ""))
        if looks is None or step.stage is not Stage.ANSWER or self._state.halts:
            return False
        looking = str(looks.step(looks.cursor - 1)) in self._state.open
        first_unseen = looks.cursor - 1 if looking else looks.cursor
        if step.chunk < first_unseen + _LEAST_LOOKAHEAD:
            return False
        endpoint = self._endpoint(step)
        ahead = sum(map(self._layout.size_of, range(first_unseen + _LEAST_LOOKAHEAD, step.chunk)))
        return ahead >= 2 * (endpoint.limits.concurrency if endpoint else 1)

    def _waits_for_its_turn(self, step: StepId) -> bool:
        """In a load sweep, for the variants before it."""
        after = self._plan.models[step.models[0]].after if step.stage is Stage.ANSWER else None
        if after is None:
            return False
        lane = self._lanes[Stage.ANSWER, (after,), ""]
        upcoming = lane.step(lane.cursor)
        has_more = lane.cursor < self._layout.tasks[-1].chunks.stop
        is_open = any(each.id.lane == upcoming.lane for each in self._state.open.values())
        return is_open or (has_more and not self._is_halted(upcoming))

    def _count(self, step: StepId) -> None:
        endpoint = self._endpoint(step)
        load = self._loads[endpoint.pool if endpoint else step.stage]
        load.steps += 1
        if endpoint:
            # One process holds the step, so it fills no more of the endpoint than a process can.
            calls = self._layout.size_of(step.chunk) * self._plan.repeats * step.calls_per_record
            load.calls += min(calls, self._max_calls)

    def _endpoint(self, step: StepId) -> Endpoint | None:
        return self._plan.endpoint_for(step, self._layout)

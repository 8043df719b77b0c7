"""Which chunk steps to release next.

A run's work is split into lanes, each a cursor over the chunks. So the state, and the work of one
decision, depend on the numbers of models and judges and on the window. They never depend on the
number of samples, nor on that of the pairs which are compared.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from evalbus_registry.runs.stages import STAGES
from evalbus_registry.runs.state import Lane, LaneKey, RunContext, judge_key, lane_of
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.plan import Plan, PlannedJudge
from evalbus_shared.domain.runs import CalledKind, StageProgress
from evalbus_shared.domain.steps import Stage, StepId

# Steps that call no endpoint: enough to keep many scorers busy, few enough to let other runs in.
_LOCAL_WINDOW = 16
# Steps whose calls go in batches. Each stays open until its batch has ended, and the run has all.
_BATCH_WINDOW = 1000
# One step being started and one behind it, however low the concurrency.
_LEAST_CALL_WINDOW = 2
# With a `stop` rule: the chunk being looked at, and the next.
_LEAST_LOOKAHEAD = 2
# Of a lane's steps. One slow answer holds up each pair that it is in.
_MOST_WAITING = 100

_LOOKS: LaneKey = (Stage.LOOK, (), "")


def new_lanes(plan: Plan) -> list[Lane]:
    """The answer lanes come first, in the order of the plan's models."""
    lanes = []
    for stage, rules in STAGES.items():
        if rules.has_lane_per_model and any(rules.works_on(plan, task) for task in plan.tasks):
            lanes += [Lane(stage=stage, models=(number,)) for number in range(len(plan.models))]
    for judge in {judge.id: judge for task in plan.tasks for judge in task.called_scorers}.values():
        if width := len(plan.seen_by(judge)):
            lanes.append(Lane(stage=Stage.JUDGE, judge=judge.id, width=width))
    if any(STAGES[Stage.LOOK].works_on(plan, task) for task in plan.tasks):
        lanes.append(Lane(stage=Stage.LOOK))
    return lanes


def has_work_in(plan: Plan, lane: Lane, task_number: int) -> bool:
    task = plan.tasks[task_number]
    if lane.judge:
        return task.scorer_with(lane.judge) is not None
    return STAGES[lane.stage].works_on(plan, task)


def _has_work_to_do(context: RunContext, lane: Lane, task: int) -> bool:
    is_settled = lane.judge and judge_key(task, lane.judge) in context.state.settled_judges
    return not is_settled and has_work_in(context.plan, lane, task)


def _models_of_steps(plan: Plan, lane: Lane, task_number: int) -> list[tuple[int, ...]]:
    """Of each step that the lane has in one chunk."""
    judge = plan.tasks[task_number].scorer_with(lane.judge) if lane.judge else None
    return plan.seen_by(judge) if judge else [lane.models]


def count_totals(context: RunContext) -> None:
    """Set how many samples each stage has to get through."""
    state = context.state
    totals: dict[Stage, int] = defaultdict(int)
    for number, samples in enumerate(context.asked()):
        for lane in state.lanes:
            if lane.stage is not Stage.LOOK and _has_work_to_do(context, lane, number):
                totals[lane.stage] += samples * context.plan.repeats * lane.width
    before = {Stage(progress.stage): progress for progress in state.run.progress}
    state.run.progress = []
    for stage in sorted(totals, key=list(Stage).index):
        progress = before.get(stage) or StageProgress.model_validate({"stage": stage.value})
        progress.total = totals[stage]
        if stage is Stage.JUDGE:
            progress.scored_by = _kinds_called(context)
        state.run.progress.append(progress)


def _kinds_called(context: RunContext) -> list[CalledKind]:
    kinds: set[CalledKind] = set()
    for number, task in enumerate(context.plan.tasks):
        for scorer in task.called_scorers:
            if judge_key(number, scorer.id) in context.state.settled_judges:
                continue
            if isinstance(scorer, PlannedJudge):
                kinds.add("judge")
            else:
                kinds.add("function" if scorer.endpoint.function else "url")
    return sorted(kinds, key=get_args(CalledKind).index)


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
    return [
        StepId(stage=lane.stage, chunk=chunk, models=models, judge=lane.judge)
        for lane in context.state.lanes
        if lane.stage is not Stage.LOOK and has_work_in(context.plan, lane, task)
        for models in _models_of_steps(context.plan, lane, task)
    ]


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
        self._state = state = context.state
        self._plan = context.plan
        self._layout = context.layout
        self._max_calls = max_calls
        self._end = context.layout.tasks[-1].chunks.stop
        self._lanes = {lane.key: lane for lane in state.lanes}
        self._halted = {lane_of(halt.step) for halt in state.halts}
        self._is_out_of_budget = state.budget_halt() is not None
        self._models_of_steps: dict[LaneKey, list[tuple[int, ...]]] = {}
        self._open_chunks: dict[LaneKey, set[int]] = defaultdict(set)
        for step in state.open.values():
            self._open_chunks[lane_of(step.id)].add(step.id.chunk)

    @cached_property
    def _loads(self) -> dict[str, _Load]:
        loads: dict[str, _Load] = defaultdict(_Load)
        for step in self._state.open.values():
            # A step that only waits for its slowest answers leaves the endpoint room for another.
            if not step.all_started or step.awaits_batch:
                self._count(loads, step.id)
        return loads

    def release(self) -> None:
        """One step per lane and round, the lane furthest behind first, until none fits."""
        going = [lane for lane in self._state.lanes if lane.waiting or lane.chunk < self._end]
        moved = True
        while moved:
            moved = False
            for lane in sorted(going, key=lambda lane: lane.chunk):
                cursor = lane.cursor
                moved |= self._release_one(lane) or lane.cursor != cursor

    def _is_whole(self, chunk: int) -> bool:
        task = self._layout.task_of(chunk)
        return all(
            self._has_finished(lane, chunk)
            for lane in self._state.lanes
            if lane.stage is not Stage.LOOK and has_work_in(self._plan, lane, task)
        )

    def _release_one(self, lane: Lane) -> bool:
        place = self._next_ready(lane)
        if place is None:
            return False
        chunk, models = self._at(lane, place)
        step = StepId(stage=lane.stage, chunk=chunk, models=models, judge=lane.judge)
        if self._is_halted(step) or not self._fits_the_window(step):
            return False
        if self._is_too_far_ahead(step) or self._waits_for_its_turn(step):
            return False
        if place == lane.cursor:
            lane.cursor += 1
        else:
            lane.waiting.remove(place)
        self._count(self._loads, step)
        self._state.release(step)
        self._open_chunks[lane.key].add(chunk)
        return True

    def _at(self, lane: Lane, place: int) -> tuple[int, tuple[int, ...]]:
        """The chunk and the models of one of the lane's steps."""
        chunk, number = divmod(place, lane.width)
        if lane.key not in self._models_of_steps:
            task = self._layout.task_of(chunk)
            self._models_of_steps[lane.key] = _models_of_steps(self._plan, lane, task)
        return chunk, self._models_of_steps[lane.key][number]

    def _next_ready(self, lane: Lane) -> int | None:
        """Moves the cursor past steps that are not for this lane, or whose answers are slow."""
        for place in lane.waiting:
            if self._has_inputs(lane, *self._at(lane, place)):
                return place
        while (chunk := lane.chunk) < self._end:
            task = self._layout.task_of(chunk)
            if self._passes_over(lane, task):
                lane.cursor = self._layout.tasks[task].chunks.stop * lane.width
                continue
            _, models = self._at(lane, lane.cursor)
            if self._has_inputs(lane, chunk, models):
                return lane.cursor
            unasked = [each for each in self._answer_lanes(models) if each.cursor <= chunk]
            if not any(each.key in self._halted for each in unasked):  # Else it never has them.
                if unasked or lane.stage is Stage.LOOK or len(lane.waiting) >= _MOST_WAITING:
                    return None
                lane.waiting.append(lane.cursor)
            lane.cursor += 1
        return None

    def _passes_over(self, lane: Lane, task: int) -> bool:
        end = self._state.stopped_at.get(task)
        if end is not None and (lane.stage is Stage.LOOK or lane.chunk >= end):
            return True
        return not _has_work_to_do(self._context, lane, task)

    def _has_inputs(self, lane: Lane, chunk: int, models: tuple[int, ...]) -> bool:
        if lane.stage is Stage.LOOK:
            is_first = chunk == self._layout.tasks[self._layout.task_of(chunk)].first_chunk
            return (is_first or self._has_finished(lane, chunk - 1)) and self._is_whole(chunk)
        if not STAGES[lane.stage].scores_answers:
            return True
        return all(self._has_finished(each, chunk) for each in self._answer_lanes(models))

    def _answer_lanes(self, models: tuple[int, ...]) -> list[Lane]:
        return [self._state.lanes[model] for model in models]

    def _has_finished(self, lane: Lane, chunk: int) -> bool:
        if lane.chunk <= chunk or chunk in self._open_chunks[lane.key]:
            return False
        return all(place // lane.width != chunk for place in lane.waiting)

    def _is_halted(self, step: StepId) -> bool:
        if step.stage is Stage.LOOK:
            return bool(self._halted)  # A chunk with calls left unmade is not a fair sample.
        if self._is_out_of_budget:
            return self._endpoint(step) is not None
        return lane_of(step) in self._halted

    def _fits_the_window(self, step: StepId) -> bool:
        endpoint = self._endpoint(step)
        if endpoint is None:
            return self._loads[step.stage].steps < _LOCAL_WINDOW
        if endpoint.batch:
            return self._loads[f"{step.stage} batches"].steps < _BATCH_WINDOW
        load = self._loads[endpoint.pool]
        return load.steps < _LEAST_CALL_WINDOW or load.calls < 2 * endpoint.limits.concurrency

    def _is_too_far_ahead(self, step: StepId) -> bool:
        """Calls made far beyond the last look would be wasted if the `stop` rule is met."""
        looks = self._lanes.get(_LOOKS)
        if looks is None or step.stage is not Stage.ANSWER or self._halted:
            return False
        looking = looks.cursor - 1 in self._open_chunks[_LOOKS]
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
        lane = self._state.lanes[after]
        upcoming = StepId(stage=Stage.ANSWER, chunk=lane.cursor, models=lane.models)
        has_more = lane.cursor < self._end and not self._is_halted(upcoming)
        return has_more or bool(self._open_chunks[lane.key])

    def _count(self, loads: dict[str, _Load], step: StepId) -> None:
        endpoint = self._endpoint(step)
        if endpoint and endpoint.batch:
            loads[f"{step.stage} batches"].steps += 1
            return
        load = loads[endpoint.pool if endpoint else step.stage]
        load.steps += 1
        if endpoint:
            # One process holds the step, so it fills no more of the endpoint than a process can.
            calls = self._layout.size_of(step.chunk) * self._plan.repeats * step.calls_per_record
            load.calls += min(calls, self._max_calls)

    def _endpoint(self, step: StepId) -> Endpoint | None:
        return self._plan.endpoint_for(step, self._layout)

"""How the registry treats each stage of a run. A new stage is a row of `STAGES` and of log.toml."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from evalbus_shared.domain.figures import may_give
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.steps import Stage


class Subject(NamedTuple):
    """What one lane is about: a model, a compared pair or the whole task, and the judge's id."""

    models: tuple[int, ...] = ()
    judge: str = ""


@dataclass(frozen=True)
class StageRules:
    """A stage without `subjects` has one step for the run."""

    subjects: Callable[[Plan, PlannedTask], list[Subject]] | None = None
    scores_answers: bool = False  # so it reads its models' answers
    keeps_good_records: bool = False  # so it gets its own output of an earlier generation
    needs_manifest: bool = False

    def subjects_in(self, plan: Plan, task: PlannedTask) -> list[Subject]:
        return self.subjects(plan, task) if self.subjects else []


def _every_model(plan: Plan, task: PlannedTask) -> list[Subject]:
    return [Subject((number,)) for number in range(len(plan.models))]


def _scored_by_rule(plan: Plan, task: PlannedTask) -> list[Subject]:
    return _every_model(plan, task) if task.metrics else []


def _judged(plan: Plan, task: PlannedTask) -> list[Subject]:
    return [Subject(each, judge.id) for judge in task.judges for each in plan.seen_by(judge)]


def _watched(plan: Plan, task: PlannedTask) -> list[Subject]:
    return [Subject()] if plan.stop and may_give(task, plan.stop.figure) else []


STAGES = {
    Stage.PREPARE: StageRules(),
    Stage.ANSWER: StageRules(_every_model, keeps_good_records=True),
    Stage.SCORE: StageRules(_scored_by_rule, scores_answers=True),
    Stage.JUDGE: StageRules(
        _judged,
        scores_answers=True,
        keeps_good_records=True,
    ),
    Stage.LOOK: StageRules(_watched),
    Stage.REVIEW: StageRules(needs_manifest=True),
    Stage.REPORT: StageRules(needs_manifest=True),
}

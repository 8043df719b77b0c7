"""The form for a rescore. It starts from the judges as the run froze them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, JsonValue

from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.places import ControlError, leaves, name_of
from evalbus_gateway.console.scorer_rows import as_rows
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.evals import RescoreSpec, TaskRescore
from evalbus_shared.domain.specs.judging import AnyJudgeSpec, RubricSpec, judges_in
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import TaskSpec

_SCORING = ("metrics", "judge", "judges")
_NOT_FROZEN = {"description", "kind", "prompt", "adapter"}


class Change(NamedTuple):
    key: str
    before: JsonValue
    now: JsonValue


@dataclass(frozen=True)
class Edit:
    """How a registered rubric or judge's model differs from what the run has of it."""

    name: str
    is_rubric: bool
    changes: list[Change]


@dataclass(frozen=True)
class Scoring:
    """In `tasks`, a name stands for what the run has. What was edited since is written out."""

    tasks: list[TaskSpec]
    edits: list[Edit]

    @classmethod
    def of(
        cls,
        frozen: list[TaskSpec],
        named: list[TaskSpec],
        rubrics: Sequence[BaseModel],
        models: Sequence[BaseModel],
    ) -> "Scoring":
        """The run's tasks as they were `frozen` and by name, and what is registered now."""
        tasks, edits = [], {}
        for own, by_name in zip(frozen, named, strict=True):
            task = own.model_copy(update={"metrics": by_name.metrics}, deep=True)
            for judge, other in zip(_judges_of(task), _judges_of(by_name), strict=True):
                found = (*_rubric_edit(judge, other, rubrics), *_model_edits(judge, other, models))
                for edit in found:
                    edits[edit.name, edit.is_rubric] = edit
            tasks.append(task)
        return cls(tasks, list(edits.values()))

    def form(self) -> Form:
        keys = {"name", *_SCORING}
        tasks = [t.model_dump(mode="json", include=keys, exclude_defaults=True) for t in self.tasks]
        return Form(as_rows({"tasks": tasks}))

    def rescore(self, form: Form) -> RescoreSpec:
        """Only what the form has changed, so that the rest keeps its scores and its keys."""
        known, changes = {task.name: task for task in self.tasks}, []
        for number, task in enumerate(form.spec(RescoreSpec).tasks):
            old = known.get(task.name)
            if old and old.judge and task.judge is None:
                raise ControlError(say("run_form.judge_stays"), f"tasks[{number}]")
            task.metrics, task.judges = task.metrics or [], task.judges or []
            changed = [key for key in _SCORING if not old or _plain(task, key) != _plain(old, key)]
            changes.append(TaskRescore(name=task.name, **{k: getattr(task, k) for k in changed}))
        return RescoreSpec(tasks=changes)


def _judges_of(task: TaskSpec) -> list[AnyJudgeSpec]:
    return [judge for _, judge in judges_in(task.judge, task.judges)]


def _rubric_edit(
    judge: AnyJudgeSpec, by_name: AnyJudgeSpec, rubrics: Sequence[BaseModel]
) -> Iterator[Edit]:
    """A preset, or a rubric that is still as it is registered, goes back to its name."""
    if not isinstance(own := judge.rubric, RubricSpec):
        return
    entry = _named(own.name, rubrics)
    if entry and (changes := _changes(own, entry)):
        yield Edit(own.name, True, changes)
    else:
        judge.rubric = by_name.rubric or own


def _model_edits(
    judge: AnyJudgeSpec, by_name: AnyJudgeSpec, models: Sequence[BaseModel]
) -> Iterator[Edit]:
    for own, name in zip(judge.members, by_name.members, strict=True):
        if isinstance(own, ModelSpec) and isinstance(name, str) and (entry := _named(name, models)):
            yield Edit(name, False, _changes(own, entry))


def _named(name: str, entries: Sequence[BaseModel]) -> BaseModel | None:
    return next((each for each in entries if dict(each)["name"] == name), None)


def _changes(own: BaseModel, entry: BaseModel) -> list[Change]:
    keys = type(own).model_fields.keys() - _NOT_FROZEN
    before, now = _settings(own, keys), _settings(entry, keys)
    both = (Change(key, before.get(key), now.get(key)) for key in before | now)
    return [change for change in both if change.before != change.now]


def _settings(spec: BaseModel, keys: set[str]) -> dict[str, JsonValue]:
    values = spec.model_dump(mode="json", include=keys, exclude_defaults=True)
    if "model" in keys:  # By default it is the name, which a plan writes out.
        values.setdefault("model", values["name"])
    return {name_of(place): value for place, value in leaves(values, ())}


def _plain(task: TaskRescore | TaskSpec, key: str) -> JsonValue:
    return task.model_dump(mode="json", include={key}, exclude_defaults=True).get(key) or None

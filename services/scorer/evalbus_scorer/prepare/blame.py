"""Which key of an eval file a row's mistake is to be mended at."""

from dataclasses import dataclass
from typing import Self

from evalbus_shared.domain.errors import EvalbusError, InvalidInputError
from evalbus_shared.domain.plan import (
    CHOICES,
    JUDGE,
    VERIFY,
    Plan,
    PlannedJudge,
    PlannedMetric,
    PlannedModel,
    PlannedTask,
)


class BlamedError(InvalidInputError):
    """Its `field` is that key. It stays out of the text, which says what to change."""

    def __str__(self) -> str:
        return self.detail


def blamed(error: InvalidInputError, place: str) -> BlamedError:
    return error if isinstance(error, BlamedError) else BlamedError(str(error), place)


def reworded(error: EvalbusError, detail: str) -> EvalbusError:
    """`detail` quotes the error. Only a key that was blamed outlives that."""
    return type(error)(detail, error.field if isinstance(error, BlamedError) else None)


@dataclass(frozen=True)
class Keys:
    """The places of one task's parts in the eval file."""

    plan: Plan
    task: PlannedTask
    place: str

    @classmethod
    def of(cls, plan: Plan, task: PlannedTask) -> Self:
        number = [each.name for each in plan.tasks].index(task.name)
        return cls(plan, task, f"tasks[{number}]")

    def field(self, name: str) -> str:
        return f"{self.place}.fields.{name}"

    def metric(self, metric: PlannedMetric) -> str:
        written = [each.label for each in self.task.metrics if each.name not in (VERIFY, CHOICES)]
        return f"{self.place}.metrics[{written.index(metric.label)}]"

    def judge(self, judge: PlannedJudge) -> str:
        """That of what it reads of a row."""
        key = self._judge_key(judge.label)
        if judge.grading is None:
            return f"{self.place}.{key}.rubric"
        if judge.grading.context:
            return f"{self.place}.{key}.context"
        return f"{self.place}.{key}.template" if judge.grading.template else self.field("reference")

    def against(self, scorer: str) -> str:
        """That of the column of labels which a metric or a judge is held against."""
        for metric in self.task.metrics:
            if metric.label == scorer:
                return f"{self.metric(metric)}.against"
        return f"{self.place}.{self._judge_key(scorer)}.against"

    def filter(self) -> str:
        """That of the first thing that leaves rows out."""
        keys = (key for key in ("where", "since", "until") if getattr(self.task, key))
        return f"{self.place}.{next(keys, 'adapter')}"

    def _judge_key(self, label: str) -> str:
        labelled = [each for each in self.task.panels() if each != JUDGE]
        return JUDGE if label == JUDGE else f"judges[{labelled.index(label)}]"

    def prompt(self, model: PlannedModel, message: str) -> str | None:
        """Of the `system` or the `user` message that this model is sent, if one is written."""
        names = list(dict.fromkeys(each.written_name for each in self.plan.models))
        own = f"models[{names.index(model.written_name)}]"
        owners = {
            f"{own}.vary" if model.variant else f"{own}.prompt": model.prompt,
            f"{self.place}.prompt": self.task.prompt,
            "prompt": self.plan.prompt,
        }
        written = (place for place, each in owners.items() if getattr(each, message) is not None)
        place = next(written, None)
        return place and (place if place.endswith(".vary") else f"{place}.{message}")

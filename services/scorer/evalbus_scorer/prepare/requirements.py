"""What a sample must have before any model is called. Each refusal says how to mend it."""

from dataclasses import dataclass
from typing import Self

from evalbus_scorer.metrics.references import check_sample
from evalbus_scorer.prepare.fields import is_at
from evalbus_scorer.prepare.row_shape import RowShape
from evalbus_shared.contracts.plan import Plan, PlannedModel, PlannedTask, Prompt
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.text import prompting

_COLUMNS_SHOWN = 20


@dataclass(frozen=True)
class Requirements:
    task: PlannedTask
    has_hybrid: bool
    asked: list[tuple[PlannedModel, Prompt]]
    is_being_published: bool

    @classmethod
    def of(cls, plan: Plan, task: PlannedTask) -> Self:
        asked: list[tuple[PlannedModel, Prompt]] = []
        for model in plan.models:
            prompt = plan.prompt_for(model, task)
            is_new = all(prompt != other for _, other in asked)
            if model.endpoint and (is_new or model.endpoint.protocol == "custom"):
                asked.append((model, prompt))
        return cls(
            task, any(metric.name == "hybrid" for metric in task.metrics), asked, not plan.models
        )

    def check(self, sample: Sample, shape: RowShape) -> None:
        for label, place in shape.references.items():
            if not is_at(sample.row, place):
                raise _missing(sample, f"metric {label}", "reference", place)
        check_sample(self.task, sample)
        for model, prompt in self.asked:
            _check_request(model, prompt, sample)
        if self.is_being_published:
            _check_own_prompt(self.task.prompt, sample)
        if sample.rule_checked:
            return
        if self.task.judge is not None:
            _check_rubric(self.task.judge.rubrics["en"], sample, shape)
        elif self.has_hybrid:
            raise InvalidInputError(
                f"{_why_unchecked(sample)}; mend it, or give the task a `judge`"
            )


def _check_request(model: PlannedModel, prompt: Prompt, sample: Sample) -> None:
    try:
        messages = prompting.render_messages(prompt, sample)
        if model.endpoint and model.endpoint.protocol == "custom":
            variables = prompting.body_variables(messages, prompting.variables(sample))
            prompting.render_body(model.endpoint.body, variables)
    except InvalidInputError as error:
        raise InvalidInputError(f"for model {model.name}, {error}{_hint(sample)}") from None


def _check_own_prompt(prompt: Prompt, sample: Sample) -> None:
    """A row needs no input here, since a run may bring a prompt or only offline answers."""
    try:
        prompting.render_messages(Prompt(system=prompt.system, user=prompt.user or ""), sample)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}{_hint(sample)}") from None


def _hint(sample: Sample) -> str:
    return " (a published benchmark hides its references)" if sample.withheld else ""


def _check_rubric(rubric: RubricSpec, sample: Sample, shape: RowShape) -> None:
    if rubric.include_question is not False and sample.input is None:
        raise _missing(sample, "the judge", "input", shape.places.get("input"))
    if rubric.include_reference and sample.reference in (None, ""):
        raise _missing(sample, "the judge", "reference", shape.places.get("reference"))
    for column in rubric.context:
        if not is_at(sample.row, column):
            raise InvalidInputError(
                f"the row has no '{column}' for the judge to see; add it, or change the rubric's "
                f"`context` ({_columns_of(sample)})"
            )


def _why_unchecked(sample: Sample) -> str:
    if not (sample.check_type and sample.check and sample.check.strip()):
        return "`hybrid` needs a `check_type` and a `check` to score the row by rule"
    return f"`hybrid` knows no check type '{sample.check_type[:100]}'"


def _missing(sample: Sample, who: str, field: str, place: str | None) -> InvalidInputError:
    where = f" at '{place}'" if place else ""
    return InvalidInputError(
        f"the row has no {field}{where}, which {who} needs; add it, or name its column in "
        f"`fields.{field}` ({_columns_of(sample)})"
    )


def _columns_of(sample: Sample) -> str:
    return f"the row has: {', '.join(list(sample.row)[:_COLUMNS_SHOWN]) or 'nothing'}"

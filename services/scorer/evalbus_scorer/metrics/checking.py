"""The scorer's answers to questions about metrics, asked before a run is accepted."""

import asyncio
from collections.abc import Container
from dataclasses import dataclass
from functools import partial

from evalbus_scorer.metrics.execution.jobs import Job, Sandbox, SandboxError, UnsupportedError
from evalbus_scorer.metrics.registry import (
    built_in,
    find_metric,
    is_known,
    is_overridden,
    list_metrics,
    runs_code,
)
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import CALLED, PlannedMetric
from evalbus_shared.domain.scoring import CheckMetrics, ListMetrics, MetricInfo
from evalbus_shared.domain.specs.base import Spec, parse, suggest
from evalbus_shared.domain.specs.judging import Against
from evalbus_shared.domain.specs.tasks import ScaleSpec
from evalbus_shared.domain.text.extraction import check_extract
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.security import sandbox


class _CommonSpec(Spec):
    """The keys that every metric takes."""

    per_turn: bool = False
    against: Against | None = None


@dataclass
class MetricChecks:
    sandbox: Sandbox

    async def check(self, request: CheckMetrics) -> list[PlannedMetric]:
        metrics = []
        for number, planned in enumerate(request.metrics):
            place = f"{request.place}[{number}]"
            metrics.append(await compute(partial(checked, planned, place), heavy=False))
            if runs_code(planned):
                await asyncio.to_thread(self._check_the_sandbox, metrics[-1], place)
        return metrics

    def _check_the_sandbox(self, planned: PlannedMetric, place: str) -> None:
        options = dict(find_metric(planned.name).options.model_validate(planned.options))
        python, processes = options["python"], options["processes"]
        try:
            self._require(Job("pass", memory_mb=options["memory_mb"]), place)
            if processes:
                self._require(Job("pass", processes=processes), f"{place}.processes")
            if python is not None and (error := self._error_of(Job("pass", python=python))):
                problem = say("metric.broken_python", name=python, cause=error)
                raise InvalidInputError(problem, f"{place}.python")
        except UnsupportedError as error:
            raise InvalidInputError(error.detail, f"{place}.{error.option}") from None

    def _require(self, job: Job, place: str) -> None:
        if error := self._error_of(job):
            advice = self.sandbox.advice(str(error))
            raise InvalidInputError(say("metric.no_sandbox", cause=error, advice=advice), place)

    def _error_of(self, job: Job) -> SandboxError | None:
        try:
            has_passed = self.sandbox.passes(job)
        except UnsupportedError:
            raise
        except SandboxError as error:
            return error
        return None if has_passed else SandboxError(say("metric.sandbox_fails_everything"))


async def describe_metrics(request: ListMetrics) -> list[MetricInfo]:
    return await asyncio.to_thread(list_metrics)


def checked(planned: PlannedMetric, place: str) -> PlannedMetric:
    if planned.extract is not None:
        check_extract(planned.extract, f"{place}.extract")
    if planned.name == CALLED:
        return _with_scale(_with_common_keys(planned, (), place), own_options=(), place=place)
    if adapter := planned.adapter:
        planned = _with_common_keys(planned, own_options=(), place=place)
        planned = _with_scale(planned, own_options=(), place=place)
        _refuse_options(planned, place)
        sandbox.check_source(adapter.source, "score", f"{place}.adapter")
        return planned
    if planned.options.keys() & {"function", "url"} and not is_known(planned.name):
        raise InvalidInputError(say("function.takes_a_label"), f"{place}.name")
    metric = find_metric(planned.name, place)
    planned = _with_common_keys(planned, metric.options.model_fields, place)
    if planned.per_turn and not metric.has_turns:
        raise InvalidInputError(
            say("metric.not_per_turn", metric=planned.name), f"{place}.per_turn"
        )
    if metric.figures:
        _refuse_a_scale(planned, place)
    else:
        planned = _with_scale(planned, metric.options.model_fields, place)
    if not metric.options.model_fields:
        _refuse_options(planned, place)
    parse(metric.options, planned.options, place)
    notes = list(planned.notes)
    if is_overridden(planned.name):
        notes.append(say("metric.overridden", metric=planned.name))
    reads = str(planned.options[metric.reads]) if metric.reads else None
    found = {"figures": metric.figures, "reads": reads, "column": metric.column, "notes": notes}
    return planned.model_copy(update=found)


def _with_common_keys(
    planned: PlannedMetric, own_options: Container[str], place: str
) -> PlannedMetric:
    """Takes them out of the options, unless the metric has its own by that name."""
    options = dict(planned.options)
    keys = [key for key in _CommonSpec.model_fields if key in options and key not in own_options]
    stated = parse(_CommonSpec, {key: options.pop(key) for key in keys}, place)
    return planned.model_copy(update={"options": options, **stated.model_dump(include=set(keys))})


def _with_scale(planned: PlannedMetric, own_options: Container[str], place: str) -> PlannedMetric:
    """Takes `better` and `range` out of the options, unless the metric has its own by that name."""
    options, stated, notes = dict(planned.options), {}, []
    for key in ScaleSpec.model_fields:
        if key in options and key in own_options:
            notes.append(say("metric.own_option", key=key, metric=planned.name))
        elif key in options:
            stated[key] = options.pop(key)
    scale = parse(ScaleSpec, stated, place)
    if scale.better is None:
        notes.append(say("metric.higher_assumed", metric=planned.label))
    return planned.model_copy(update={"options": options, "notes": notes, **dict(scale)})


def _refuse_a_scale(planned: PlannedMetric, place: str) -> None:
    for key in planned.options.keys() & ScaleSpec.model_fields:
        problem = say("metric.has_own_scale", metric=planned.name)
        raise InvalidInputError(problem, f"{place}.{key}")


def _refuse_options(planned: PlannedMetric, place: str) -> None:
    keys = [
        "label",
        "extract",
        *_CommonSpec.model_fields,
        *([] if built_in(planned.name) else ScaleSpec.model_fields),
    ]
    for key in planned.options:
        problem = say("metric.no_options", metric=planned.label, hint=suggest(key, keys))
        raise InvalidInputError(problem, f"{place}.{key}")

"""The scorer's answers to questions about metrics, asked before a run is accepted."""

import asyncio

from evalbus_scorer.metrics.extraction import check_extract
from evalbus_scorer.metrics.registry import find_metric, list_metrics
from evalbus_shared import sandbox
from evalbus_shared.contracts.plan import PlannedMetric
from evalbus_shared.contracts.scoring import CheckMetrics, ListMetrics, MetricInfo
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.specs.base import parse


async def check_metrics(request: CheckMetrics) -> list[PlannedMetric]:
    return [
        await asyncio.to_thread(checked, planned, f"{request.place}[{number}]")
        for number, planned in enumerate(request.metrics)
    ]


async def describe_metrics(request: ListMetrics) -> list[MetricInfo]:
    return await asyncio.to_thread(list_metrics)


def checked(planned: PlannedMetric, place: str) -> PlannedMetric:
    if planned.extract is not None:
        check_extract(planned.extract, f"{place}.extract")
    if planned.adapter is not None:
        _refuse_options(planned, place)
        sandbox.check_source(planned.adapter.source, "score", f"{place}.adapter")
        return planned
    metric = find_metric(planned.name, place)
    if not metric.options.model_fields:
        _refuse_options(planned, place)
    parse(metric.options, planned.options, place)
    return planned.model_copy(update={"figures": metric.figures})


def _refuse_options(planned: PlannedMetric, place: str) -> None:
    if planned.options:
        raise InvalidInputError(
            f"unknown key; {planned.label} has no options but `label` and `extract`",
            f"{place}.{next(iter(planned.options))}",
        )

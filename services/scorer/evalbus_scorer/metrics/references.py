"""What each metric compares an answer with, in a sample."""

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Metric, UnscorableError
from evalbus_scorer.metrics.hybrid import rule_check
from evalbus_scorer.metrics.registry import BUILT_IN
from evalbus_shared.contracts.plan import PlannedMetric, PlannedTask
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.text.jsonpaths import find_column


def needs_reference(planned: PlannedMetric) -> bool:
    """`hybrid` reads a check instead, and a metric in Python reads the whole row."""
    return planned.name in BUILT_IN and BUILT_IN[planned.name].expects == "reference"


def reference_column(planned: PlannedMetric) -> str | None:
    """The metric's own column, which comes before the usual ones."""
    return BUILT_IN[planned.name].column if planned.name in BUILT_IN else None


def check_sample(task: PlannedTask, sample: Sample) -> None:
    """Refuse a sample that one of the task's metrics could not score, whatever the answer."""
    for planned in filter(needs_reference, task.metrics):
        try:
            expected_by(BUILT_IN[planned.name], task, sample)
        except UnscorableError as error:
            raise InvalidInputError(f"{error} (metric {planned.label})") from None


def expected_by(metric: Metric, task: PlannedTask, sample: Sample) -> object:
    """The first argument of the metric's function."""
    if metric.expects == "row":
        return sample.row
    if metric.expects == "check":
        return rule_check(sample.check_type, sample.check)
    return metric.read_reference(_reference(metric, task, sample))


def _reference(metric: Metric, task: PlannedTask, sample: Sample) -> JsonValue:
    # Read from the row, since a rescore can bring a new metric and does not prepare again.
    if metric.column and task.fields.reference is None:
        column = find_column(sample.row, metric.column)
        if column is not None:
            return sample.row[column]
    return sample.reference

"""Each model's figures on a task: whole, by category and by check type."""

from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.gathering.task_figures import WIN_RATE, FigureKey
from evalbus_reporter.series import Series, direction_of, estimate
from evalbus_reporter.stats.base import UNIT, Floats, Integers, is_binary
from evalbus_reporter.stats.intervals import t_interval, wilson
from evalbus_reporter.stats.repeats import all_of_k, any_of_k
from evalbus_shared.contracts.plan import PlannedModel
from evalbus_shared.contracts.report import Figure, Metrics, Result

_USUAL_TRIES = (1, 2, 5, 10)


def results(tally: Tally) -> list[Result]:
    return [_result(tally, model) for model in tally.plan.models]


def _result(tally: Tally, model: PlannedModel) -> Result:
    counts = tally.counts[model.name]
    samples = int(tally.asked(model.name).sum())
    result = Result(
        model=model.name,
        task=tally.task.name,
        samples=samples,
        errors=counts.errors,
        truncated=counts.truncated,
        left_out=tally.layout.samples - samples,
        metrics={metric.label: {} for metric in tally.task.metrics},
        error_causes=sorted(counts.causes.values(), key=lambda cause: -cause.count),
        usage=counts.meter.reading() if model.endpoint else None,
    )
    categories, check_types = tally.categories.positions(), tally.check_types.positions()
    for key in tally.figures.all():
        series = tally.series(model.name, key)
        is_watched = tally.plan.stop is not None and tally.plan.stop.figure == str(key)
        figures = result.metrics.setdefault(key.group, {})
        figures[key.name] = estimate(series, sequential=is_watched)
        if tally.plan.repeats > 1 and key != WIN_RATE and "pass@1" not in figures:
            figures.update(_pass_figures(series, tally.plan.repeats))
        _break_down(result.categories, categories, key, series)
        _break_down(result.check_types, check_types, key, series)
    return result


def _break_down(
    parts: dict[str, Metrics], groups: dict[str, Integers], key: FigureKey, series: Series
) -> None:
    for name, positions in groups.items():
        figures = parts.setdefault(name, {}).setdefault(key.group, {})
        figures[key.name] = estimate(series.take(positions))


def _pass_figures(series: Series, repeats: int) -> dict[str, Figure]:
    """Only for a figure that says whether an answer is right."""
    if series.info.kind != "share" or direction_of(series.info) < 0:
        return {}
    figures = {}
    for k in sorted({repeats, *(k for k in _USUAL_TRIES if k < repeats)}):
        figures[f"pass@{k}"] = _mean_chance(any_of_k(series.totals, series.scored, k))
        figures[f"pass^{k}"] = _mean_chance(all_of_k(series.totals, series.scored, k))
    return figures


def _mean_chance(chances: Floats) -> Figure:
    if is_binary(chances):
        return wilson(int(chances.sum()), len(chances))
    return t_interval(chances, UNIT)

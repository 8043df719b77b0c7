"""Gates. Each error counts as the worst score, so that failing the hard samples never helps."""

from dataclasses import replace
from math import ceil, log10

from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.gathering.task_figures import WIN_RATE
from evalbus_reporter.series import Series, difference, estimate, worst_of
from evalbus_reporter.stored_series import SampleIdentity, StoredTask
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Figure, GateResult
from evalbus_shared.results.figures import FigureKey, direction_of, may_give
from evalbus_shared.specs.evals import EarlierRun, Gate

# A mean that is exactly the limit may miss it in the last binary digit.
_ROUNDING = 1e-9


class _CannotTellError(Exception):
    """There is nothing to measure."""


def gate_results(
    tally: Tally, earlier: dict[str, StoredTask | None], is_partial: bool
) -> list[GateResult]:
    """`earlier` has this task in each run that a gate names."""
    return [
        _result(tally, gate, model, earlier, is_partial)
        for gate in tally.plan.gates
        if gate.task == tally.task.name or (gate.task is None and may_give(tally.task, gate.figure))
        for model in ([gate.model] if gate.model else tally.models)
        if model != gate.not_worse_than
    ]


def _result(
    tally: Tally, gate: Gate, model: str, earlier: dict[str, StoredTask | None], is_partial: bool
) -> GateResult:
    result = GateResult(
        task=tally.task.name,
        model=model,
        figure=gate.figure,
        outcome="undecided",
        reason="",
        measured=Figure(),
        min=gate.min,
        max=gate.max,
        not_worse_than=_baseline_name(gate, model),
        margin=gate.margin,
    )
    try:
        key = tally.figures.named(gate.figure)
        if key is None:
            raise _CannotTellError("no sample has this figure")
        if gate.not_worse_than is None:
            _hold_to_limits(result, tally, key)
        else:
            pair = _with_baseline(tally, model, key, gate.not_worse_than, earlier)
            _hold_to_baseline(result, *pair, sequential=tally.plan.stop is not None)
            if pair[0].info.assumed:
                result.reason += "; higher was taken as better, since the metric has no `better`"
        if is_partial:
            raise _CannotTellError("the budget ran out before all samples were scored")
    except _CannotTellError as error:
        result.outcome, result.reason, result.samples_needed = "undecided", str(error), None
    return result


def _baseline_name(gate: Gate, model: str) -> str | None:
    baseline = gate.not_worse_than
    if isinstance(baseline, EarlierRun):
        return f"{baseline.model or model}@{baseline.run}"
    return baseline


def _hold_to_limits(result: GateResult, tally: Tally, key: FigureKey) -> None:
    series = tally.series(result.model, key)
    worst = _worst_for_limits(series.info, result, tally, key)
    result.measured = estimate(series.with_errors_as(worst))
    value = result.measured.value
    if value is None:
        raise _CannotTellError("no sample has this figure")
    errors = int(series.failed.sum()) if series.info.kind != "count" else 0
    counted = f" (with {errors:,} error{'s' if errors > 1 else ''} as {worst:g})" if errors else ""
    shown = f"{value:.6g}{counted}"
    if result.min is not None and value < result.min - _ROUNDING:
        result.outcome, result.reason = "failed", f"{shown} is below {result.min:g}"
    elif result.max is not None and value > result.max + _ROUNDING:
        result.outcome, result.reason = "failed", f"{shown} is above {result.max:g}"
    else:
        limits = {"at least": result.min, "at most": result.max}
        met = [f"{words} {limit:g}" for words, limit in limits.items() if limit is not None]
        result.outcome, result.reason = "passed", f"{shown} is {' and '.join(met)}"


def _worst_for_limits(info: FigureInfo, gate: GateResult, tally: Tally, key: FigureKey) -> float:
    """Where the metric does not say which end is worse, a gate with only a `max` does."""
    direction = -1 if gate.min is None else 1
    if info.better is not None:
        direction = direction_of(info)
    elif info.best is not None and direction < 0 and info.assumed:
        return info.best
    return worst_of(info, (tally.series(model, key) for model in tally.models), direction)


def _with_baseline(
    tally: Tally,
    model: str,
    key: FigureKey,
    baseline: str | EarlierRun,
    earlier: dict[str, StoredTask | None],
) -> tuple[Series, Series]:
    own = tally.series(model, key)
    if own.info.kind == "count":
        raise _CannotTellError("a count has no interval; give it `min` or `max`")
    if isinstance(baseline, str):
        other = tally.series(baseline, key)
        points = tally.head_to_head(model, baseline) if key == WIN_RATE else None
        if points is None:
            return own, other
        # A match that the gated model or the judge spoiled is a loss.
        points = replace(points, failed=own.failed).with_errors_as(0)
        return points, points.opposite()
    stored = earlier[baseline.run]
    name = baseline.model or model
    theirs = stored.series(name, str(key)) if stored else None
    if stored is None or theirs is None:
        raise _CannotTellError(f"run {baseline.run} has no such figure for {name} on this task")
    here, there = SampleIdentity.of(tally).shared_with(stored.identity())
    return own.take(here), theirs.take(there)


def _hold_to_baseline(result: GateResult, own: Series, other: Series, sequential: bool) -> None:
    direction = direction_of(own.info)
    worst = worst_of(own.info, [own, other], direction)
    gap = difference(own.with_errors_as(worst), other.with_errors_as(worst), sequential)
    result.measured = Figure(value=gap.value, low=gap.low, high=gap.high, n=gap.n)
    if gap.value is None or gap.low is None or gap.high is None:
        raise _CannotTellError(f"{gap.n} samples are shared with {result.not_worse_than}")
    # Each is positive on the allowed side of the margin.
    room = direction * gap.value + result.margin
    least, most = sorted(direction * end + result.margin for end in (gap.low, gap.high))
    shown = f"the difference is {gap.value:+.4g} (95% interval {gap.low:+.4g} to {gap.high:+.4g})"
    if least >= -_ROUNDING:
        result.outcome, result.reason = "passed", f"{shown}: not worse beyond the margin"
    elif most < 0:
        result.outcome, result.reason = "failed", f"{shown}: worse beyond the margin"
    elif abs(room) <= _ROUNDING:
        result.reason = f"{shown}: that is right at the margin, so only a wider margin would tell"
    else:
        reach = room - least if room > 0 else most - room
        result.samples_needed = _rounded_up(gap.n * (reach / room) ** 2)
        result.reason = (
            f"{shown}: {gap.n:,} samples cannot tell, and about {result.samples_needed:,} would"
        )


def _rounded_up(samples: float) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, int(log10(samples)) - 1)
    return ceil(samples / unit) * unit

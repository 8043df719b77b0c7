"""Quality against cost and latency, and which models nothing beats: the Pareto front."""

from dataclasses import dataclass
from itertools import permutations
from math import ceil, floor, sqrt

import numpy as np

from evalbus_reporter.report.gathering.counts import ModelCounts
from evalbus_reporter.report.gathering.tally import Tally
from evalbus_reporter.stats.base import Floats
from evalbus_reporter.stats.contrasts import better_of
from evalbus_reporter.stats.series import Series, difference
from evalbus_reporter.stats.unscored import has_missing_scores
from evalbus_shared.domain.figures import FigureKey, direction_of
from evalbus_shared.domain.report import Result, Tradeoff
from evalbus_shared.domain.specs.models import Price

_ANSWERS_PRICED = 1000
# Shares of the larger value, up to which two are alike.
_LIKE_QUALITY, _LIKE_COST, _LIKE_LATENCY = 0.05, 0.05, 0.1
# A queue or a network does this much to a whole variant, so no interval shows it.
_LIKE_SECONDS = 0.05


@dataclass(frozen=True)
class _Variant:
    """`latency` is the median's 95% interval. What is not known of every variant is None."""

    row: Tradeoff
    scores: Series
    cost: float | None
    latency: tuple[float, float] | None


def sweep(tally: Tally, results: list[Result]) -> list[Tradeoff]:
    lead = tally.figures.lead()
    if lead is None or not any(model.variant for model in tally.plan.models):
        return []
    prices = {model.name: model.endpoint.price for model in tally.plan.models if model.endpoint}
    rows = [
        Tradeoff(
            model=result.model,
            quality=result.with_errors or result.figure(str(lead)),
            cost=_cost(tally.counts.models[result.model], prices[result.model]),
            latency=result.usage.latency.p50 if result.usage.latency else None,
            unbeaten=False,
        )
        for result in results
        if result.usage and result.model in prices
    ]
    undecided = {result.model for result in results if result.undecided}
    scored = [row for row in rows if row.quality.value is not None and row.model not in undecided]
    variants = _variants(tally, lead, scored)
    is_sequential = tally.plan.stop is not None
    beaten = {b.row.model for a, b in permutations(variants, 2) if _beats(a, b, is_sequential)}
    for row in scored:
        # Near ties can make a circle, in which none is worse than the rest.
        row.unbeaten = row.model not in beaten or len(beaten) == len(scored)
    return rows


def _cost(counts: ModelCounts, price: Price | None) -> float | None:
    """By the answers that the report has: a failed call is none, nor is one beyond a `stop`."""
    used, answered = counts.own, counts.answers - counts.unanswered
    if price is None or not answered or used.unknown or used.reused:
        return None
    return price.of(used.tokens) / answered * _ANSWERS_PRICED


def _variants(tally: Tally, lead: FigureKey, rows: list[Tradeoff]) -> list[_Variant]:
    has_costs = all(row.cost is not None for row in rows)
    has_latencies = all(row.latency is not None for row in rows)
    variants = []
    for row in rows:
        scores = tally.series(row.model, lead)
        if has_missing_scores(scores):
            scores = scores.at_worst(tally.worst(lead))
        latency = _median_bounds(tally.times(row.model, "latency")) if has_latencies else None
        variants.append(_Variant(row, scores, row.cost if has_costs else None, latency))
    return variants


def _median_bounds(seconds: Floats) -> tuple[float, float]:
    """By order statistics, so it assumes no distribution."""
    ordered, middle, reach = np.sort(seconds), (len(seconds) - 1) / 2, 0.98 * sqrt(len(seconds))
    low, high = max(floor(middle - reach), 0), min(ceil(middle + reach), len(seconds) - 1)
    return float(ordered[low]), float(ordered[high])


def _beats(one: _Variant, other: _Variant, is_sequential: bool) -> bool:
    """Really better in one respect, and worse in none.

    Too few samples prove no lead in quality. They do not prove a tie either, so a variant that
    scores well below another does not beat it by being cheap.
    """
    if _is_cheaper(other, one) or _is_faster(other, one):
        return False
    direction = direction_of(one.scores.info)
    own, theirs = one.row.quality.value or 0, other.row.quality.value or 0
    if direction * (theirs - own) > _LIKE_QUALITY * max(abs(own), abs(theirs)):
        return False
    gap = difference(one.scores, other.scores, is_sequential)
    if better := better_of(("one", "other"), gap.value, gap.p, direction):
        return better == "one"
    return _is_cheaper(one, other) or _is_faster(one, other)


def _is_cheaper(one: _Variant, other: _Variant) -> bool:
    if one.cost is None or other.cost is None:
        return False
    return other.cost - one.cost > _LIKE_COST * other.cost


def _is_faster(one: _Variant, other: _Variant) -> bool:
    if not (one.latency and other.latency) or one.latency[1] >= other.latency[0]:
        return False
    own, theirs = one.row.latency or 0, other.row.latency or 0
    return theirs - own > max(_LIKE_SECONDS, _LIKE_LATENCY * theirs)

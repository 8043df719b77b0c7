"""The judge held against the reviewers, and its figure corrected by theirs."""

import numpy as np

from evalbus_reporter.report.gathering.panels import CLOSE_ENOUGH
from evalbus_reporter.report.gathering.tally import Tally
from evalbus_reporter.report.gathering.task_figures import REVIEW
from evalbus_reporter.stats.agreement import correlation, prediction_powered
from evalbus_reporter.stats.base import UNIT, Bounds, Floats, Mask
from evalbus_reporter.stats.clusters import clustered_mean, widened_alike
from evalbus_reporter.stats.intervals import t_interval, wilson
from evalbus_reporter.stats.series import Series, bounds_of
from evalbus_shared.domain.figures import FigureKey
from evalbus_shared.domain.plan import JUDGE, PlannedJudge
from evalbus_shared.domain.report import Calibration, Figure
from evalbus_shared.domain.specs.judging import ReviewCriterion


def calibrations(tally: Tally, judge: PlannedJudge) -> list[Calibration]:
    """Of the judge's label, which may be a panel's.

    Criteria pair by name, and so does a label. If none does, the score meets the reviewers' mean.
    """
    if not (tally.task.review and tally.cases):
        return []
    judged = {each.name: each.name for each in (judge.rubric.criteria if judge.rubric else [])}
    if judge.label != JUDGE:
        judged.setdefault(judge.label, "score")
    criteria = tally.task.review.criteria
    pairings = {judged[each.name]: [each] for each in criteria if each.name in judged}
    return [
        _calibration(tally, model, FigureKey(judge.label, name), reviewed)
        for name, reviewed in (pairings or {"score": criteria}).items()
        for model in tally.models
    ]


def _calibration(
    tally: Tally, model: str, figure: FigureKey, criteria: list[ReviewCriterion]
) -> Calibration:
    scale = Bounds(*criteria[0].scale)
    answered = tally.answered(model)
    judge = _on_scale(tally.series(model, figure), scale)[answered]
    by_criterion = [
        _on_scale(tally.series(model, FigureKey(REVIEW, c.name)), scale) for c in criteria
    ]
    reviewers = np.mean(by_criterion, axis=0)[answered]
    judged, reviewed = ~np.isnan(judge), ~np.isnan(reviewers)
    both = judged & reviewed
    gaps = judge[both] - reviewers[both]

    def clustered(plain: Figure, values: Floats, rows: Mask, bounds: Bounds) -> Figure:
        labels = None if tally.clusters is None else tally.clusters[answered][rows]
        return clustered_mean(plain, values, labels, bounds)

    def mean(values: Floats, rows: Mask, bounds: Bounds) -> Figure:
        return clustered(t_interval(values, bounds), values, rows, bounds)

    raw = mean(judge[judged], judged, scale)
    by_reviewers = mean(reviewers[reviewed], reviewed, scale)
    agrees = (abs(gaps) <= CLOSE_ENOUGH * scale.span).astype(float)
    # Where the judge failed, its mean stands in: a poor guess widens the interval, and no more.
    guesses = np.where(judged, judge, raw.value or 0)
    corrected = prediction_powered(guesses, reviewers, scale)
    independent = t_interval(reviewers[reviewed], scale)
    return Calibration(
        model=model,
        label=figure.group,
        criterion=figure.name,
        scale=list(scale),
        judge=raw,
        reviewers=by_reviewers,
        corrected=widened_alike(corrected, independent, by_reviewers, scale),
        bias=mean(gaps, both, scale.of_differences),
        correlation=correlation(judge[both], reviewers[both]),
        agreement=clustered(wilson(int(agrees.sum()), len(agrees)), agrees, both, UNIT),
    )


def _on_scale(series: Series, scale: Bounds) -> Floats:
    own = bounds_of(series.info)
    assert own, "criteria always have a scale"
    return scale.low + (series.means() - own.low) * (scale.span / own.span)

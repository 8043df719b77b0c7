"""What each reviewer gave, and how well they agree."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evalbus_reporter.stats.agreement import krippendorff_alpha
from evalbus_reporter.stats.base import Bounds, Integers
from evalbus_reporter.stats.clusters import clustered_mean
from evalbus_reporter.stats.intervals import t_interval
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import RatedCase, Rating
from evalbus_shared.domain.report import Alpha, Figure, Replacement, ReviewerScores, ReviewReport
from evalbus_shared.domain.specs.judging import ReviewCriterion, ReviewSpec


def review_report(
    spec: ReviewSpec, models: list[str], cases: list[RatedCase], clusters: Integers | None
) -> ReviewReport:
    counted = sorted((case for case in cases if not case.void), key=lambda case: case.position)
    given: dict[tuple[str, str], dict[int, Rating]] = defaultdict(dict)
    for case in counted:
        for rating in case.ratings:
            given[rating.reviewer, rating.model][case.position] = rating
    return ReviewReport(
        cases=len(cases),
        void=len(cases) - len(counted),
        doubtful=sum(case.doubtful for case in cases),
        overruled=sum(any(rating.scores for rating in case.overruled) for case in counted),
        sent_back=sum(case.sent_back for case in cases),
        replacements=_replacements(cases),
        alpha={c.name: _alpha(counted, models, c.name) for c in spec.criteria},
        reviewers=[
            ReviewerScores(
                reviewer=reviewer,
                model=model,
                scores={c.name: _mean(given[reviewer, model], c, clusters) for c in spec.criteria},
            )
            for reviewer in sorted({reviewer for reviewer, _ in given})
            for model in models
        ],
    )


def review_notes(review: ReviewReport) -> Iterator[str]:
    for each in review.replacements:
        if each.kept:
            yield say("review.handed_over", old=each.old, new=each.new, kept=each.kept)
        else:
            yield say("review.started_afresh", old=each.old, new=each.new)
        if each.dropped:
            yield say("review.work_dropped", old=each.old, dropped=each.dropped)
    if review.sent_back:
        yield say("review.scored_again", count=review.sent_back)


def _replacements(cases: list[RatedCase]) -> list[Replacement]:
    found: dict[tuple[str, str], Replacement] = {}
    for each in (handover for case in cases for handover in case.handovers):
        total = found.setdefault((each.old, each.new), Replacement(old=each.old, new=each.new))
        total.kept += each.kept
        total.dropped += each.dropped
    return list(found.values())


def _alpha(cases: list[RatedCase], models: list[str], criterion: str) -> Alpha:
    answers = ([r for r in case.ratings if r.model == model] for case in cases for model in models)
    return krippendorff_alpha([_scores(ratings, criterion) for ratings in answers])


def _mean(
    ratings: dict[int, Rating], criterion: ReviewCriterion, clusters: Integers | None
) -> Figure:
    """`ratings` go by their sample's position."""
    rated = [position for position, rating in ratings.items() if criterion.name in rating.scores]
    scores = np.array(_scores(list(ratings.values()), criterion.name))
    labels, scale = None if clusters is None else clusters[rated], Bounds(*criterion.scale)
    return clustered_mean(t_interval(scores, scale), scores, labels, scale)


def _scores(ratings: list[Rating], criterion: str) -> list[float]:
    return [rating.scores[criterion] for rating in ratings if criterion in rating.scores]

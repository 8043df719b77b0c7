"""Which differences between models are real."""

from dataclasses import replace
from itertools import combinations

from evalbus_reporter.report.gathering.tally import Tally
from evalbus_reporter.report.gathering.task_figures import WIN_RATE
from evalbus_reporter.stats.contrasts import Contrast, better_of, corrected
from evalbus_reporter.stats.series import Series, difference, leanings
from evalbus_reporter.stats.unscored import has_missing_scores, too_many_unscored, why_undecided
from evalbus_shared.domain.figures import FigureKey, direction_of
from evalbus_shared.domain.report import Comparison


def comparisons(tally: Tally) -> list[Comparison]:
    found = []
    sequential = tally.plan.stop is not None
    for key, info in tally.figures.all().items():
        if info.kind != "count":
            contrasts = {
                (a, b): Contrast.of(*facing(tally, a, b, key), sequential)
                for a, b in combinations(tally.models, 2)
            }
            for comparison in corrected(tally.task.name, str(key), info, contrasts):
                if comparison.better and not _lead_holds(tally, key, comparison):
                    comparison.better = None
                if key == tally.figures.lead():
                    _add_causes(tally, key, comparison)
                found.append(comparison)
    return found


def _add_causes(tally: Tally, key: FigureKey, comparison: Comparison) -> None:
    if comparison.worse_samples or comparison.better_samples:
        a, b = facing(tally, comparison.a, comparison.b, key)
        leans = leanings(a, b) * direction_of(a.info)
        comparison.causes = tally.causes(comparison.a, key.group).among(leans < 0).briefly()
        comparison.b_causes = tally.causes(comparison.b, key.group).among(leans > 0).briefly()


def _lead_holds(tally: Tally, key: FigureKey, comparison: Comparison) -> bool:
    """Whether the better model is still that with its own missing scores as the worst."""
    assert comparison.better and comparison.p is not None
    leader = comparison.better
    other = comparison.b if leader == comparison.a else comparison.a
    own, theirs = facing(tally, leader, other, key)
    if key == WIN_RATE:
        own = replace(own, failed=tally.series(leader, key).failed)
        theirs = own.with_errors_as(0).opposite() if tally.head_to_head(leader, other) else theirs
    if too_many_unscored(theirs.unscored_share()):
        return False
    if not has_missing_scores(own):
        return True
    worst = tally.worst(key)
    gap = difference(own.at_worst(worst), theirs, sequential=tally.plan.stop is not None)
    correction = comparison.p / comparison.p_uncorrected if comparison.p_uncorrected else 1
    p = None if gap.p is None else gap.p * correction
    is_ahead = better_of((leader, other), gap.value, p, direction_of(own.info)) == leader
    return is_ahead and not why_undecided(own, worst)


def facing(tally: Tally, a: str, b: str, figure: FigureKey) -> tuple[Series, Series]:
    """Two models that met before the judge are compared on those matches alone."""
    points = tally.head_to_head(a, b) if figure == WIN_RATE else None
    if points is not None:
        return points, points.opposite()
    return tally.series(a, figure), tally.series(b, figure)

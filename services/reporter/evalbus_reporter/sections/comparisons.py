"""Which differences between models are real."""

from itertools import combinations

from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.gathering.task_figures import WIN_RATE
from evalbus_reporter.series import Series, difference
from evalbus_reporter.stats.base import ALPHA, Difference
from evalbus_reporter.stats.paired import holm
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Comparison
from evalbus_shared.results.figures import FigureKey, direction_of, is_descriptive


def comparisons(tally: Tally) -> list[Comparison]:
    found = []
    sequential = tally.plan.stop is not None
    for key, info in tally.figures.all().items():
        if info.kind != "count":
            gaps = {
                (a, b): difference(*facing(tally, a, b, key), sequential)
                for a, b in combinations(tally.models, 2)
            }
            found += corrected(tally.task.name, str(key), info, gaps)
    return found


def facing(tally: Tally, a: str, b: str, figure: FigureKey) -> tuple[Series, Series]:
    """Two models that met before the judge are compared on those matches alone."""
    points = tally.head_to_head(a, b) if figure == WIN_RATE else None
    if points is not None:
        return points, points.opposite()
    return tally.series(a, figure), tally.series(b, figure)


def corrected(
    task: str,
    figure: str,
    info: FigureInfo,
    gaps: dict[tuple[str, str], Difference],
    sides: tuple[str, str] | None = None,
) -> list[Comparison]:
    """One family of tests. `better` is a model's name, or else one of the `sides`."""
    direction = 0 if is_descriptive(figure, info) else direction_of(info)
    p_values = holm([gap.p for gap in gaps.values()])
    return [
        Comparison(
            task=task,
            figure=figure,
            a=a,
            b=b,
            difference=gap.value,
            low=gap.low,
            high=gap.high,
            p=p,
            p_uncorrected=gap.p,
            n=gap.n,
            test=gap.test,
            better=better_of(sides or (a, b), gap.value, p, direction),
        )
        for ((a, b), gap), p in zip(gaps.items(), p_values, strict=True)
    ]


def better_of(
    sides: tuple[str, str], gap: float | None, p: float | None, direction: int
) -> str | None:
    if not (gap and direction) or p is None or p > ALPHA:
        return None
    return sides[0] if gap * direction > 0 else sides[1]

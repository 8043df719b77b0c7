"""Two series side by side, and which of them is the better."""

from typing import NamedTuple

from evalbus_reporter.stats.base import ALPHA, Difference
from evalbus_reporter.stats.paired import holm
from evalbus_reporter.stats.series import Series, Sides, coverage_of, difference, sides_of
from evalbus_shared.domain.figures import direction_of, is_descriptive
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Comparison, Coverage


class Contrast(NamedTuple):
    """What two paired series come to."""

    gap: Difference
    sides: Sides
    coverage: Coverage | None = None

    @classmethod
    def of(cls, first: Series, second: Series, sequential: bool) -> "Contrast":
        gap = difference(first, second, sequential)
        return cls(gap, sides_of(first, second), coverage_of(first, second))


def corrected(
    task: str,
    figure: str,
    info: FigureInfo,
    contrasts: dict[tuple[str, str], Contrast],
    names: tuple[str, str] | None = None,
) -> list[Comparison]:
    """One family of tests. `better` is a model's name, or else one of the `names`."""
    direction = 0 if is_descriptive(figure, info) else direction_of(info)
    p_values = holm([contrast.gap.p for contrast in contrasts.values()])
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
            coverage=coverage,
            test=gap.test,
            better=better_of(names or (a, b), gap.value, p, direction),
            a_score=sides.first,
            b_score=sides.second,
            better_samples={1: sides.first_higher, -1: sides.second_higher}.get(direction),
            worse_samples={1: sides.second_higher, -1: sides.first_higher}.get(direction),
        )
        for ((a, b), (gap, sides, coverage)), p in zip(contrasts.items(), p_values, strict=True)
    ]


def better_of(
    sides: tuple[str, str], gap: float | None, p: float | None, direction: int
) -> str | None:
    if not (gap and direction) or p is None or p > ALPHA:
        return None
    return sides[0] if gap * direction > 0 else sides[1]

"""The figures under `usage`, which are about a model's calls and not about its answers."""

from typing import NamedTuple

from evalbus_shared.domain.figures import may_give
from evalbus_shared.domain.plan import FigureInfo, PlannedTask
from evalbus_shared.domain.report import Spending

_TIMES = ("latency", "first_token", "token_time")
_PERCENTILES = (50, 90, 95, 99)


class UsageFigure(NamedTuple):
    """`quantity` is a field of `Spending`."""

    quantity: str
    percentile: int | None = None

    @property
    def name(self) -> str:
        return f"{self.quantity}_p{self.percentile}" if self.percentile else self.quantity

    @property
    def info(self) -> FigureInfo:
        is_a_rate = self.quantity == "tokens_per_second"
        kind = "count" if self.quantity == "output_tokens" else "mean"
        return FigureInfo(name=self.name, kind=kind, better="higher" if is_a_rate else "lower")

    @property
    def is_total(self) -> bool:
        return self.quantity in ("output_tokens", "cost")

    @property
    def needs_streaming(self) -> bool:
        return self.quantity in ("first_token", "token_time")

    def value_in(self, spending: Spending) -> float | None:
        held = getattr(spending, self.quantity)
        value: float | None = (
            getattr(held, f"p{self.percentile}", None) if self.percentile else held
        )
        return value


_ALL = [
    *(UsageFigure(time, percentile) for time in _TIMES for percentile in _PERCENTILES),
    *map(UsageFigure, ("tokens_per_second", "output_tokens", "cost")),
]
USAGE_FIGURES = {f"usage.{figure.name}": figure for figure in _ALL}


def usage_figure(name: str, tasks: list[PlannedTask]) -> UsageFigure | None:
    """A metric that is labelled `usage` keeps the names of its own figures."""
    return None if any(may_give(task, name) for task in tasks) else USAGE_FIGURES.get(name)

"""The axes of a plot."""

from collections.abc import Callable
from math import ceil, floor, log10


def round_ticks(values: list[float]) -> list[float]:
    """About five round numbers, from below the lowest value to above the highest."""
    low, high = min(values), max(values)
    rough = max((high - low) / 5, abs(high) * 1e-4) or 0.2
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
    first = floor(low / step + 1e-9)
    last = max(ceil(high / step - 1e-9), first + 1)
    return [place * step for place in range(first, last + 1)]


def scale(ticks: list[float], start: float, end: float) -> Callable[[float], float]:
    """From a value to its place. The first tick stands at `start`, and the last at `end`."""
    return lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])

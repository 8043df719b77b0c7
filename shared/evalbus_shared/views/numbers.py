"""How numbers are written, in every form of a result. `kind` is a figure's `shown_as`."""

from math import floor, isclose, log10
from typing import Protocol

from evalbus_shared.domain.costs import CostBounds
from evalbus_shared.domain.messages import CodedText, say
from evalbus_shared.domain.report import GateResult, Report, TaskReport
from evalbus_shared.domain.usage import USAGE_FIGURES

NO_VALUE = "–"
SHARE = "share"

_SMALLEST_P = 0.001
_NOISE = 5e-7  # What is nearer to 0 is left by rounding, and is written as 0.
_FIGURES_IN_A_REASON = ("value", "low", "high", "limit", "min", "max")


class Estimate(Protocol):
    """A value with its 95% interval."""

    value: float | None
    low: float | None
    high: float | None


def kind_of(task: TaskReport, figure: str) -> str:
    if info := task.info_of(figure):
        return info.shown_as
    if usage := USAGE_FIGURES.get(figure):
        return usage.info.shown_as
    return SHARE if "pass" in figure else "mean"  # A task does not list its pass@k.


def overall_kind(report: Report) -> str:
    """A mean of shares is a share, as on a leaderboard."""
    counted = report.overall.tasks if report.overall else []
    kinds = {kind_of(task, task.figure or "") for task in report.tasks if task.name in counted}
    return SHARE if kinds == {SHARE} else "mean"


def number(value: float | None, kind: str | None = None, sign: str = "") -> str:
    """A share is a percentage. With `sign` "+", the value is a difference."""
    if value is None:
        return NO_VALUE
    if kind == SHARE:
        return f"{value:{sign}z.1%}"
    return decimal(value, 0 if kind == "count" else 3, sign)


def decimal(value: float | None, places: int, sign: str = "", noise: float = _NOISE) -> str:
    """A value that would round to nothing, such as a small cost, gets two digits."""
    if value is None:
        return NO_VALUE
    if places and noise < abs(value) < 10**-places:
        places = 1 - floor(log10(abs(value)))
    return f"{value:{sign}z,.{places}f}"


def brief(value: float) -> str:
    """One answer's figure, with no zeros at its end."""
    written = decimal(value, 3)
    return written.rstrip("0").removesuffix(".")


def count(value: int | None) -> str:
    return NO_VALUE if value is None else f"{value:,}"


def counted(value: int, noun: str) -> str:
    """For the terminal, which is in English. A message has `{count:row|rows}`."""
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def amount(money: float | None) -> str:
    """A few tokens of a cheap model cost less than what is noise in a score."""
    return decimal(money, 4, noise=1e-12)


def cost(value: float | None, bounds: CostBounds | None = None) -> str:
    if value is None:
        return say("view.unknown")
    if bounds is None:
        return amount(value)
    if bounds.at_most is None:
        return say("view.cost_at_least", cost=amount(bounds.at_least))
    return say("view.cost_at_most", cost=amount(bounds.at_most))


def interval(estimate: Estimate, kind: str | None = None, sign: str = "") -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{number(estimate.low, kind, sign)}, {number(estimate.high, kind, sign)}]"


def p_value(p: float | None) -> str:
    return f"<{_SMALLEST_P}" if p is not None and p < _SMALLEST_P else number(p)


def limit(value: float, kind: str | None) -> str:
    """A number that the user wrote, with all its digits."""
    return _percentage(value, [value]) if kind == SHARE else f"{value:g}"


def _percentage(share: float, limits: list[float], sign: str = "") -> str:
    """With as many decimals as show a limit whole, and tell any other share apart from it."""

    def misleads(shown: float) -> bool:
        """Whether it stands otherwise to a limit than the share itself does."""
        return any(_side(shown, each) != _side(share, each) for each in limits)

    places = next((n for n in range(1, 7) if not misleads(round(share, n + 2))), 7)
    return f"{share:{sign}z.{places}%}"


def _side(value: float, of: float) -> int:
    return 0 if isclose(value, of, abs_tol=1e-9) else 1 if value > of else -1


def reason_of(gate: GateResult, kind: str) -> str:
    """For a gate on a share, it has that share and its limits as percentages."""
    limits = [limit for limit in (gate.min, gate.max) if limit is not None]
    return _in_percent(gate.reason, limits) if kind == SHARE else gate.reason


def _in_percent(reason: str, limits: list[float]) -> str:
    if not isinstance(reason, CodedText) or reason.code == "gate.too_many_unscored":
        return reason
    sign = "+" if reason.code == "gate.difference" else ""
    values = dict(reason.values)
    for name, value in values.items():
        if isinstance(value, str):
            values[name] = _in_percent(value, limits)
        elif name in _FIGURES_IN_A_REASON:
            values[name] = say("gate.share", percentage=_percentage(value, limits, sign))
    return say(reason.code, **values)

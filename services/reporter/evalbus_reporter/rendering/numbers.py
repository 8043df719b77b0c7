"""How figures are written."""

from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Figure

NO_VALUE = "–"
SHARE = FigureInfo(name="share", kind="share", worst=0, best=1)

_SMALLEST_P = 0.001


def number(value: float | None, info: FigureInfo, sign: str = "") -> str:
    """Shares as percentages, and other figures to three or four digits."""
    if value is None:
        return NO_VALUE
    if info.shown_as == "share":
        return f"{value:{sign}z.1%}"
    if info.kind == "count":
        return f"{value:{sign},.0f}"
    size = max(abs(value), abs(info.worst or 0), abs(info.best or 0))
    decimals = 3 if size <= 1 else 2 if size < 100 else 1
    return f"{value:{sign}z,.{decimals}f}"


def interval(figure: Figure, info: FigureInfo, sign: str = "") -> str:
    if figure.low is None or figure.high is None:
        return ""
    return f"[{number(figure.low, info, sign)}, {number(figure.high, info, sign)}]"


def p_value(p: float | None) -> str:
    if p is None:
        return NO_VALUE
    return f"< {_SMALLEST_P}" if p < _SMALLEST_P else f"{p:.3f}"

"""What the scorer can be asked."""

from pydantic import Field, JsonValue

from evalbus_shared.contracts.base import Request, Text, Worded
from evalbus_shared.contracts.plan import FigureInfo, PlannedMetric


class CheckMetrics(Request[list[PlannedMetric]]):
    """Refuses unknown metrics and bad options under `place`, and fills in `figures`."""

    metrics: list[PlannedMetric]
    place: str


class MetricInfo(Worded):
    name: str
    summary: Text
    column: str | None = Field(None, description="Its own reference column, tried first.")
    figures: list[FigureInfo] = Field([], description="Empty for a plug-in.")
    options: dict[str, JsonValue] = Field({}, description="Each option, with its default.")


class ListMetrics(Request[list[MetricInfo]]):
    """The built-in metrics, then those of installed packages."""

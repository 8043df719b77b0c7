"""What the scorer can be asked."""

from evalbus_shared.contracts.base import Request
from evalbus_shared.contracts.plan import PlannedMetric


class CheckMetrics(Request[list[PlannedMetric]]):
    """Refuses unknown metrics and bad options under `place`, and fills in `figures`."""

    metrics: list[PlannedMetric]
    place: str

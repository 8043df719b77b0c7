"""What a workspace spends and may spend, and how long it keeps its runs."""

from evalbus.sdk.arguments import with_checked_methods
from evalbus.sdk.http import Body, Http
from evalbus_shared.contracts.quotas import MonthlySpending, RetentionPreview
from evalbus_shared.specs.quotas import MonthlyCap, RetentionSpec


@with_checked_methods
class Spending:
    """A cap has any of `calls`, `tokens` and `cost`. Setting one replaces it, so `{}` lifts it."""

    def __init__(self, http: Http, route: str) -> None:
        self._http = http
        self._route = route

    def get(self, month: str | None = None) -> MonthlySpending:
        """By model and by member, for a month such as "2026-03", or else for this one."""
        return self._http.get(self._route, MonthlySpending, month=month)

    def cap(self) -> MonthlyCap:
        return self._http.get(f"{self._route}/cap", MonthlyCap)

    def set_cap(self, cap: Body) -> MonthlyCap:
        return self._http.put(f"{self._route}/cap", MonthlyCap, cap)

    def ceiling(self) -> MonthlyCap:
        """The cap that only an administrator of the installation can change."""
        return self._http.get(f"{self._route}/ceiling", MonthlyCap)

    def set_ceiling(self, cap: Body) -> MonthlyCap:
        return self._http.put(f"{self._route}/ceiling", MonthlyCap, cap)


@with_checked_methods
class Retention:
    def __init__(self, http: Http, route: str) -> None:
        self._http = http
        self._route = route

    def get(self) -> RetentionSpec:
        return self._http.get(self._route, RetentionSpec)

    def set(self, days: int | None) -> RetentionSpec:
        """Runs that ended longer ago are deleted, from now on and at once. None keeps them all."""
        return self._http.put(self._route, RetentionSpec, {"days": days})

    def dry_run(self, days: int | None) -> RetentionPreview:
        """How many runs `set` would delete at once."""
        return self._http.post(f"{self._route}/dry-run", RetentionPreview, {"days": days})

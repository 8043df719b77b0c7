"""The caller's account, and a workspace's members, tokens, spending and retention."""

from collections.abc import Iterator
from datetime import date

from evalbus.sdk.catalogue import Entries
from evalbus.sdk.http import Body, Resource
from evalbus_shared.domain.access import Caller, Member, NewToken, Workspace
from evalbus_shared.domain.quotas import MonthlySpending, RetentionPreview
from evalbus_shared.domain.sign_on import Person
from evalbus_shared.domain.specs.access import Role
from evalbus_shared.domain.specs.quotas import MonthlyCap, RetentionSpec


class Account(Resource):
    def get(self) -> Caller:
        return self._http.get(self._route, Caller)

    def change_password(self, current: str, new: str) -> None:
        self._http.tell("PUT", self._at("password"), {"current": current, "new": new})

    def end_sessions(self) -> None:
        self._http.tell("DELETE", self._at("sessions"))


class Workspaces(Resource):
    def create(self, name: str) -> Workspace:
        return self._http.post(self._route, Workspace, {"name": name})

    def get(self, name: str) -> Workspace:
        return self._http.get(self._at(name), Workspace)

    def delete(self, name: str, *, confirm: str) -> None:
        """Erase it with all that it stored. `confirm` is its name again."""
        self._http.tell("DELETE", self._at(name), confirm=confirm)

    def list(self) -> Iterator[Workspace]:
        return self._http.each(self._route, Workspace)


class Members(Entries[Member]):
    def end_sessions(self, name: str) -> None:
        self._http.tell("DELETE", self._at(name, "sessions"))


class People(Resource):
    """Everyone who has come in by single sign-on."""

    def list(self) -> Iterator[Person]:
        return self._http.each(self._route, Person)

    def delete(self, name: str) -> None:
        self._http.tell("DELETE", self._at(name))


class Tokens(Resource):
    def create(
        self, name: str, role: Role, *, expires_at: date | str | None = None, rpm: int | None = None
    ) -> NewToken:
        """Make a member who signs in by token. The reply's `token` is shown only this once."""
        spec = {"name": name, "role": role, "expires_at": expires_at, "rpm": rpm}
        return self._http.post(self._route, NewToken, spec)

    def get(self, name: str) -> Member:
        return self._http.get(self._at(name), Member)

    def update(self, name: str, spec: Body) -> Member:
        """Replace its `role`, `expires_at` and `rpm`. The token itself stays."""
        return self._http.put(self._at(name), Member, spec)

    def list(self) -> Iterator[Member]:
        return self._http.each(self._route, Member)

    def revoke(self, name: str) -> None:
        self._http.tell("DELETE", self._at(name))


class Spending(Resource):
    """A cap has any of `calls`, `tokens` and `cost`. Setting one replaces it, so `{}` lifts it."""

    def get(self, month: str | None = None) -> MonthlySpending:
        """By model and by member, for a month such as "2026-03", or else for this one."""
        return self._http.get(self._route, MonthlySpending, month=month)

    def cap(self) -> MonthlyCap:
        return self._http.get(self._at("cap"), MonthlyCap)

    def set_cap(self, cap: Body) -> MonthlyCap:
        return self._http.put(self._at("cap"), MonthlyCap, cap)

    def ceiling(self) -> MonthlyCap:
        """The cap that only an administrator of the installation can change."""
        return self._http.get(self._at("ceiling"), MonthlyCap)

    def set_ceiling(self, cap: Body) -> MonthlyCap:
        return self._http.put(self._at("ceiling"), MonthlyCap, cap)


class Retention(Resource):
    def get(self) -> RetentionSpec:
        return self._http.get(self._route, RetentionSpec)

    def set(self, days: int | None) -> RetentionSpec:
        """Runs that ended longer ago are deleted, from now on and at once. None keeps them all."""
        return self._http.put(self._route, RetentionSpec, {"days": days})

    def dry_run(self, days: int | None) -> RetentionPreview:
        """How many runs `set` would delete at once."""
        return self._http.post(self._at("dry-run"), RetentionPreview, {"days": days})

"""Members, tokens, people and the caller's own account."""

from collections.abc import Iterator
from datetime import date

from evalbus.sdk.arguments import with_checked_methods
from evalbus.sdk.catalogue import Named
from evalbus.sdk.http import Body, Http, path
from evalbus_shared.contracts.access import Caller, Member, NewToken, Workspace
from evalbus_shared.contracts.sign_on import Person
from evalbus_shared.specs.access import Role


@with_checked_methods
class Account:
    def __init__(self, http: Http) -> None:
        self._http = http

    def get(self) -> Caller:
        return self._http.get("/v1/me", Caller)

    def change_password(self, current: str, new: str) -> None:
        self._http.tell("PUT", "/v1/me/password", {"current": current, "new": new})

    def end_sessions(self) -> None:
        self._http.tell("DELETE", "/v1/me/sessions")


@with_checked_methods
class Workspaces:
    def __init__(self, http: Http) -> None:
        self._http = http

    def create(self, name: str) -> Workspace:
        return self._http.post("/v1/workspaces", Workspace, {"name": name})

    def get(self, name: str) -> Workspace:
        return self._http.get(path("v1", "workspaces", name), Workspace)

    def delete(self, name: str, *, confirm: str) -> None:
        """Erase it with all that it stored. `confirm` is its name again."""
        self._http.tell("DELETE", path("v1", "workspaces", name), confirm=confirm)

    def list(self) -> Iterator[Workspace]:
        return self._http.each("/v1/workspaces", Workspace)


@with_checked_methods
class Members(Named[Member]):
    def end_sessions(self, name: str) -> None:
        self._http.tell("DELETE", self._at(name, "sessions"))


@with_checked_methods
class People:
    """Everyone who has come in by single sign-on."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def list(self) -> Iterator[Person]:
        return self._http.each("/v1/people", Person)

    def delete(self, name: str) -> None:
        self._http.tell("DELETE", path("v1", "people", name))


@with_checked_methods
class Tokens:
    def __init__(self, http: Http, route: str) -> None:
        self._http = http
        self._route = route

    def create(
        self, name: str, role: Role, *, expires_at: date | str | None = None, rpm: int | None = None
    ) -> NewToken:
        """Make a member who signs in by token. The reply's `token` is shown only this once."""
        spec = {"name": name, "role": role, "expires_at": expires_at, "rpm": rpm}
        given = {key: value for key, value in spec.items() if value is not None}
        return self._http.post(self._route, NewToken, given)

    def get(self, name: str) -> Member:
        return self._http.get(self._route + path(name), Member)

    def update(self, name: str, spec: Body) -> Member:
        """Replace its `role`, `expires_at` and `rpm`. The token itself stays."""
        return self._http.put(self._route + path(name), Member, spec)

    def list(self) -> Iterator[Member]:
        return self._http.each(self._route, Member)

    def revoke(self, name: str) -> None:
        self._http.tell("DELETE", self._route + path(name))

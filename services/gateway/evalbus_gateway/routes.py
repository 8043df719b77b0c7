"""The route table's types.

An operation is declared once, as a typed function. The router, the permission check, the audit
trail and the OpenAPI document all come from that declaration:

    @routes.post("/runs/{id}/retry", "developer")
    async def retry_run(call: Call, id: RunId, body: RetrySpec) -> Run:
        '''Ask again for the failed samples alone.'''

After `call` come the path's variables, then `query` and `body` if it has them. The console awaits
`retry_run(call, id, spec)`, and gets the same check and the same audit entry as HTTP does.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, get_type_hints

import structlog
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from evalbus_gateway.call import Call
from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    AuditEntry,
    Change,
    GetWorkspace,
    RecordChange,
)
from evalbus_shared.domain.errors import ForbiddenError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.access import Rank

INSTALLATION = "/v1"
WORKSPACE = "/v1/workspaces/{workspace}"

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")
Handler = Callable[Concatenate[Call, Arguments], Awaitable[ResultT]]
Revised = type[BaseModel] | None
Audited = Callable[[Any], list[Change]] | None

log = structlog.get_logger()
# Any text may hold a secret, such as a URL's path, so values are given only for these.
_KEYS_WITH_VALUES = ("role", "expires_at", "rpm", "calls", "tokens", "cost", "days")
_KEYS_WITH_SECRETS_INSIDE = ("params", "body")


@dataclass(frozen=True, eq=False)
class Route(Generic[Arguments, ResultT]):
    """One operation. If it `changes` anything, it leaves an entry in the audit trail.

    One with a `revised` spec reads a thing and gives its revision, or changes it and takes one.
    Its `reader` gets the thing first, so that the audit entry can say what changed.
    For a change that is to no such thing, `audited` says that from the request's body.
    """

    method: str
    prefix: str
    suffix: str
    least: Rank
    handler: Handler[Arguments, ResultT]
    section: str
    status: int = 200
    changes: bool = True
    media_types: tuple[str, ...] = ()
    revised: Revised = None
    reader: Callable[..., Awaitable[object]] | None = None
    audited: Audited = None

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def path(self) -> str:
        return self.prefix + self.suffix

    @property
    def in_workspace(self) -> bool:
        return self.prefix == WORKSPACE

    @property
    def is_repeatable(self) -> bool:
        """Whether it honours `Idempotency-Key`. Other routes are safe to repeat as they are."""
        return self.method == "POST" and self.changes

    @property
    def takes_revision(self) -> bool:
        return self.revised is not None and self.method != "GET"

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The types of the handler's parameters, by name."""
        hints = get_type_hints(self.handler, include_extras=True)
        return {name: hint for name, hint in hints.items() if name not in ("call", "return")}

    @property
    def variables(self) -> dict[str, Any]:
        """The inputs that come from the path."""
        return {name: hint for name, hint in self.inputs.items() if name not in ("query", "body")}

    @cached_property
    def reply(self) -> Any:
        return get_type_hints(self.handler)["return"]

    @cached_property
    def reply_adapter(self) -> TypeAdapter[ResultT]:
        return TypeAdapter(self.reply)

    async def __call__(
        self, call: Call, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> ResultT:
        await self.admit(call)
        return await self.carry_out(call, *args, **kwargs)

    async def admit(self, call: Call) -> None:
        """The role is checked first, so that an outsider cannot learn which workspaces exist."""
        workspace = call.workspace if self.in_workspace else None
        if not call.caller.belongs_to(workspace):
            raise ForbiddenError(say("request.not_a_member"), "workspace")
        if not call.caller.may(self.least, workspace):
            if self.least == "sender":
                raise ForbiddenError(say("intake.needs_sender", role=call.caller.role), "role")
            raise ForbiddenError(
                say("request.needs_role", least=self.least, role=call.caller.role), "role"
            )
        if workspace is not None and workspace not in (DEFAULT_WORKSPACE, call.caller.workspace):
            await call.ask(GetWorkspace(name=workspace))

    async def carry_out(
        self, call: Call, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> ResultT:
        """Only for a call that was admitted."""
        if not self.changes:
            return await self.handler(call, *args, **kwargs)
        arguments = inspect.signature(self.handler).bind(call, *args, **kwargs).arguments
        path = {name: arguments[name] for name in self.variables}
        before = await self.reader(call, **path) if self.reader else None
        result = await self.handler(call, *args, **kwargs)
        changes = _changes_made(arguments.get("body"), before, result, self.method == "PUT")
        changes += self.audited(arguments["body"]) if self.audited else []
        await self._audit(call, self._target(arguments, result), changes)
        return result

    def _target(self, arguments: dict[str, Any], result: object) -> str:
        target = self.suffix.format_map(arguments).removeprefix("/")
        if self.status == 201:
            made = getattr(result, "id", None) or getattr(result, "name", "")
            return f"{target}/{made}"
        return target

    async def _audit(self, call: Call, target: str, changes: list[Change]) -> None:
        workspace = call.workspace if self.in_workspace else call.caller.workspace
        if self.path == WORKSPACE:  # The workspace itself is the installation's to change.
            workspace, target = None, f"workspaces/{call.workspace}"
        entry = AuditEntry(actor=call.caller.name, action=self.name, target=target, changes=changes)
        try:
            await call.ask(RecordChange(workspace=workspace, entry=entry))
        except UnavailableError:
            # The change is made. An error now would have the caller make it again.
            log.error("change not in the audit trail", workspace=workspace, **entry.model_dump())


AnyRoute = Route[..., Any]


class Decorator(Protocol):
    def __call__(self, handler: Handler[Arguments, ResultT]) -> Route[Arguments, ResultT]: ...


@dataclass(frozen=True)
class Routes:
    """One section of the table. `least` is the lowest role that may use a route."""

    section: str
    prefix: str = WORKSPACE
    declared: list[AnyRoute] = field(default_factory=list)

    def get(self, path: str, least: Rank, *media_types: str, revised: Revised = None) -> Decorator:
        """A route that returns a `Download` names the media types that it may have."""
        return self._add(
            "GET", path, least, changes=False, media_types=media_types, revised=revised
        )

    def post(
        self,
        path: str,
        least: Rank,
        status: int = 200,
        changes: bool = True,
        revised: Revised = None,
        media_types: tuple[str, ...] = (),
        audited: Audited = None,
    ) -> Decorator:
        options = {"changes": changes, "revised": revised, "media_types": media_types}
        return self._add("POST", path, least, status=status, audited=audited, **options)

    def put(
        self, path: str, least: Rank, changes: bool = True, revised: Revised = None
    ) -> Decorator:
        """Its reader is the GET at the same path, which is declared first."""
        gets = (each for each in self.declared if each.method == "GET" and each.revised)
        reader = next((each.handler for each in gets if each.suffix == path), None)
        return self._add("PUT", path, least, changes=changes, revised=revised, reader=reader)

    def delete(self, path: str, least: Rank) -> Decorator:
        return self._add("DELETE", path, least)

    def _add(self, method: str, path: str, least: Rank, **options: Any) -> Decorator:
        def add(handler: Handler[Arguments, ResultT]) -> Route[Arguments, ResultT]:
            route = Route(method, self.prefix, path, least, handler, self.section, **options)
            self.declared.append(route)
            return route

        return add


def _changes_made(body: object, before: object, after: object, is_update: bool) -> list[Change]:
    """Which keys a change touched, and never a secret.

    `before` and `after` are the thing as GET shows it. `before` is None if it was not read.
    """
    is_an_entry = hasattr(after, "name") or before is not None
    if not isinstance(body, BaseModel) or not is_an_entry:
        return []
    changes = []
    for key, info in type(body).model_fields.items():
        old, new = getattr(before, key, None), getattr(after, key, None)
        # A secret reads the same after it is replaced, so the request has to tell.
        given = getattr(body, key)
        has_new_secret = not info.repr and given not in (None, old)
        has_new_secret |= key in _KEYS_WITH_SECRETS_INSIDE and given != new
        if key in _KEYS_WITH_VALUES:
            if old != new:
                values = to_jsonable_python({"before": old, "after": new})
                changes.append(Change(key=key, **values))
        elif is_update and (has_new_secret or (before is not None and old != new)):
            changes.append(Change(key=key))
    return changes

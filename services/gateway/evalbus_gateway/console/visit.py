"""One request by someone who is signed in, and how a page is declared."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import hdrs, web

from evalbus_gateway import idempotency
from evalbus_gateway.api.catalogue import list_dependants
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.call import NO_WORKSPACE, Call
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import Form, UnconfirmedError, read_form
from evalbus_gateway.console.rendering import address, redirect, render
from evalbus_gateway.routes import AnyRoute
from evalbus_gateway.signing_in import BACKENDS, SESSION_COOKIE, call_with, csrf_token, keyed_digest
from evalbus_shared.domain.access import DEFAULT_WORKSPACE
from evalbus_shared.domain.catalogue import KINDS, Dependant, NeededKind
from evalbus_shared.domain.errors import ChangedError, EvalbusError, ForbiddenError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.access import Rank
from evalbus_shared.domain.specs.base import ModelT, parse

IN_WORKSPACE = ROOT + "/w/{workspace}"

Act = Callable[[Form], Awaitable[web.Response | None]]

_TITLES = {kind.plural: say(f"catalogue.title_{kind.plural}") for kind in KINDS}


@dataclass(frozen=True)
class Visit:
    """`form` is what was posted, once its CSRF token has passed.

    A form that is posted only to be drawn again is `redrawn` instead, so no page can act on it.
    """

    request: web.Request
    path: Mapping[str, str]
    call: Call
    form: Form | None
    redrawn: Form | None = None

    @classmethod
    async def of(cls, request: web.Request, path: Mapping[str, str]) -> "Visit":
        if any(len(part) > 300 or "\0" in part for part in path.values()):
            raise NotFoundError(say("library.no_such_page"))
        session = request.cookies.get(SESSION_COOKIE, "")
        call = await call_with(request.app[BACKENDS], session, path.get("workspace", NO_WORKSPACE))
        if call.caller.role == "sender":
            raise ForbiddenError(say("intake.only_sends"))
        form = await read_form(request, session) if request.method == hdrs.METH_POST else None
        if form and form.is_redrawn:
            return cls(request, path, call, None, form)
        if form:
            call = replace(call, revision=form.revision, request_id=_id_of(form, request, session))
        return cls(request, path, call, form)

    @property
    def workspace(self) -> str:
        """Also on a page outside any workspace, where it is the one that the menu leads to."""
        return self.call.workspace or self.call.caller.workspace or DEFAULT_WORKSPACE

    @property
    def paging(self) -> Paging:
        return parse(Paging, {"cursor": self.request.query.get("cursor")})

    @property
    def labels(self) -> list[str]:
        return [label for label in self.request.query.getall("label", []) if label]

    def query(self, shape: type[ModelT], **more: object) -> ModelT:
        given = self.request.query.items()
        known = {key: value for key, value in given if value and key in shape.model_fields}
        return parse(shape, known | more)

    def may(self, least: Rank) -> bool:
        return self.call.caller.may(least, self.workspace)

    def url(self, *parts: object, **query: object) -> str:
        return address(f"{ROOT}/w", self.workspace, *parts, **query)

    def api(self, *parts: object, **query: object) -> str:
        return address("/v1/workspaces", self.workspace, *parts, **query)

    def go(self, *parts: object, **query: object) -> web.Response:
        return redirect(self.url(*parts, **query))

    def confirm(
        self, warning: str, dependants: Sequence[Dependant] = (), is_blocked: bool = False
    ) -> None:
        """Returns only once the user has read this and chosen to go on."""
        caution = UnconfirmedError(warning, dependants, is_blocked)
        if is_blocked or not (self.form and caution.receipt in self.form.confirmed):
            raise caution

    async def confirm_change(
        self, kind: NeededKind, name: str, warning: str, only: Sequence[str] = ()
    ) -> None:
        """Asks if something depends on the thing, or with `only`, something of those kinds."""
        found = (await list_dependants(self.call, kind, name)).items
        if dependants := [each for each in found if each.kind in only or not only]:
            self.confirm(warning, dependants)

    async def confirm_deletion(self, kind: NeededKind, name: str) -> None:
        dependants = (await list_dependants(self.call, kind, name)).items
        if blocking := [each for each in dependants if each.blocks]:
            self.confirm(say("library.still_used", name=name), blocking, True)
        if dependants:
            self.confirm(say("library.still_needed", name=name), dependants)

    def render(self, template: str, status: int = 200, /, **context: Any) -> web.Response:
        """Unless it is given another `form`, a page's controls show the address's query."""
        context.setdefault("form", Form(dict(self.request.query)))
        return render(
            self.request,
            template,
            status,
            me=self.call.caller,
            workspace=self.workspace,
            csrf=csrf_token(self.call.token),
            may=self.may,
            url=self.url,
            api=self.api,
            registered=_TITLES,
            **context,
        )

    async def edit(
        self,
        template: str,
        initial: Form,
        act: Act,
        **context: Any,
    ) -> web.Response:
        """Show a form, and `act` on it once it is posted.

        If `act` refuses it, or returns no response, the form is shown again as it was typed.
        If someone else saved first, it shows the `initial` values beside its own.
        """
        form = self.form or self.redrawn or initial
        if self.form and form.is_ready:
            try:
                if (response := await self._once(act, form)) is not None:
                    return response
            except ChangedError as error:
                form.error, form.newer = error, form.newer or initial
            except EvalbusError as error:
                form.error = error
            except UnconfirmedError as caution:
                form.caution = caution
        return self.render(
            template,
            form.error.status if form.error else 200,
            form=form,
            initial=initial,
            **context,
        )

    async def _once(self, act: Act, form: Form) -> web.Response | None:
        """A form that is sent again, as after a lost reply, leads where it led the first time."""
        if self.call.request_id is None:
            return await act(form)
        response: web.Response | None = None

        async def work(_: Call) -> str | None:
            nonlocal response
            response = await act(form)
            return None if response is None else response.headers.get(hdrs.LOCATION)

        location = await idempotency.once(self.call, self.call.request_id, b"", work)
        return redirect(location) if response is None and location else response


def _id_of(form: Form, request: web.Request, session: str) -> str | None:
    """The same each time that one form is sent with the same values. A trial may be repeated."""
    if form.intent or not form.key:
        return None
    return keyed_digest(session, ascii((form.key, request.path, form.values)).encode())


Show = Callable[[Visit], Awaitable[web.Response]]


@dataclass(frozen=True)
class ConsolePage:
    path: str
    methods: tuple[str, ...]
    show: Show


@dataclass(frozen=True)
class Pages:
    declared: list[ConsolePage] = field(default_factory=list)

    def page(self, path: str) -> Callable[[Show], Show]:
        return self._declare(path, hdrs.METH_GET)

    def form(self, path: str) -> Callable[[Show], Show]:
        return self._declare(path, hdrs.METH_GET, hdrs.METH_POST)

    def action(self, path: str) -> Callable[[Show], Show]:
        return self._declare(path, hdrs.METH_POST)

    def listing(self, path: str, route: AnyRoute, template: str, section: str) -> None:
        """A page that only shows a page of what the route lists."""

        @self.page(path)
        async def show(visit: Visit) -> web.Response:
            page = await route(visit.call, visit.query(route.inputs["query"]))
            return visit.render(template, section=section, page=page)

    def _declare(self, path: str, *methods: str) -> Callable[[Show], Show]:
        """A path that is not under the console's root is one inside a workspace."""

        def declare(show: Show) -> Show:
            whole = path if path.startswith(ROOT) else IN_WORKSPACE + path
            self.declared.append(ConsolePage(whole, methods, show))
            return show

        return declare

"""The pages that every kind of named entry has: a list, a form, and deletion."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from evalbus_gateway.api.entries import EntryRoutes
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.columns import Columns
from evalbus_gateway.console.forms import PAIRS, Form
from evalbus_gateway.console.rendering import HERE
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.access import MEMBERS
from evalbus_shared.domain.catalogue import KINDS
from evalbus_shared.domain.errors import ChangedError, EvalbusError
from evalbus_shared.domain.messages import entries, say
from evalbus_shared.domain.revisions import check_revision

_LONGEST_LINE = 4000


@dataclass(frozen=True)
class Control:
    """For one key of a spec, on the form of a kind that has none of its own."""

    key: str
    widget: str
    options: list[object]
    default: object


@dataclass(frozen=True)
class EntryPages:
    """Its templates are `{plural}/list.html` and `{plural}/edit.html`, or else the general ones.

    `trial` serves the form's second button, such as a preview, and its result is shown below it.
    One that can use only what is saved has `saves_for_trial`.
    `before_change` gets the entry and its new spec, or None for a deletion, and may ask the user
    to confirm.
    """

    routes: EntryRoutes[Any, Any]
    menus: tuple[str, ...] = ()
    trial: Callable[[Visit, Form], Awaitable[object]] | None = None
    saves_for_trial: bool = False
    has_tasks: bool = False
    before_change: Callable[[Visit, Any, Any], Awaitable[None]] | None = None

    @property
    def name(self) -> str:
        return self.routes.kind.plural

    @property
    def spec(self) -> type[BaseModel]:
        return self.routes.kind.spec

    def declare(self, pages: Pages) -> None:
        pages.page(f"/{self.name}")(self._list)
        pages.form(f"/new/{self.name}")(self._new)
        pages.form(f"/{self.name}/{{name}}")(self.change_page)
        pages.action(f"/{self.name}/{{name}}/delete")(self._delete)

    async def _save(self, visit: Visit, form: Form, entry: Any) -> Any:
        spec = form.spec(self.spec, "trial")
        if entry is None:
            return await self.routes.create(visit.call, spec)
        await self.routes.update.admit(visit.call)
        if form.intent and spec.model_dump() == entry.model_dump():
            return entry
        try:
            check_revision(form.revision, entry, self.spec)  # Before any caution, which is moot.
            if self.before_change:
                await self.before_change(visit, entry, spec)
            return await self.routes.update(visit.call, entry.name, spec)
        except ChangedError:
            form.newer = Form.of(await self.routes.get(visit.call, entry.name), self.spec)
            form.newer.values["trial"] = form.mapping("trial")
            raise

    async def _list(self, visit: Visit) -> web.Response:
        page = await self.routes.page(visit.call, visit.paging)
        template = self._own("list.html") or "entries.html"
        return visit.render(template, page=page, **self._context())

    async def _new(self, visit: Visit) -> web.Response:
        await self.routes.create.admit(visit.call)
        form = Form()
        if original := visit.request.query.get("copy"):
            form = Form.of(await self.routes.get(visit.call, original), self.spec)
            form.values["name"] += "-copy"
            form.revision = None
        return await self._edit(visit, form, None)

    async def change_page(self, visit: Visit) -> web.Response:
        entry = await self.routes.get(visit.call, visit.path["name"])
        return await self._edit(visit, Form.of(entry, self.spec), entry)

    async def _edit(self, visit: Visit, initial: Form, entry: Any) -> web.Response:
        template = self._own("edit.html") or "entry.html"
        menus = await choices(visit.call, *self.menus)
        context = self._context() | {"menus": menus, "controls": _controls_for(self.spec)}
        if self.has_tasks:
            shown = visit.form or visit.redrawn or initial
            context["columns"] = await Columns.of(visit.call, shown, menus["datasets"])

        async def act(form: Form) -> web.Response | None:
            if self.trial and form.intent and not self.saves_for_trial:
                form.result = await self.trial(visit, form)
                return None
            saved = await self._save(visit, form, entry)
            if self.trial and form.intent:
                tried = await self._tried(visit, form, saved)
                status = tried.error.status if tried.error else 200
                return visit.render(
                    template, status, form=tried, initial=tried, entry=saved, **context
                )
            if getattr(saved, "secret", None):  # Shown this once, so it cannot wait for a redirect.
                form.result = saved
                return None
            return visit.go(self.name, saved.name, done="saved")

        return await visit.edit(template, initial, act, entry=entry, **context)

    async def _tried(self, visit: Visit, posted: Form, saved: BaseModel) -> Form:
        """The form starts again from what was saved, with its revision and its secrets."""
        assert self.trial
        form = Form.of(saved, self.spec)
        form.values["trial"], form.is_saved = posted.mapping("trial"), True
        try:
            form.result = await self.trial(visit, form)
        except EvalbusError as error:
            form.error = error
        return form

    async def _delete(self, visit: Visit) -> web.Response:
        await self.routes.delete.admit(visit.call)
        entry = await self.routes.get(visit.call, visit.path["name"])
        if self.before_change:
            await self.before_change(visit, entry, None)
        if (kind := self.routes.kind) in (*KINDS, MEMBERS):
            await visit.confirm_deletion(kind.noun, entry.name)
        await self.routes.delete(visit.call, entry.name)
        return visit.go(self.name, done="deleted")

    def _own(self, template: str) -> str | None:
        path = f"{self.name}/{template}"
        return path if (HERE / "templates" / path).exists() else None

    def _context(self) -> dict[str, object]:
        kind = self.routes.kind
        return {
            "section": self.name,
            "least": kind.writer,
            "about": say(f"catalogue.about_{self.name}") if kind in KINDS else "",
            "listed": [column for column in kind.columns if column != "description"],
            "labels": entries("labels"),
        }


def _controls_for(spec: type[BaseModel]) -> Iterator[Control]:
    """What is neither a text, a number, a truth nor a choice is written as JSON."""
    for key, schema in spec.model_json_schema()["properties"].items():
        forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
        form = forms[0] if len(forms) == 1 else {}
        widget = "pairs" if key in PAIRS else form.get("type", "json")
        if form.get("maxLength", 0) > _LONGEST_LINE:
            widget = "long"
        default = schema.get("default")
        yield Control(key, widget, form.get("enum", []), "" if default is None else default)

"""The pages that every kind of named entry has: a list, a form, and deletion."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.columns import Columns
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.routes import AnyRoute
from evalbus_shared.contracts.dependants import NeededKind
from evalbus_shared.contracts.revisions import check_revision
from evalbus_shared.errors import ChangedError, EvalbusError


@dataclass(frozen=True)
class Kind:
    """Its templates are `{name}/list.html` and `{name}/edit.html`.

    `trial` serves the form's second button, such as a preview, and its result is shown below it.
    One that can use only what is saved has `saves_for_trial`.
    `needed_as` is what its dependants know it as. `before_change` gets the entry and its new spec,
    or None for a deletion, and may ask the user to confirm.
    """

    name: str
    spec: type[BaseModel]
    listing: AnyRoute
    get: AnyRoute
    create: AnyRoute
    update: AnyRoute
    delete: AnyRoute
    menus: tuple[str, ...] = ()
    trial: Callable[[Visit, Form], Awaitable[object]] | None = None
    saves_for_trial: bool = False
    has_tasks: bool = False
    needed_as: NeededKind | None = None
    before_change: Callable[[Visit, Any, Any], Awaitable[None]] | None = None

    def declare(self, pages: Pages) -> None:
        pages.page(f"/{self.name}")(self._list)
        pages.form(f"/new/{self.name}")(self._new)
        pages.form(f"/{self.name}/{{name}}")(self.change_page)
        pages.action(f"/{self.name}/{{name}}/delete")(self._delete)

    async def _save(self, visit: Visit, form: Form, entry: Any) -> Any:
        spec = form.spec(self.spec, "trial")
        if entry is None:
            return await self.create(visit.call, spec)
        await self.update.admit(visit.call)
        if form.intent and spec.model_dump() == entry.model_dump():
            return entry
        try:
            check_revision(form.revision, entry, self.spec)  # Before any caution, which is moot.
            if self.before_change:
                await self.before_change(visit, entry, spec)
            return await self.update(visit.call, entry.name, spec)
        except ChangedError:
            form.newer = Form.of(await self.get(visit.call, entry.name), self.spec)
            form.newer.values["trial"] = form.mapping("trial")
            raise

    async def _list(self, visit: Visit) -> web.Response:
        page = await self.listing(visit.call, visit.paging)
        return visit.render(f"{self.name}/list.html", section=self.name, page=page)

    async def _new(self, visit: Visit) -> web.Response:
        await self.create.admit(visit.call)
        form = Form()
        if original := visit.request.query.get("copy"):
            form = Form.of(await self.get(visit.call, original), self.spec)
            form.values["name"] += "-copy"
            form.revision = None
        return await self._edit(visit, form, None)

    async def change_page(self, visit: Visit) -> web.Response:
        entry = await self.get(visit.call, visit.path["name"])
        return await self._edit(visit, Form.of(entry, self.spec), entry)

    async def _edit(self, visit: Visit, initial: Form, entry: Any) -> web.Response:
        template = f"{self.name}/edit.html"
        menus = await choices(visit.call, *self.menus)
        context: dict[str, object] = {
            "section": self.name,
            "least": self.update.least,
            "menus": menus,
        }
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
        await self.delete.admit(visit.call)
        entry = await self.get(visit.call, visit.path["name"])
        if self.before_change:
            await self.before_change(visit, entry, None)
        if self.needed_as:
            await visit.confirm_deletion(self.needed_as, entry.name)
        await self.delete(visit.call, entry.name)
        return visit.go(self.name, done="deleted")

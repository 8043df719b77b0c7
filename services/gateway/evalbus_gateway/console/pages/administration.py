"""Webhooks, output and the audit trail; and for administrators, the installation.

The installation's pages also have an address inside every workspace, so that the menu stays.
"""

from aiohttp import web

from evalbus_gateway.api import installation, members, outputs, webhooks
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.entries import Kind
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.rendering import address, redirect
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.contracts.access import DEFAULT_WORKSPACE
from evalbus_shared.specs.access import AdministratorSpec, WorkspaceDeletionSpec, WorkspaceSpec
from evalbus_shared.specs.webhooks import WebhookSpec

pages = Pages()


Kind(
    "webhooks",
    WebhookSpec,
    webhooks.list_webhooks,
    webhooks.get_webhook,
    webhooks.create_webhook,
    webhooks.update_webhook,
    webhooks.delete_webhook,
).declare(pages)


@pages.page("/audit")
async def audit(visit: Visit) -> web.Response:
    page = await members.list_audit(visit.call, visit.paging)
    return visit.render("access/audit.html", section="audit", page=page)


@pages.page("/output")
async def output(visit: Visit) -> web.Response:
    page = await outputs.list_output(visit.call, visit.query(outputs.OutputQuery))
    return visit.render("runs/output.html", section="output", page=page)


@pages.form("/workspaces")
@pages.form(f"{ROOT}/workspaces")
async def workspaces(visit: Visit) -> web.Response:
    async def create(form: Form) -> web.Response:
        made = await installation.create_workspace(visit.call, form.spec(WorkspaceSpec))
        return redirect(address(f"{ROOT}/w", made.name, "members", done="saved"))

    page = await installation.list_workspaces(visit.call, visit.paging)
    deletable: set[str] = set()
    if visit.may("administrator") and visit.call.backends.settings.workspace_deletion:
        deletable = {each.name for each in page.items} - {DEFAULT_WORKSPACE}
    return await visit.edit(
        "access/workspaces.html",
        Form(),
        create,
        section="workspaces",
        page=page,
        deletable=deletable,
    )


@pages.form("/delete")
async def delete_workspace(visit: Visit) -> web.Response:
    async def delete(form: Form) -> web.Response:
        await members.delete_workspace(visit.call, form.spec(WorkspaceDeletionSpec))
        return redirect(address(ROOT, "workspaces", done="deleted"))

    await members.delete_workspace.admit(visit.call)
    return await visit.edit("access/delete_workspace.html", Form(), delete, section="workspaces")


@pages.form("/administrators")
@pages.form(f"{ROOT}/administrators")
async def administrators(visit: Visit) -> web.Response:
    async def save(form: Form) -> web.Response:
        spec = form.spec(AdministratorSpec)
        if form.intent == "password":
            await installation.update_administrator(visit.call, spec.name, spec)
        else:
            await installation.create_administrator(visit.call, spec)
        return visit.go("administrators", done="saved")

    page = await installation.list_administrators(visit.call, visit.paging)
    return await visit.edit(
        "access/administrators.html", Form(), save, section="workspaces", page=page
    )


@pages.action("/administrators/{name}/delete")
@pages.action(ROOT + "/administrators/{name}/delete")
async def delete_administrator(visit: Visit) -> web.Response:
    await installation.delete_administrator(visit.call, visit.path["name"])
    return visit.go("administrators", done="deleted")


@pages.page("/people")
async def people(visit: Visit) -> web.Response:
    page = await installation.list_people(visit.call, visit.paging)
    return visit.render("access/people.html", section="workspaces", page=page)


@pages.action("/people/{name}/delete")
async def delete_person(visit: Visit) -> web.Response:
    await installation.delete_person(visit.call, visit.path["name"])
    return visit.go("people", done="deleted")


@pages.page("/installation-audit")
@pages.page(f"{ROOT}/audit")
async def installation_audit(visit: Visit) -> web.Response:
    page = await installation.list_installation_audit(visit.call, visit.paging)
    return visit.render("access/audit.html", section="workspaces", page=page)

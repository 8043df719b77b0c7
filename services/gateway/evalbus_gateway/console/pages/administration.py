"""Members, tokens, webhooks and the audit trail; and for administrators, the installation."""

from aiohttp import web

from evalbus_gateway.api import installation, members, outputs, webhooks
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.entries import Kind
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.pages.review import confirm_stranding
from evalbus_gateway.console.rendering import address, redirect
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.contracts.access import Member
from evalbus_shared.specs.access import AdministratorSpec, MemberSpec, TokenSpec, WorkspaceSpec
from evalbus_shared.specs.webhooks import WebhookSpec

pages = Pages()


async def _confirm_member_change(visit: Visit, member: Member, spec: MemberSpec | None) -> None:
    if spec and spec.role == "viewer" != member.role:
        await confirm_stranding(visit, member.name)


Kind(
    "members",
    MemberSpec,
    members.list_members,
    members.get_member,
    members.create_member,
    members.update_member,
    members.delete_member,
    needed_as="member",
    before_change=_confirm_member_change,
).declare(pages)

Kind(
    "webhooks",
    WebhookSpec,
    webhooks.list_webhooks,
    webhooks.get_webhook,
    webhooks.create_webhook,
    webhooks.update_webhook,
    webhooks.delete_webhook,
).declare(pages)


@pages.action("/members/{name}/sign-out")
async def sign_member_out(visit: Visit) -> web.Response:
    await members.end_member_sessions(visit.call, visit.path["name"])
    return visit.go("members", visit.path["name"], done="signed-out")


@pages.form("/tokens")
async def tokens(visit: Visit) -> web.Response:
    async def create(form: Form) -> web.Response:
        made = await members.create_token(visit.call, form.spec(TokenSpec))
        return visit.render("access/new_token.html", section="tokens", made=made)

    page = await members.list_tokens(visit.call, visit.paging)
    return await visit.edit("access/tokens.html", Form(), create, section="tokens", page=page)


@pages.action("/tokens/{name}/delete")
async def revoke_token(visit: Visit) -> web.Response:
    await members.revoke_token.admit(visit.call)
    await confirm_stranding(visit, visit.path["name"])
    await members.revoke_token(visit.call, visit.path["name"])
    return visit.go("tokens", done="deleted")


@pages.page("/audit")
async def audit(visit: Visit) -> web.Response:
    page = await members.list_audit(visit.call, visit.paging)
    return visit.render("access/audit.html", section="audit", page=page)


@pages.page("/output")
async def output(visit: Visit) -> web.Response:
    page = await outputs.list_output(visit.call, visit.query(outputs.OutputQuery))
    return visit.render("runs/output.html", section="output", page=page)


@pages.form(f"{ROOT}/workspaces")
async def workspaces(visit: Visit) -> web.Response:
    async def create(form: Form) -> web.Response:
        made = await installation.create_workspace(visit.call, form.spec(WorkspaceSpec))
        return redirect(address(f"{ROOT}/w", made.name, "members", done="saved"))

    page = await installation.list_workspaces(visit.call, visit.paging)
    return await visit.edit(
        "access/workspaces.html", Form(), create, section="workspaces", page=page
    )


@pages.form(f"{ROOT}/administrators")
async def administrators(visit: Visit) -> web.Response:
    async def save(form: Form) -> web.Response:
        spec = form.spec(AdministratorSpec)
        if form.intent == "password":
            await installation.update_administrator(visit.call, spec.name, spec)
        else:
            await installation.create_administrator(visit.call, spec)
        return redirect(address(ROOT, "administrators", done="saved"))

    page = await installation.list_administrators(visit.call, visit.paging)
    return await visit.edit(
        "access/administrators.html", Form(), save, section="workspaces", page=page
    )


@pages.action(ROOT + "/administrators/{name}/delete")
async def delete_administrator(visit: Visit) -> web.Response:
    await installation.delete_administrator(visit.call, visit.path["name"])
    return redirect(address(ROOT, "administrators", done="deleted"))


@pages.page(f"{ROOT}/audit")
async def installation_audit(visit: Visit) -> web.Response:
    page = await installation.list_installation_audit(visit.call, visit.paging)
    return visit.render("access/audit.html", section="workspaces", page=page)
